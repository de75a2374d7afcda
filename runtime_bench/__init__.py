"""Run .tflite and .onnx files where they will be used, and measure them. Nothing here needs TensorFlow."""
