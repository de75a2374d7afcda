"""What `train` found within a budget, for the terminal, the page and the Markdown."""

from collections.abc import Iterator

from scipy.stats import binomtest

from edgeproof.runtime_bench.tables import number
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import Probed, Ranking
from edgeproof.study.report.tradeoffs import caveat_on, int8_tflite_of, ms_title
from edgeproof.support.text import some_of


def rows_of(ranking: Ranking) -> list[dict[str, str]]:
    return [
        {
            "backbone": f"{one}{' *' * (place == ranking.chosen)}",
            "cut to": f"{one.cut_to} layers" if one.cut_to else "",
            "input": str(one.size),
            "kB": f"{one.costs.kb:,.0f}",
            "RAM kB": f"{one.costs.ram_kb:,.0f}",
            ms_title(ranking): number(one.costs.ms),
            "fits": "yes" if one.fits else "no",
            "top-1 %": f"{one.accuracy:.1f}",
            "log loss": f"{one.log_loss:.3f}",
        }
        for place, one in enumerate(ranking.probed)
    ]


def remarks_on(ranking: Ranking) -> Iterator[str]:
    best = "least log loss" if ranking.teacher is None else "largest input near the least log loss"
    yield (
        f"* The {best} within {ranking.budget} on {where_of(ranking)}. Each row is a linear classifier "
        f"on the frozen backbone, cross-validated on {ranking.photos:,} photos. Training adds to that."
    )
    if ranking.simulated:
        yield caveat_on(ranking.target)
    if ranking.left_out:
        yield f"Left out, as their weights could not be fetched: {some_of(list(ranking.left_out))}."


def where_of(ranking: Ranking) -> str:
    if ranking.target == "cpu":
        return "one thread of this machine's CPU (--target names another device)"
    return f"one thread of {ranking.target}{' (simulated)' * ranking.simulated}"


def risk_of(ranking: Ranking, ms: float) -> Iterator[str]:
    """Of a file that is estimated to take so long."""
    error, limit = ranking.estimate_error, ranking.max_ms
    if error and limit and ms * (1 + error) > limit:
        yield (
            f"With the simulator's mean error of {error:.0%}, its {ms:.3g} ms may be {ms * (1 + error):.3g}, "
            f"which is over --max-ms {limit:g}. "
            f"Time it on the board, or give --max-ms {limit / (1 + error):.3g}."
        )


def top1_of(manifest: Manifest) -> tuple[float, float, float]:
    """The int8 .tflite's on the held-out photos, and the two ends of its 95% interval (Wilson's)."""
    checked = int8_tflite_of(manifest).verification
    assert checked.top1 is not None
    count = checked.images.count
    low, high = binomtest(round(checked.top1 / 100 * count), count).proportion_ci(method="wilson")
    return checked.top1, 100 * low, 100 * high


def outcome_of(manifest: Manifest) -> Iterator[str]:
    found, file = manifest.selection, int8_tflite_of(manifest)
    assert found
    ranking, costs, (top1, low, high) = found.ranking, found.costs, top1_of(manifest)
    yield f"The model is {method_of(manifest)}. It took {found.minutes:.1f} minutes."
    if found.is_cut_short:
        yield "The time cut its training short. More --minutes give a more accurate file."
    yield (
        f"{file.name} takes {costs.ms:.3g} ms on {where_of(ranking)}, in {costs.kb:,.0f} kB and "
        f"{costs.ram_kb:,.0f} kB of RAM, which meets {ranking.budget}."
    )
    yield from risk_of(ranking, costs.ms)
    yield (
        f"Its top-1 is {top1:.1f}% (95% interval: {low:.1f} to {high:.1f}), on "
        f"{file.verification.images.count:,} photos that no step trained or chose on."
    )


def method_of(manifest: Manifest) -> str:
    found = manifest.selection
    assert found and manifest.preprocess
    probed = found.ranking.probed
    student = _told(probed[found.ranking.chosen], manifest.preprocess.height)
    if not found.epochs:
        return f"a linear classifier on {student}"
    teacher = None if found.ranking.teacher is None else probed[found.ranking.teacher]
    how = f"distilled from {_told(teacher, teacher.size)}" if teacher else "fine-tuned"
    return f"{student}, {how} for {found.epochs:.3g} epoch{'s' * (found.epochs != 1)}"


def _told(one: Probed, size: int) -> str:
    return f"the first {one.cut_to} layers of " * bool(one.cut_to) + f"{one} at {size} pixels"
