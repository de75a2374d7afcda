"""Small ONNX models, written in ONNX's own text."""

from pathlib import Path

import numpy as np
import onnx

EXPORTS = Path(__file__).parents[1] / "exports"


def model_of(text, opset=17, **weights):
    """A weight is an array, or the shape of a seeded one. Each node is named after its result."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1]> net {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        values = random.standard_normal(weight, np.float32) / 2 if isinstance(weight, tuple) else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    return model
