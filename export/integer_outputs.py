"""Get a float network ready for 8-bit outputs: its boxes decoded finely, and unlike parts on like ranges."""

from collections.abc import Sequence

from edgeproof.data.samples import Sample
from edgeproof.export.rewrites.box_decoding import adds_grid, decode_by_level
from edgeproof.export.rewrites.parts import Fields, Levelled, levelled, measure_fields
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.graph import Graph
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import EdgeproofError


class IntegerOutputs:
    """A file keeps the original's values until it is told to `rescale`, or it is plain that it cannot."""

    def __init__(self, spec: ModelSpec, samples: Sequence[Sample]) -> None:
        self._spec, self._samples = spec, samples
        self._fields: dict[str, Fields] | None = None  # measured once, since no rewrite changes an output
        self._failed: set[tuple[Files, bool]] = set()

    def prepared(self, graph: Graph, plan: RewritePlan) -> tuple[Levelled, tuple[str, ...]]:
        """With the names of the steps that it took. `graph` has had the plan's rewrites."""
        if any(op.kind == "TOPK_V2" for op in graph.ops):
            raise EdgeproofError(
                "The model picks its best answers with a top-k, which has no int8 kernel. Export it without "
                "that (in Ultralytics: end2end=False, nms=False), "
                f"or use --int8 in place of --for {plan.profile.name}."
            )
        is_decoded_anew = adds_grid(graph) and not plan.as_written
        decoded = decode_by_level(graph) if is_decoded_anew else graph
        if self._fields is None:
            self._fields = measure_fields(decoded, self._spec, self._samples)
        if self._rescales(plan) and not is_decoded_anew:  # for parts that are cut from one layer's output
            decoded = decode_by_level(graph)
        network = levelled(decoded, self._spec, self._fields, self._rescales(plan))
        steps = {"decode_by_level": decoded is not graph, "rescale_parts": bool(network.parts)}
        return network, tuple(name for name, is_taken in steps.items() if is_taken)

    def rescale(self, plan: RewritePlan) -> bool:
        """From now on, for such files. Returns whether that changes them."""
        changes = not self._rescales(plan) and any(one.are_unlike for one in self._measured)
        if changes:
            self._failed.add((plan.files, plan.as_written))
        return changes

    @property
    def _measured(self) -> list[Fields]:
        assert self._fields is not None
        return list(self._fields.values())

    def _rescales(self, plan: RewritePlan) -> bool:
        return (plan.files, plan.as_written) in self._failed or any(
            one.starve_scores for one in self._measured
        )
