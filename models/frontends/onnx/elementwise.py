"""Arithmetic and activations, in the forms that have int8 kernels where there are any."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

from edgeproof.graph.graph import FLOAT32
from edgeproof.models.frontends.onnx.importer import Importer, narrowed
from edgeproof.models.frontends.onnx.node import Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.views import View

Translate: TypeAlias = Callable[[Importer, Node], Operand | Sequence[Operand]]

_NO_BOUND = float(np.finfo(np.float32).max)  # the older Clip's default
_POWERS = {2.0: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
_CAST_TYPES = tuple(map(np.dtype, ("float32", "int32", "uint8", "bool")))


def plain(kind: str) -> Translate:
    return lambda edit, node: edit.unary(kind, node.x)


def commuting(kind: str) -> Callable[[Importer, Node], View]:
    """Of any number of operands. Constants go last, where the folding rules look for them."""

    def translate(edit: Importer, node: Node) -> View:
        first, *others = sorted(node.operands, key=lambda x: not isinstance(x, View))
        assert isinstance(first, View)
        return reduce(partial(edit.combine, kind), others, first)

    return translate


def comparison(kind: str) -> Translate:
    return lambda edit, node: edit.combine(kind, *node.operands, dtype=bool)


def where(edit: Importer, node: Node) -> View:
    return edit.combine("SELECT_V2", *node.operands)


def mean(edit: Importer, node: Node) -> View:
    return edit.combine("MUL", commuting("ADD")(edit, node), 1 / len(node.operands))


def subtract(edit: Importer, node: Node) -> View:
    a, b = node.operands
    return edit.combine("SUB", a, b) if isinstance(b, View) else edit.combine("ADD", a, -b)


def divide(edit: Importer, node: Node) -> View:
    """DIV has no int8 kernel, and MUL has."""
    a, b = node.operands
    if isinstance(b, View) or b.dtype.kind != "f" or np.abs(b).min() < 1 / _NO_BOUND:
        return edit.combine("DIV", a, b)
    return edit.combine("MUL", a, 1 / b.astype(np.float64))


def modulo(edit: Importer, node: Node) -> View:
    """With `fmod` the result has the dividend's sign, and without it the divisor's."""
    a, b = node.operands
    if not node.get("fmod"):
        return edit.combine("FLOOR_MOD", a, b)
    if node.x.tensor.dtype != FLOAT32:
        return edit.combine("SUB", a, edit.combine("MUL", edit.combine("DIV", a, b), b))
    divisor = edit.unary("ABS", b) if isinstance(b, View) else np.abs(b)
    return edit.combine(
        "MUL", edit.combine("FLOOR_MOD", edit.unary("ABS", node.x), divisor), sign(edit, node)
    )


def sign(edit: Importer, node: Node) -> View:
    """(x > 0) - (x < 0). TFLite's own op needs a far newer runtime."""
    sides = (edit.combine(kind, node.x, 0, dtype=bool) for kind in ("GREATER", "LESS"))
    return edit.combine("SUB", *(_converted(edit, side, node.x.tensor.dtype) for side in sides))


def power(edit: Importer, node: Node) -> View:
    base, exponent = (x if isinstance(x, View) else x.astype(np.float32) for x in node.operands)
    is_one_number = not isinstance(exponent, View) and exponent.size == 1 and base.shape == node.shape
    if is_one_number and not isinstance(exponent, View) and exponent.item() in _POWERS:
        return edit.unary(_POWERS[exponent.item()], node.x)
    return edit.combine("POW", base, exponent)


def negate(edit: Importer, node: Node) -> View:
    return edit.combine("MUL", node.x, -1.0)


def reciprocal(edit: Importer, node: Node) -> View:
    return edit.combine("DIV", 1.0, node.x)


def cast(edit: Importer, node: Node) -> View:
    if node.proto.op_type == "Cast":
        dtype = helper.tensor_dtype_to_np_dtype(node.get("to"))
    else:
        dtype = like.tensor.dtype if isinstance(like := node.operands[1], View) else like.dtype
    if (dtype := narrowed(dtype)) not in _CAST_TYPES:
        raise UnsupportedError(f"makes it compute in {dtype}", "Export the model in float32.")
    return _converted(edit, node.x, dtype)


