package android.graphics;

import java.util.Objects;

/** Has Android's signatures. Its pixels are ARGB, not premultiplied, as getPixels gives them there. */
public final class Bitmap {
  public enum Config { ARGB_8888, HARDWARE }

  private final int[] argb;
  private final int width;
  private final Config config;

  public Bitmap(int[] argb, int width, Config config) {
    this.argb = argb;
    this.width = width;
    this.config = config;
  }

  public int getWidth() {
    return width;
  }

  public int getHeight() {
    return argb.length / width;
  }

  public Config getConfig() {
    return config;
  }

  public Bitmap copy(Config config, boolean isMutable) {
    return new Bitmap(argb, width, config);
  }

  public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
    if (config == Config.HARDWARE) throw new IllegalStateException("A hardware bitmap has no pixels to get");
    Objects.checkFromIndexSize(x, width, getWidth());
    Objects.checkFromIndexSize(0, width, stride);
    for (int row = 0; row < height; row++) {
      System.arraycopy(argb, (y + row) * this.width + x, pixels, offset + row * stride, width);
    }
  }
}
