"""Apply a profile's recipe for one kind of file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from edgeproof.export.profiles import CPU, Profile
from edgeproof.export.rewrites.stages import Files, Stages, Step, as_rewrites
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.graph import Graph
from edgeproof.quantize.costs import OP_BYTES

__all__ = ["Files", "RewritePlan"]

_MOST_GROWTH = 0.05  # of a file, for a rewrite that only gains time
_FEW_BYTES = 1024  # that any file can afford: its metadata takes more


@dataclass(frozen=True)
class RewritePlan:
    files: Files
    flipped: Collection[str] = ()  # rewrites of the recipe that go the other way than by default
    profile: Profile = CPU
    as_written: bool = False

    @property
    def stages(self) -> Stages:
        return (self.profile.as_written if self.as_written else self.profile.recipes)[self.files]

    @property
    def tunable(self) -> list[str]:
        return [rewrite.name for rewrite in self.stages if rewrite.is_tunable]

    @property
    def exacter(self) -> list[str]:
        """Those to flip for a file that fails its check."""
        return [rewrite.name for rewrite in self.stages if rewrite.follows_check]

    def before_quantizing(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """The rewritten graph, and the names of the rewrites that matched."""
        matched: list[str] = []
        graph = self._once(self.stages.open, graph, matched)
        graph = self._until_settled(self.stages.simplify, graph, matched)
        graph = self._once(self.stages.prepare, graph, matched)
        graph = self._until_settled(self.stages.legalize, graph, matched)
        return graph, tuple(dict.fromkeys(matched))

    def after_quantizing(
        self, graph: Graph, fit_for_half: Callable[[Graph], Graph] | None = None
    ) -> tuple[Graph, tuple[str, ...]]:
        """`fit_for_half` is for an int8 graph whose float ops are to run in half precision."""
        matched: list[str] = []
        graph = self._once(self.stages.lower, graph, matched)
        if fit_for_half:
            graph = self._once(self.stages.half, fit_for_half(graph), matched)
        return self._once(self.stages.finish, graph, matched), tuple(dict.fromkeys(matched))

    def _until_settled(self, steps: Sequence[Step], graph: Graph, matched: list[str]) -> Graph:
        while graph is not (rewritten := self._once(steps, graph, matched)):
            graph = rewritten
        return graph

    def _once(self, steps: Sequence[Step], graph: Graph, matched: list[str]) -> Graph:
        wanted = (one for one in as_rewrites(steps) if one.is_on != (one.name in self.flipped))
        for rewrite in wanted:
            rewritten = apply_rule(graph, rewrite.rule)
            if rewritten is not graph and not (rewrite.must_stay_small and _is_much_larger(rewritten, graph)):
                graph = rewritten
                matched.append(rewrite.name)
        return graph


def _is_much_larger(new: Graph, old: Graph) -> bool:
    before = _file_size(old)
    return _file_size(new) - before > max(_MOST_GROWTH * before, _FEW_BYTES)


def _file_size(graph: Graph) -> int:
    """Roughly, in bytes."""
    return sum(OP_BYTES + sum(x.value.nbytes for x in op.inputs if x.is_constant) for op in graph.ops)
