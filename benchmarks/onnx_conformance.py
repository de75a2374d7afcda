"""Hold the ONNX frontend to the test cases and the networks that come with the onnx package.

python -m benchmarks.onnx_conformance [--list]
"""

import argparse
import math
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.network import Network, OpenSides, Signature
from edgeproof.models.frontends.onnx.ops import OPS
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.source import SavedNet
from edgeproof.spec.metrics import FLOAT32_TOLERANCE
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
# Ops whose inputs are all data. The others have one, and then weights and settings.
_OF_DATA = {"Add", "Concat", "Div", "Greater", "Less", "MatMul", "Max", "Mean", "Min", "Mul", "Sub", "Sum"}
_OF_DATA |= {"Einsum", "Equal", "GreaterOrEqual", "LessOrEqual", "Mod"}
_RESULTS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL
_FACTORS = {"BatchNormalization": (1, 4), "Mul": (1,)}  # the inputs that are near 1 in a trained net

Verdict = Literal["right", "refused", "wrong"]


class AnyBatch(OpenSides):
    """A build wants a batch of one, and most cases have another."""

    def settle(self, model: str, name: str, shape: Sequence[Any]) -> Signature:
        return super().settle(model, name, [1, *shape]) if 0 in shape else Signature(name, tuple(shape))


def network_of(model: onnx.ModelProto, sides: OpenSides) -> Network:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return read_network(SavedNet(path), sides)


def difference(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest, as the float32 check counts it."""
    worst = 0.0
    for got, wanted in zip(actual, (np.asarray(one, np.float64) for one in expected), strict=True):
        is_finite = np.isfinite(wanted)
        if got.shape != wanted.shape or not np.array_equal(got[~is_finite], wanted[~is_finite], True):
            return math.inf
        error = np.nan_to_num(np.abs(got[is_finite] - wanted[is_finite]), nan=math.inf).max(initial=0)
        worst = max(worst, error / np.abs(wanted[is_finite]).max(initial=1))
    return float(worst)


def float32_cases() -> list[Any]:
    """Those of one node, whose op the frontend takes and whose data is float32: no cast to fewer bits."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        case
        for case in cases
        if len(nodes := case.model.graph.node) == 1
        and nodes[0].op_type in OPS
        and case.model.graph.input[_first_data(nodes[0])].type.tensor_type.elem_type == TensorProto.FLOAT
        and case.model.graph.output[0].type.tensor_type.elem_type in _RESULTS
    ]


def verdict_on(case: Any) -> tuple[Verdict, str]:
    model, (inputs, expected) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    node, sample = model.graph.node[0], []
    inputs, expected = ([_array(one) for one in values] for values in (inputs, expected))
    for index, (value, array) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if index == _first_data(node) or node.op_type in _OF_DATA:
            sample.append(array)
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    try:
        graph = network_of(model, AnyBatch()).graph
    except EdgeproofError as error:
        return "refused", str(error)
    error = difference(Runner(graph).on_sample(sample), expected)
    return ("right" if error <= FLOAT32_TOLERANCE else "wrong"), f"{error:.1e}"


def seeded(path: Path) -> onnx.ModelProto:
    """A light network fills each weight with one number. These are random, and keep the signal's size."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    factors = {node.input[index] for node in graph.node for index in _FACTORS.get(node.op_type, ())}
    factors |= {
        node.input[0] for node in graph.node if node.op_type == "Unsqueeze" and node.output[0] in factors
    }
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        name, shape = node.output[0], shapes[node.input[0]]
        noise = random.standard_normal(shape, np.float32)
        fan_in = math.prod(shape[shape > 1][1:])
        values = noise / math.sqrt(fan_in) if fan_in > 1 else noise / 10 + (name in factors)
        graph.initializer.append(numpy_helper.from_array(values, name))
        graph.node.remove(node)
    if (last := graph.node[-1]).op_type == "Softmax":  # which would hide errors in all but the top classes
        graph.output.append(onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None))
    return model


def light_difference(path: Path) -> tuple[float, int]:
    """From ONNX Runtime, and how many transposes the Graph has beyond that of its NCHW input."""
    network = network_of(seeded(path), OpenSides())
    sample = [np.random.default_rng(1).standard_normal(network.inputs[0].shape, np.float32)]
    transposes = sum(op.kind == "TRANSPOSE" for op in network.graph.ops) - 1
    return difference(Runner(network.graph).on_sample(sample), network.run(sample)), transposes


def _first_data(node: onnx.NodeProto) -> int:
    return int(node.op_type == "Where")


def _array(value: Any) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--list", action="store_true", help="each case that is not right")
    is_listed, counts = parser.parse_args().list, Counter[Verdict]()
    for case in float32_cases():
        verdict, detail = verdict_on(case)
        counts[verdict] += 1
        if verdict == "wrong" or (is_listed and verdict == "refused"):
            print(f"{case.name}: {verdict}: {detail}")
    print(f"{counts.total()} cases of {len(OPS)} ops:", *(f"{counts[one]} {one}" for one in Verdict.__args__))
    print("| Network | Difference | Transposes inside |\n|---|--:|--:|")
    for path in sorted(LIGHT.glob("*.onnx")):
        error, transposes = light_difference(path)
        print(f"| {path.stem.removeprefix('light_')} | {error:.0e} | {transposes} |", flush=True)


if __name__ == "__main__":
    main()
