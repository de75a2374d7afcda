"""What the quantizer knows about each kind of op. Any other kind stays in float."""

from edgeproof.core.graph import FLOAT32, POOLS, WEIGHTED, Graph, Op

# Their inputs and outputs share one scale and zero point.
MOVES = (
    frozenset({"CONCATENATION", "GATHER", "PAD", "RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE"}) | POOLS
)
RESCALES = frozenset({"ADD", "SUB", "MUL", "MEAN", "RELU", "RELU6", "LEAKY_RELU", "ELU", "HARD_SWISH"})
# Their output's scale and zero point are fixed by the specification.
FIXED = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}


def has_integer_kernel(op: Op) -> bool:
    known = op.has_weights if op.kind in WEIGHTED else op.kind in MOVES | RESCALES | FIXED.keys()
    return (
        known
        and bool(op.variables)
        and all(tensor.dtype == FLOAT32 for tensor in (*op.variables, *op.outputs))
    )


def float_only_ops(graph: Graph) -> list[Op]:
    """The ops from the input to the logits that cannot be made integer."""
    closing = graph.producers[graph.output]
    return [
        op for op in graph.ops if not (has_integer_kernel(op) or (op is closing and op.kind == "SOFTMAX"))
    ]
