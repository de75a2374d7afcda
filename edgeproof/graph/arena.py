"""TensorFlow Lite Micro's arena, worked out without it: activations, scratch buffers and records.

The records are those of a 64-bit host, whose pointers make them larger than a microcontroller's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edgeproof.graph import scratch
from edgeproof.graph.flatbuffer import stored_ops
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.placement import Placement, aligned, place

# As measured: an op's node, its options and its kernel's own data.
_OP_BYTES = {
    **dict.fromkeys(["SLICE", "TRANSPOSE"], 64),
    **dict.fromkeys(["LOGISTIC", "TANH", "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"], 80),
    **dict.fromkeys(["QUANTIZE", "RELU", "LEAKY_RELU", "RESHAPE"], 100),
    **dict.fromkeys(["ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D"], 136),
    **dict.fromkeys(["CONCATENATION", "SOFTMAX"], 152),
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], 172),
    "MUL": 116,
    "PAD": 128,
    "MEAN": 164,
    "FULLY_CONNECTED": 176,
}
_MOST_OP_BYTES = 320  # an ELU's, with its table
_TENSOR_BYTES, _END_BYTES, _FIXED_BYTES = 24, 96, 576
_CHANNEL_BYTES = 4  # of a layer's multipliers, and again of its shifts
# While it loads the file, it uses the activations' place: to list each tensor, plan each activation, and read
# each op's operands.
_LISTING_BYTES, _PLANNING_BYTES, _READING_BYTES = 32, 40, 1024
_SPARE_BYTES = 32  # for each op, whose records may be larger in another release or an optimized kernel


@dataclass(frozen=True)
class Arena:
    graph: Graph  # with its ops as they are stored

    @classmethod
    def of(cls, graph: Graph) -> "Arena":
        return cls(replace(graph, ops=tuple(stored_ops(graph))))

    @cached_property
    def placement(self) -> Placement:
        return place(self.graph)

    @cached_property
    def size(self) -> int:
        """The bytes in which the reference kernels load and run the file."""
        return self._size_with(scratch.reference)

    @property
    def spare(self) -> int:
        return _SPARE_BYTES * len(self.graph.ops)

    @property
    def with_cmsis_nn(self) -> int:
        """With Helium, a dense layer keeps the sum of each filter."""
        sums = sum(_per_channel(op) for op in self.graph.ops if op.kind == "FULLY_CONNECTED")
        return self._size_with(scratch.cmsis_nn) + sums + self.spare

    @property
    def with_esp_nn(self) -> int:
        return self._size_with(scratch.esp_nn) + self.spare

    def _size_with(self, rule: scratch.Scratch) -> int:
        graph = self.graph
        widest = max((_per_channel(op) for op in graph.ops if _has_many_scales(op)), default=0)
        planning = _LISTING_BYTES * len(_tensors_in(graph.ops)) + _PLANNING_BYTES * len(
            self.placement.offsets
        )
        loading = max(planning, 2 * widest) + _READING_BYTES
        activations = self.placement.bytes_with(map(rule, graph.ops))
        fixed = _FIXED_BYTES + _END_BYTES * len(graph.inputs + graph.outputs)
        return aligned(max(activations, loading) + record_bytes(graph.ops) + fixed)


def record_bytes(ops: Sequence[Op]) -> int:
    """What the interpreter keeps of these ops and their tensors for as long as it lives."""
    return sum(map(op_bytes, ops)) + _TENSOR_BYTES * len(_tensors_in(ops))


def op_bytes(op: Op) -> int:
    return _OP_BYTES.get(op.kind, _MOST_OP_BYTES) + (2 * _per_channel(op) if _has_many_scales(op) else 0)


def _tensors_in(ops: Sequence[Op]) -> set[Tensor]:
    return {x for op in ops for x in op.inputs + op.outputs}


def _has_many_scales(op: Op) -> bool:
    """A convolution's kernel spells out even one."""
    if op.kind != "FULLY_CONNECTED":
        return op.has_weights
    quantization = op.inputs[1].quantization
    return quantization is not None and len(quantization.scale) > 1


def _per_channel(op: Op) -> int:
    return aligned(_CHANNEL_BYTES * op.output.channels)
