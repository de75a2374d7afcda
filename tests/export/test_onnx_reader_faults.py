"""The smallest graph for each fault that the writer works around. Once one reads rightly, that can go."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from benchmarks.onnx_readers import Job, is_installed, read_with

pytestmark = pytest.mark.peer

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "s": np.float32(0.03),
    "z": np.uint8(100),
    "one": np.float32(1),
    "pointwise": np.ones((4, 4, 1, 1), np.int8),
    "unit": np.float32(1 / 256),
    "zero": np.uint8(0),
    "vector": np.float32([1, 2, 3, 4]),
    "slopes": np.float32([1, 2, 3, 4]).reshape(1, 1, 1, 4),
    "rows": np.int64([1, 16, 4]),
    "pixels": np.int64([1, 8, 2, 4]),
    "order": np.int32([1, 2, 3, 0]),
    "dense": RANDOM.normal(size=(4, 4, 1, 1)).astype(np.float32),
    "grouped": RANDOM.integers(-40, 40, (24, 2, 1, 1), np.int8),
    "steps": np.full(24, 0.02, np.float32),
    "zeros": np.zeros(24, np.int8),
}


def rounded(name, scale="s, z"):
    """The nodes from `name` to `name`_."""
    return f" {name}8 = QuantizeLinear({name}, {scale}) {name}_ = DequantizeLinear({name}8, {scale}) "


TWO = rounded("x") + "b = Abs(x)" + rounded("b")
GROUPS = (
    "w = DequantizeLinear<axis = 0>(grouped, steps, zeros) y = Conv<kernel_shape = [1, 1], group = 2>(x_, w)"
)
PIXELS = "a = DequantizeLinear(x, one, zero) t = Transpose<perm = [0, 3, 1, 2]>(a)"
STRIDE = "w = DequantizeLinear(pointwise, s) y = Conv<kernel_shape = [1, 1], strides = [2, 2]>(t_, w)"
# The reader, the input's type, and nodes from x to y_.
FAULTS = {
    "a uint8 input": ("opencv4", "uint8", "y_ = DequantizeLinear(x, s, zero)"),
    "a scalar": ("opencv4", "float", "k = DequantizeLinear(z, s, zero) y_ = Add(x, k)"),
    "a vector": ("opencv4", "float", "a = Reshape(x, rows) y_ = Mul(a, vector)"),
    "PRelu in NHWC": ("opencv5", "float", "a = Reshape(x, pixels) y_ = PRelu(a, slopes)"),
    "Sub": ("opencv5", "float", TWO + "y = Sub(x_, b_)" + rounded("y")),
    "Sigmoid": (
        "opencv5",
        "float",
        TWO + "c = Add(x_, b_)" + rounded("c") + "y = Sigmoid(c_)" + rounded("y", "unit, zero"),
    ),
    "groups of 12": ("opencv5", "float", rounded("x") + GROUPS + rounded("y")),
    "a stride": ("openvino", "uint8", PIXELS + rounded("t", "one, zero") + STRIDE + rounded("y")),
    "Gather": (
        "openvino",
        "float",
        "a = Abs(x) b = Gather<axis = 1>(a, order) y_ = Conv<kernel_shape = [1, 1]>(b, dense)",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_reader_still_has_its_fault(fault):
    reader, dtype, nodes = FAULTS[fault]
    if not is_installed(reader):
        pytest.skip("needs the programs that .ci/onnx-readers installs")
    header = f'<ir_version: 7, opset_import: ["": 14]> g ({dtype}[1, 4, 4, 4] x) => (float[] y_)'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    used = {name for node in model.graph.node for name in node.input} & CONSTANTS.keys()
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(CONSTANTS[name]), name) for name in used
    )
    x = np.linspace(*(0, 255) if dtype == "uint8" else (-2, 2), 64).astype("u1" if dtype == "uint8" else "f4")
    job = Job(model.SerializeToString(), {"x": x.reshape(1, 1, 4, 4, 4)})
    [expected] = onnxruntime.InferenceSession(job.model).run(None, {"x": job.inputs["x"][0]})
    [reading] = read_with(reader, [job])
    if not reading.error:
        [given] = reading.outputs[0]
        assert given.shape != expected.shape or np.abs(given - expected).max() > 0.2
