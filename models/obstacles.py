"""What keeps a TensorFlow graph from becoming a file, told by the layers that it comes from."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from edgeproof.models.limits import LOOP_FIX
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, some_of

_LOOPS = {"While", "StatelessWhile", "LoopCond"}
_BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase", "Switch"}
_STATEFUL = re.compile(r"Assign\w*VariableOp|(Stateless)?(Random|TruncatedNormal)\w*")
_HALVES = {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}
_SHOWN = 3


class Obstacles:
    def __init__(self, definition: Any, layers: Mapping[str, str]) -> None:
        """`layers` gives the class of each layer by its name, if those are known."""
        self._nodes, self._layers = definition.node, layers
        self._functions = {one.signature.name: one.node_def for one in definition.library.function}

    def require_float32(self) -> None:
        if halves := [node for node in self._nodes if _HALVES & {one.type for one in node.attr.values()}]:
            raise EdgeproofError(
                f"The model computes {self._places(halves[:1])} in 16 bits, and that is fixed in its code. "
                "Save it as .keras or .h5, with a dtype policy and no cast."
            )

    def structural(self) -> EdgeproofError | None:
        """The converter folds many a branch away, so these count only once it has failed to."""
        for kinds, what, fix in (
            (_LOOPS, "a loop", LOOP_FIX),
            (_BRANCHES, "a branch", "Export a network without loops or branches."),
        ):
            if found := [node for node in self._nodes if kinds & self._ops_in(node)]:
                return EdgeproofError(f"The model has {what} in {self._places(found)}. {fix}")
        if found := [node for node in self._nodes if _STATEFUL.fullmatch(node.op)]:
            return EdgeproofError(
                f"The model is random, or keeps a state, in {self._places(found)}. "
                "Make that layer give one answer for one input at inference."
            )
        return None

    def explain(self, complaint: str) -> EdgeproofError:
        """`complaint` is the converter's, which runs to pages."""
        kinds = re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", complaint)
        kinds = [kind for kind in kinds if not kind.startswith("TensorList")]  # those belong to a loop
        if not kinds and (error := self.structural()):
            return error
        quoted = set(re.findall(r'"([^"@\s]+)["@]', complaint))
        if kinds:
            uses = [(kind, node) for node in self._nodes for kind in kinds if kind in self._ops_in(node)]
            uses = [(kind, node) for kind, node in uses if node.name in quoted] or uses
            found = [f"{kind} at {self._place(node)}" for kind, node in uses] or kinds
            return EdgeproofError(
                f"TFLite has no builtin kernel for {some_of(list(dict.fromkeys(found)), _SHOWN)}. "
                "Replace those layers."
            )
        named = [node for node in self._nodes if node.name in quoted]
        line = complaint.split("error: ")[-1].strip().partition("\n")[0]
        cause = printable(re.sub(r"^loc\(.*?\): ", "", line)[:200])
        return EdgeproofError(
            f"TensorFlow's converter fails on {self._places(named) or 'the model'} ({cause}). "
            "Write that part with other layers."
        )

    def _ops_in(self, node: Any) -> set[str]:
        """Its own kind, and those inside the functions that it calls."""
        called = (self._functions.get(value.func.name, ()) for value in node.attr.values())
        return {node.op}.union(*(self._ops_in(inner) for nodes in called for inner in nodes))

    def _places(self, nodes: Iterable[Any]) -> str:
        return some_of(list(dict.fromkeys(map(self._place, nodes))), _SHOWN)

    def _place(self, node: Any) -> str:
        """From "model_1/encoder_1/lstm_1/while" to "encoder/lstm (LSTM)"."""
        scopes = node.name.split("/")[:-1]
        names = list(dict.fromkeys(filter(None, map(self._layer_of, scopes))))
        return f"{'/'.join(names)} ({self._layers[names[-1]]})" if names else str(node.name)

    def _layer_of(self, scope: str) -> str | None:
        """TensorFlow numbers a scope that is opened again."""
        return next((name for name in (scope, re.sub(r"_\d+$", "", scope)) if name in self._layers), None)
