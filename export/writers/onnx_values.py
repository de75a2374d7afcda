"""The ONNX graph under construction, and the forms in which each tensor is available in it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.graph.graph import FLOAT32, Tensor
from edgeproof.quantize.integer import real_values
from edgeproof.support.arrays import Array

OPSET = 14
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Form:
    channels_first: bool = False  # only ever true of a tensor of rank 4
    floats: np.dtype[Any] = FLOAT32


class Values:
    """Layouts and float types are converted only where an op needs another.

    Only QuantizeLinear makes an 8-bit tensor and only DequantizeLinear reads one, as an NPU's compiler asks.
    Activations are uint8, because ONNX Runtime on x86 leaves a signed one with two readers to float kernels.
    If `symmetric`, they are int8 around zero, as TensorRT asks, and any other stays in float.
    """

    def __init__(self, reserved: Collection[str], is_int8: bool, symmetric: bool) -> None:
        self._reserved, self.is_int8, self.symmetric = reserved, is_int8, symmetric
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scope = ""
        self._names: dict[Tensor, dict[Form, str]] = defaultdict(dict)
        self._scalars: dict[tuple[str, float], str] = {}
        self._serial = count()

    def unique(self, stem: str) -> str:
        names = (f"{stem}:{number}" for number in self._serial)
        return next(name for name in names if name not in self._reserved)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self.unique(self.scope)
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        key = (array.dtype.name, array.item()) if array.ndim == 0 else None
        if key in self._scalars:
            return self._scalars[key]
        name = self.unique("c")
        self.initializers.append(numpy_helper.from_array(array, name))
        if key:
            self._scalars[key] = name
        return name

    def define(self, tensor: Tensor, name: str, form: Form) -> None:
        self._names[tensor][_fitted(form, tensor)] = name

    def define_input(self, tensor: Tensor, name: str) -> None:
        if tensor.quantization and self.symmetric:  # raw pixels, which TensorRT can only cast
            name = self.node("Cast", name, to=onnx.TensorProto.FLOAT)
        elif tensor.quantization and not _uint8_zero(tensor):
            # OpenCV 4 takes 128 off every uint8 constant, but not off an input, which therefore must not meet
            # a zero point. ONNX Runtime drops this pair.
            real = self.node("DequantizeLinear", name, self.constant(tensor.step, np.float32))
            name = self.quantized(real, tensor)
        self.define(tensor, name, Form())

    def first_form(self, tensor: Tensor) -> Form:
        return next(iter(self._names[tensor]))

    def holds_integers(self, tensor: Tensor) -> bool:
        if tensor.quantization and self.symmetric:
            return bool(tensor.dtype == np.int8) and not tensor.quantization.zero_point
        return bool(tensor.quantization)

    def stored(self, tensor: Tensor, form: Form) -> str:
        """The tensor as it is held."""
        if tensor.is_constant:
            return self._constant_tensor(tensor, form)
        form, known, have = _fitted(form, tensor), self._names[tensor], self.first_form(tensor)
        if form not in known and have.floats != form.floats:
            source = self.stored(tensor, replace(form, floats=have.floats))
            known[form] = self.node("Cast", source, to=helper.np_dtype_to_tensor_dtype(form.floats))
        elif form not in known:
            known[form] = self.quantized(self._in_other_layout(tensor, have), tensor)
        return known[form]

    def real(self, tensor: Tensor, form: Form) -> str:
        """Each reader dequantizes for itself, so that the runtime can fuse it into an integer kernel."""
        return self.dequantized(self.stored(tensor, form), tensor)

    def quantized(self, real: str, like: Tensor) -> str:
        return self.node("QuantizeLinear", real, *self._scale_of(like)) if self.holds_integers(like) else real

    def dequantized(self, stored: str, like: Tensor) -> str:
        if not self.holds_integers(like):
            return stored
        return self.node("DequantizeLinear", stored, *self._scale_of(like))

    def rounded(self, real: str, like: Tensor) -> str:
        """Closes an integer kernel's pattern, where another node has to follow it."""
        return self.dequantized(self.quantized(real, like), like)

    def weights(self, tensor: Tensor, values: Array, form: Form, filter_axis: int = 0) -> str:
        """A layer's weights or bias, already laid out as ONNX has them."""
        if not (quantization := tensor.quantization):
            return self.constant(values, form.floats)
        if self.symmetric and values.dtype == np.int32:  # TensorRT quantizes a bias for itself
            return self.constant(values * quantization.scale, np.float32)
        filters = values.shape[filter_axis]
        scale = self.constant(np.resize(quantization.scale, filters), np.float32)
        zeros = [self.constant(np.zeros(filters), np.int8)] if values.dtype == np.int8 else []
        return self.node(
            "DequantizeLinear", self.constant(values, values.dtype), scale, *zeros, axis=filter_axis
        )

    def _in_other_layout(self, tensor: Tensor, have: Form) -> str:
        x = self.real(tensor, have)
        if tensor.channels in (1, tensor.size):
            order = range(4) if have.channels_first else TO_NCHW
            return self.node("Reshape", x, self.constant([tensor.shape[axis] for axis in order]))
        return self.node("Transpose", x, perm=TO_NHWC if have.channels_first else TO_NCHW)

    def _scale_of(self, tensor: Tensor) -> tuple[str, str]:
        zero = self.constant(0, np.int8) if self.symmetric else self.constant(_uint8_zero(tensor), np.uint8)
        return self.constant(tensor.step, np.float32), zero

    def _constant_tensor(self, tensor: Tensor, form: Form) -> str:
        # OpenCV 4 cannot dequantize a scalar.
        values = np.atleast_1d(tensor.value) if tensor.quantization else tensor.value
        if form.channels_first and values.ndim:
            values = values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(TO_NCHW)
        if tensor.quantization and not self.holds_integers(tensor):
            return self.constant(real_values(tensor, values), np.float32)
        if values.dtype == np.int8 and not self.symmetric:
            return self.constant(values.astype(np.int16) + 128, np.uint8)
        return self.constant(values, form.floats if values.dtype == FLOAT32 else values.dtype)


def _uint8_zero(tensor: Tensor) -> int:
    assert tensor.quantization
    return tensor.quantization.zero_point + (128 if tensor.dtype == np.int8 else 0)


def range_of(tensor: Tensor) -> tuple[float, float]:
    """The least and the greatest real value that a quantized activation holds."""
    return -_uint8_zero(tensor) * tensor.step, (255 - _uint8_zero(tensor)) * tensor.step


def _fitted(form: Form, tensor: Tensor) -> Form:
    return Form(
        form.channels_first and len(tensor.shape) == 4, form.floats if tensor.dtype == FLOAT32 else FLOAT32
    )
