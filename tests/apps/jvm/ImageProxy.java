package androidx.camera.core;

import android.graphics.Bitmap;

/** A camera's bitmap, behind the signatures of CameraX's interfaces. */
public record ImageProxy(Bitmap toBitmap, int rotationDegrees) {
  public interface ImageInfo {
    int getRotationDegrees();
  }

  public ImageInfo getImageInfo() {
    return () -> rotationDegrees;
  }
}
