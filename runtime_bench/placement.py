"""Where each op of a file really runs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from edgeproof.graph.graph import WEIGHTED
from edgeproof.spec.manifest import Device
from edgeproof.spec.record import Extended, Record

XNNPACK = "XNNPACK"
INTEGER_KERNELS = "integer kernels"
FLOAT_KERNELS = "float kernels"
# The `--for` whose files each accelerator takes whole.
PROFILE_FOR: dict[str, Device] = {
    "Ethos-U": "npu",
    "GPU": "gpu",
    "NNAPI": "gpu",
    "NPU": "npu",
    "TensorRT": "gpu",
    "WebGPU": "gpu",
}

# ONNX Runtime's convolutions and dense layers, each with the place of its weights among the inputs.
ORT_FLOAT_WEIGHTS = dict.fromkeys(
    ("Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"), 1
)
ORT_INTEGER_WEIGHTS = dict.fromkeys(("QLinearConv", "QGemm", "QLinearMatMul"), 3) | dict.fromkeys(
    ("ConvInteger", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), 1
)
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


class OpName(Record):
    kind: str
    name: str = ""


class Placement(Extended):
    """How many of a file's ops its fast path took.

    That path is a delegate or a GPU. ONNX Runtime's CPU has neither, so there the ops counted are
    convolutions and dense layers, and an int8 file's fast path is the integer kernels.
    """

    newer = ("integer_layers_outside",)

    engine: str
    ops: int
    delegated: int
    partitions: int | None = None
    outside: tuple[OpName, ...] = ()  # as far as the runtime names them
    in_float: tuple[OpName, ...] = ()  # only in a quantized file, and not its closing softmax
    integer_layers_outside: int | None = None  # of a .tflite's convolutions and dense layers, if any

    @property
    def share(self) -> float:
        return self.delegated / self.ops if self.ops else 1.0

    @property
    def fell_back(self) -> bool:
        """An accelerator was asked for, and the CPU did part of the work."""
        return self.engine not in (XNNPACK, INTEGER_KERNELS, FLOAT_KERNELS) and self.delegated < self.ops

    def __str__(self) -> str:
        if self.engine == FLOAT_KERNELS:
            return self.engine
        pieces = f" in {self.partitions} parts" if (self.partitions or 0) > 1 else ""
        return f"{self.delegated}/{self.ops} {self.engine}{pieces}" + (
            ", PARTLY ON CPU" if self.fell_back else ""
        )


def tally(ops: Iterable[OpName]) -> str:
    """As in "19 HARD_SWISH, 1 QUANTIZE"."""
    return ", ".join(f"{count} {kind}" for kind, count in Counter(op.kind for op in ops).most_common())


def litert_placement(plan: Mapping[str, Any]) -> Placement:
    """The interpreter lists only a delegate's edges. Its ops lie on the way back from outputs to inputs."""
    partitions = [(inputs, outputs) for kind, inputs, outputs in plan["ops"] if kind == "DELEGATE"]
    tensors = {int(index): tensor for index, tensor in plan["tensors"].items()}
    ops: list[tuple[str, list[int], list[int]]] = []
    live = set(plan["inputs"])
    for kind, inputs, outputs in plan["ops"]:
        # Ops on constants alone, like those that widen float16 weights, run once at loading.
        if kind != "DELEGATE" and (variables := [tensor for tensor in inputs if tensor in live]):
            ops.append((kind, variables, outputs))
            live.update(outputs)
    producer = {tensor: index for index, (_, _, outputs) in enumerate(ops) for tensor in outputs}
    inside: set[int] = set()
    for inputs, outputs in partitions:
        edge, wanted = set(inputs), list(outputs)
        while wanted:
            tensor = wanted.pop()
            if tensor not in edge and tensor in producer and producer[tensor] not in inside:
                inside.add(producer[tensor])
                wanted.extend(ops[producer[tensor]][1])

    names = [OpName(kind=kind, name=tensors.get(outputs[0], ("",))[0]) for kind, _, outputs in ops]
    is_float = [tensors.get(outputs[0], ("", ""))[1].startswith("float") for _, _, outputs in ops]
    integer_layers = {index for index, op in enumerate(names) if op.kind in WEIGHTED and not is_float[index]}
    return Placement(
        engine=XNNPACK,
        ops=len(ops),
        delegated=len(inside),
        partitions=len(partitions),
        outside=tuple(op for index, op in enumerate(names) if index not in inside),
        in_float=tuple(
            op
            for op, floats in zip(names, is_float, strict=True)
            if integer_layers
            and floats
            and op.kind not in _CONVERSIONS
            and (op.kind, op) != ("SOFTMAX", names[-1])
        ),
        integer_layers_outside=len(integer_layers - inside) or None,
    )


def ort_placement(optimized_model: bytes) -> Placement:
    import onnx

    optimized = onnx.load_from_string(optimized_model).graph
    kinds = {node.op_type for node in optimized.node}
    quantized = bool(kinds & {"QuantizeLinear", "DequantizeLinear", *ORT_INTEGER_WEIGHTS})
    integer = sum(node.op_type in ORT_INTEGER_WEIGHTS for node in optimized.node)
    floats = tuple(
        OpName(kind=node.op_type, name=node.name)
        for node in optimized.node
        if node.op_type in ORT_FLOAT_WEIGHTS
    )
    if not quantized:
        return Placement(engine=FLOAT_KERNELS, ops=len(floats), delegated=len(floats))
    return Placement(
        engine=INTEGER_KERNELS, ops=integer + len(floats), delegated=integer, outside=floats, in_float=floats
    )
