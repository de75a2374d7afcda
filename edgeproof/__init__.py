"""Checked, fast int8 TFLite and ONNX files from Keras CNNs."""

import os

__version__ = "0.1.0"

# Both libraries report usage unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
