"""Why a model cannot be shrunk as asked, and what to change."""

import math
from collections.abc import Sequence

import numpy as np

from edgeproof.export.shrink.allocation import widths_under
from edgeproof.export.shrink.channels import pinning_ops, tie_channels
from edgeproof.export.shrink.journal import Candidate
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.shrink.ranking import bundles
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.tracing import runs_in_batches
from edgeproof.models.source import Source
from edgeproof.quantize.optimization.simulation import untrainable_op
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.text import some_of


def require_shrinkable(source: Source, original: Student, keep_size: bool) -> None:
    graph, name = original.graph, source.name
    if not source.weights.trained:
        raise EdgeproofError(f"{name} is untrained, so there is nothing to keep. Shrink a trained model.")
    if op := untrainable_op(graph):
        raise EdgeproofError(
            f"{name} cannot be trained through {op.kind} at {op.output.name}. "
            "Replace that layer, or build the model as it is."
        )
    ties = tie_channels(graph)
    can_prune = any(widths_under(len(bundle)) for bundle in bundles(graph, ties))
    if not can_prune and (keep_size or not any(original.smaller())):
        held = [f"{op.kind} at {op.output.name}" for op in pinning_ops(graph, ties)]
        cause = f"its channels are held by {some_of(held)}" if held else "it has no wide inner layer"
        raise EdgeproofError(
            f"{name} has nothing to prune: {cause}, and its input keeps its size. Build it as it is."
        )
    random = np.random.default_rng(0)
    inputs = [random.random((2, *x.shape[1:]), np.float32) for x in graph.inputs]
    if any(x.shape[0] != 1 for x in graph.inputs) or not runs_in_batches(graph, inputs):
        raise EdgeproofError(
            f"{name} moves or mixes its batch axis, so it cannot be trained here. Build it as it is."
        )


def out_of_reach(options: ShrinkOptions, original: Costs, best: Costs) -> CheckFailedError:
    budget = options.budget
    return CheckFailedError(
        f"{budget} cannot be met on {options.target}. "
        f"The best file {_told(best, original)}. "
        f"Nothing was written. Relax the budget beyond {budget.met_by(best, original)}."
    )


def too_lossy(options: ShrinkOptions, candidates: Sequence[Candidate], cause: str) -> CheckFailedError:
    budget, original, last = options.budget, candidates[0].costs, candidates[-1]
    lines = [f"The best file {_told(last.costs, original)}, but it {cause}. Nothing was written."]
    fixes = [f"Raise --max-drop {options.max_drop:g} or --minutes {options.minutes:g}"]
    within = [
        one for one in candidates[1:] if one.loss.points <= options.max_drop and one.costs != last.costs
    ]
    if budget and within:
        best = min(within, key=lambda one: np.max(one.costs.vector / budget.limits(original)))
        lines.append(f"Within --max-drop {options.max_drop:g}, one {_told(best.costs, original)}.")
        fixes.append(f"relax the budget to {budget.met_by(best.costs, original)}")
    elif budget:
        fixes.append(f"relax {budget}")
    lines.append(f"{', or '.join(fixes)}. The search is kept, and the same budget goes on from it.")
    if not options.held_out:
        lines.append("If the model was trained on --data, its loss is overstated there: add --held-out.")
    return CheckFailedError("\n".join(lines))


def _told(costs: Costs, original: Costs) -> str:
    return (
        f"is {original.ms / costs.ms:.2f} times as fast ({costs.ms:.3g} ms), in {math.ceil(costs.kb):,} kB "
        f"and {math.ceil(costs.ram_kb):,} kB of RAM"
    )
