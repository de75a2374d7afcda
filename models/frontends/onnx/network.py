"""A float .onnx, which ONNX Runtime runs."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeproof.graph.graph import Graph
from edgeproof.models.frontends.network import Network, OpenSides, distinct, spread_of
from edgeproof.models.frontends.onnx import screening
from edgeproof.models.frontends.onnx.dataflow import live_nodes
from edgeproof.models.frontends.onnx.file import read_onnx
from edgeproof.models.frontends.onnx.ops import OPS
from edgeproof.models.frontends.onnx.runtime import (
    cause_of,
    feeds_for,
    probe_of,
    session_of,
    set_input_shapes,
    sides_of,
)
from edgeproof.models.frontends.onnx.settling import SETTLED_OPS, settle
from edgeproof.models.frontends.onnx.translation import Translation
from edgeproof.models.frontends.onnx.versions import in_known_version
from edgeproof.spec.yolo_metadata import YoloMetadata
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError


class OnnxNetwork(Network):
    def __init__(self, path: Path, sides: OpenSides) -> None:
        self.name, model = path.name, read_onnx(path)
        self.yolo = YoloMetadata.in_onnx(model)
        self._screen(model.graph, {*OPS, *SETTLED_OPS})
        declared = {value.name: sides_of(value) for value in model.graph.input}
        self.inputs = tuple(sides.settle(self.name, *end) for end in declared.items())
        self.output_names = distinct([value.name for value in model.graph.output], list(declared))
        set_input_shapes(model.graph, [end.shape for end in self.inputs])
        try:
            self._model = in_known_version(model)
            settle(self._model)
            self._screen(self._model.graph, OPS)  # now with what any branch held
            self._graph = self._translated()
        except Exception as error:  # ONNX Runtime's errors have no class in common
            if (cause := cause_of(error)) is None:
                raise
            is_open = any(None in shape[1:] for shape in declared.values())
            shapes = " and ".join(str(list(end.shape)) for end in self.inputs)
            fix = "Try the --size that it was trained on." if is_open else "Export it again."
            raise EdgeproofError(f"ONNX Runtime cannot run {path} on {shapes} ({cause}). {fix}") from None

    def run(self, batches: Sequence[Array]) -> list[Array]:
        outputs = self._session.run(None, feeds_for(self._model, batches))
        return [np.asarray(values, np.float32) for values in outputs]

    @property
    def graph(self) -> Graph:
        return self._graph

    def first_norm_spread(self, batches: Sequence[Array]) -> float | None:
        """PyTorch's exporters fold most of them away."""
        if not self._first_norm:
            return None
        samples = zip(*(batch[:, None] for batch in batches), strict=True)
        found = [self._first_norm.run(None, feeds_for(self._model, sample)) for sample in samples]
        _, mean, variance = found[0]
        return spread_of(np.concatenate([x for x, *_ in found]), 1, variance) if mean.any() else None

    @cached_property
    def _first_norm(self) -> Any:
        """A session that gives its input, mean and variance."""
        graph = self._model.graph
        norm = next((node for node in live_nodes(graph) if node.op_type == "BatchNormalization"), None)
        return norm and probe_of(self._model, graph.node, [norm.input[0], *norm.input[3:]])

    def _screen(self, graph: onnx.GraphProto, known: Collection[str]) -> None:
        screening.require_straight(self.name, graph)
        screening.require_float_network(self.name, graph)
        screening.require_known(self.name, live_nodes(graph), known)
        screening.require_plain_ends(self.name, graph)
        screening.require_float_inputs(self.name, graph)

    def _translated(self) -> Graph:
        translation = Translation(self.name, self._model)
        graph = translation.graph()
        self.channels_first_outputs = translation.channels_first_outputs()
        return graph

    @cached_property
    def _session(self) -> Any:
        return session_of(self._model)