def clip(edit: Importer, node: Node) -> View:
    low, high = (np.ravel(node.get(name, side * math.inf)).item() for name, side in (("min", -1), ("max", 1)))
    x = node.x
    if low == 0 and 0 < high <= 6:
        return _relu6(edit, x, 6 / high, 0, high / 6)
    if (low, high) == (-1, 1):
        return edit.unary("RELU_N1_TO_1", x)
    if low > -_NO_BOUND:
        x = edit.unary("RELU", x) if low == 0 else edit.combine("MAXIMUM", x, low)
    return edit.combine("MINIMUM", x, high) if high < _NO_BOUND else x


def hard_sigmoid(edit: Importer, node: Node) -> View:
    """clip(a * x + b, 0, 1) = relu6(6a * x + 6b) / 6. In float32, 6a is exactly 1 for PyTorch's a."""
    return _relu6(edit, node.x, float(np.float32(6 * node.get("alpha"))), 6 * node.get("beta"), 1 / 6)


def leaky_relu(edit: Importer, node: Node) -> View:
    return _leaky(edit, node.x, node.get("alpha"))


def prelu(edit: Importer, node: Node) -> View:
    slope = node.get("slope")
    return _leaky(edit, node.x, slope.item()) if slope.size == 1 else edit.combine("PRELU", node.x, slope)


def elu(edit: Importer, node: Node) -> View:
    """And Selu. TFLite's ELU has no alpha, and elu(x, a) = leaky_relu(elu(x), a)."""
    y = _leaky(edit, edit.unary("ELU", node.x), node.get("alpha"))
    return edit.combine("MUL", y, node.get("gamma", 1.0))


def celu(edit: Importer, node: Node) -> View:
    alpha = node.get("alpha")
    return edit.combine("MUL", edit.unary("ELU", edit.combine("MUL", node.x, 1 / alpha)), alpha)


def gelu(edit: Importer, node: Node) -> View:
    return edit.unary("GELU", node.x, options=schema.GeluOptionsT(node.get("approximate") == "tanh"))


def swish(edit: Importer, node: Node) -> View:
    return edit.combine("MUL", node.x, edit.unary("LOGISTIC", edit.combine("MUL", node.x, node.get("alpha"))))


def softplus(edit: Importer, node: Node) -> View:
    """log(1 + exp(x)) = relu(x) + log(1 + exp(-|x|)), which does not overflow."""
    small = edit.unary("EXP", edit.unary("NEG", edit.unary("ABS", node.x)))
    return edit.combine("ADD", edit.unary("RELU", node.x), edit.unary("LOG", edit.combine("ADD", small, 1.0)))


def mish(edit: Importer, node: Node) -> View:
    return edit.combine("MUL", node.x, edit.unary("TANH", softplus(edit, node)))


def softsign(edit: Importer, node: Node) -> View:
    return edit.combine("DIV", node.x, edit.combine("ADD", edit.unary("ABS", node.x), 1.0))


def scaled(edit: Importer, x: Operand, factor: float) -> Operand:
    return edit.combine("MUL", x, factor) if isinstance(x, View) else x * factor


def _converted(edit: Importer, x: View, dtype: np.dtype[Any]) -> View:
    return x if dtype == x.tensor.dtype else x.on(edit.typed("CAST", [x.tensor], x.tensor.shape, dtype))


def _relu6(edit: Importer, x: View, scale: float, shift: float, factor: float) -> View:
    """relu6(x * scale + shift) * factor"""
    return edit.combine("MUL", edit.unary("RELU6", edit.affine_of(x, scale, shift)), factor)


def _leaky(edit: Importer, x: View, alpha: float) -> View:
    return x if alpha == 1 else edit.unary("LEAKY_RELU", x, options=schema.LeakyReluOptionsT(alpha))
