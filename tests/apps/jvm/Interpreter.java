package org.tensorflow.lite;

import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Map;

/** Has LiteRT's signatures and its demands on buffers. The test runs the file, at the other end of a pipe. */
public final class Interpreter implements AutoCloseable {
  private static final DataOutputStream TO_TEST = new DataOutputStream(new BufferedOutputStream(System.out));
  private static final DataInputStream FROM_TEST = new DataInputStream(System.in);

  public static class Options {}

  public Interpreter(ByteBuffer model, Options options) {
    send('M', whole(model));
  }

  public void runForMultipleInputsOutputs(Object[] inputs, Map<Integer, Object> outputs) {
    for (Object input : inputs) send('I', whole((ByteBuffer) input));
    try {
      for (int index = 0; index < outputs.size(); index++) {
        ((ByteBuffer) outputs.get(index)).put(FROM_TEST.readNBytes(FROM_TEST.readInt())); // from its position on
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  @Override
  public void close() {}

  public static void send(char kind, byte[] content) {
    try {
      TO_TEST.writeByte(kind);
      TO_TEST.writeInt(content.length);
      TO_TEST.write(content);
      TO_TEST.flush();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static byte[] whole(ByteBuffer buffer) {
    if (!buffer.isDirect() || buffer.order() != ByteOrder.nativeOrder()) throw new IllegalArgumentException();
    byte[] content = new byte[buffer.capacity()];
    buffer.duplicate().clear().get(content);
    return content;
  }
}
