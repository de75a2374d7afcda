"""Which rewrites each kind of file gets, and in what order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from edgeproof.core.editor import Rule, apply_rule
from edgeproof.core.graph import Graph
from edgeproof.core.manifest import Format, Precision
from edgeproof.export.rewrites import affine, dense, gates, layout, padding


class Files(Flag):
    NONE = 0
    TFLITE_FLOAT = auto()
    TFLITE_INT8 = auto()
    ONNX_FLOAT = auto()
    ONNX_INT8 = auto()
    TFLITE = TFLITE_FLOAT | TFLITE_INT8
    ONNX = ONNX_FLOAT | ONNX_INT8
    FLOAT = TFLITE_FLOAT | ONNX_FLOAT
    INT8 = TFLITE_INT8 | ONNX_INT8
    ALL = TFLITE | ONNX

    @classmethod
    def of(cls, format_: Format, precision: Precision) -> "Files":
        return cls[format_.upper()] & (cls.INT8 if precision == "int8" else cls.FLOAT)


@dataclass(frozen=True)
class Rewrite:
    rule: Rule
    default: Files = Files.ALL  # where it measured faster
    tunable: Files = Files.NONE  # where that may depend on the device, so that `--tune` tries the other way

    @property
    def name(self) -> str:
        return self.rule.__name__


# These open the way for one another, and are repeated until none matches.
SIMPLIFY = (
    Rewrite(padding.fold_pad),
    Rewrite(affine.fold_into_previous_layer),
    Rewrite(padding.fold_normalization),
    Rewrite(affine.fold_into_next_layer),
    Rewrite(dense.centre_logits, Files.INT8),
    Rewrite(dense.dense_as_convolution, Files.INT8),
    Rewrite(gates.open_hard_swish, Files.INT8),
    Rewrite(gates.open_swish, Files.INT8),
    Rewrite(layout.merge_reshapes),
    Rewrite(layout.merge_transposes),
    Rewrite(affine.delay_scale),
    Rewrite(affine.merge_affines),
)
# These make new tensors, for which the quantizer has to find ranges.
PREPARE = (Rewrite(affine.affine_as_depthwise, Files.INT8),)
# These are exact on integers too, and come last so that the quantizer sees the plain form.
LOWER: tuple[Rewrite, ...] = ()


@dataclass(frozen=True)
class Plan:
    files: Files
    flipped: Collection[str] = ()  # rewrites that go the other way than by default

    def before_quantizing(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """The rewritten graph, and the names of the rewrites that matched."""
        matched: list[str] = []
        while graph is not (simpler := self._apply(SIMPLIFY, graph, matched)):
            graph = simpler
        return self._apply(PREPARE, graph, matched), tuple(dict.fromkeys(matched))

    def after_quantizing(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        matched: list[str] = []
        return self._apply(LOWER, graph, matched), tuple(dict.fromkeys(matched))

    @property
    def tunable(self) -> list[str]:
        return [rewrite.name for rewrite in (*SIMPLIFY, *PREPARE, *LOWER) if self.files in rewrite.tunable]

    def _apply(self, rewrites: Sequence[Rewrite], graph: Graph, matched: list[str]) -> Graph:
        for rewrite in rewrites:
            wanted = (self.files in rewrite.default) != (rewrite.name in self.flipped)
            if wanted and graph is not (rewritten := apply_rule(graph, rewrite.rule)):
                graph = rewritten
                matched.append(rewrite.name)
        return graph
