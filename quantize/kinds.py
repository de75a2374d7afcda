"""What the quantizer knows about each kind of op. Any other kind stays in float."""

from collections.abc import Collection, Iterator

from edgeproof.graph.graph import COPIES, FLOAT32, POOLS, RESIZES, WEIGHTED, Graph, Op, Tensor

# Their inputs and outputs share one scale and zero point.
MOVES = COPIES | POOLS | RESIZES | {"DEPTH_TO_SPACE", "REDUCE_MAX", "SPACE_TO_DEPTH"}
_ARITHMETIC = frozenset({"ADD", "SUB", "MUL", "MEAN"})
RESCALES = _ARITHMETIC | {"RELU", "RELU6", "LEAKY_RELU", "PRELU", "ELU", "HARD_SWISH"}
# Their output's scale and zero point are fixed by the specification.
FIXED = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
# XNNPACK has them only in float, which with both conversions is still faster than LiteRT's own int8 kernel.
FASTER_IN_FLOAT = frozenset({"PRELU", "SOFTMAX"})


def has_integer_kernel(op: Op) -> bool:
    known = op.has_weights if op.kind in WEIGHTED else op.kind in MOVES | RESCALES | FIXED.keys()
    return (
        known
        and bool(op.variables)
        and all(tensor.dtype == FLOAT32 for tensor in (*op.variables, *op.outputs))
    )


def _carries_on(graph: Graph, op: Op) -> bool:
    """Whether it is a step of a formula, in whatever form the rewrites have left that."""
    if op.kind == "DEPTHWISE_CONV_2D" and op.window.size == (1, 1):  # x * s + t
        readers = (one for one in _readers(graph, op.output) if one.kind != "SOFTMAX")
        return not any(map(has_integer_kernel, readers))
    return op.kind in _ARITHMETIC or op.kind == "RESHAPE"


def _readers(graph: Graph, x: Tensor) -> Iterator[Op]:
    """Past any reshapes."""
    for op in graph.consumers[x]:
        yield from _readers(graph, op.output) if op.kind == "RESHAPE" else [op]


def _is_read_in_int8(graph: Graph, x: Tensor) -> bool:
    """By an op that does more than pass it on."""
    return any(
        _is_read_in_int8(graph, op.output) if op.kind in MOVES and len(op.variables) == 1 else True
        for op in filter(has_integer_kernel, graph.consumers[x])
    )


def _is_float_only(graph: Graph, op: Op, exempt: Collection[Tensor]) -> bool:
    """A softmax counts too, where it is exempt or closes the network: 8 bits are few for a probability."""
    if op.kind == "SOFTMAX":
        return op.output in exempt or not _is_read_in_int8(graph, op.output)
    return not has_integer_kernel(op)


def integer_ops(graph: Graph, exempt: Collection[Tensor] = ()) -> list[Op]:
    """All that can be, except the makers of `exempt`.

    Arithmetic on the result of an op without an int8 kernel stays in float too: a layer norm's variance needs
    over 8 bits, and so does the exponential in softplus and mish.
    """
    ops = []
    wide: set[Tensor] = set()
    for op in graph.ops:
        if _is_float_only(graph, op, exempt) or (wide.intersection(op.variables) and _carries_on(graph, op)):
            wide.update(op.outputs)
        elif op.output not in exempt:
            ops.append(op)
    return ops
