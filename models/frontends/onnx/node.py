"""One node, as the function that translates it sees it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array, Shape

Operand: TypeAlias = View | Array
EVALUATION_FIX = "Call the model's eval() before you export it."


class UnsupportedError(Exception):
    """Its message goes on from the op's and the node's name: "is in training mode". A fix may follow it."""


class Node:
    def __init__(
        self, proto: onnx.NodeProto, opset: int, known: Mapping[str, Operand], shapes: Mapping[str, Shape]
    ) -> None:
        self.proto, self.opset = proto, opset
        self.operands = [known[name] for name in proto.input if name]
        self.shapes = [shapes[name] for name in proto.output if name]
        self._known = known

    @property
    def x(self) -> View:
        """The first input, of an op whose others are settings."""
        if not isinstance(first := self.operands[0], View):
            raise UnsupportedError("has a constant for its first input, and computes another from the sample")
        return first

    @property
    def shape(self) -> Shape:
        """Of the first output."""
        return self.shapes[0]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or a constant input, by its name in ONNX's schema. Opsets move settings between them.

        `default` is for one that the node leaves out, and for which the schema has no value.
        """
        inputs = dict(zip((formal.name for formal in self._schema.inputs), self.proto.input, strict=False))
        if inputs.get(name):
            if isinstance(value := self._known[inputs[name]], View):
                raise UnsupportedError(f"computes its {name} from the sample")
            return value
        attribute = next((one for one in self.proto.attribute if one.name == name), None)
        if attribute is None and name in self._schema.attributes:
            attribute = self._schema.attributes[name].default_value
        if attribute is None or not attribute.type:
            return default
        value = helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value

    def integers(self, name: str, default: Any = ()) -> list[int]:
        return [int(number) for number in np.ravel(self.get(name, default))]

    def axes(self, name: str = "axes", default: Any = ()) -> list[int]:
        """Of the first input, counted from its front."""
        return [axis % len(self.operands[0].shape) for axis in self.integers(name, default)]

    @property
    def axis(self) -> int:
        return self.axes("axis", 0)[0]

    @cached_property
    def _schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.proto.op_type, self.opset)
