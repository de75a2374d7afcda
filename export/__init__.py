"""From a Keras model to checked TFLite and ONNX files."""
