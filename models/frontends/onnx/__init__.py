"""ONNX files: ONNX Runtime gives their shapes, constants and outputs, and each node becomes ops."""
