"""What `shrink` found, for the terminal, the page and the Markdown."""

from collections.abc import Iterator

from edgeproof.runtime_bench.machine import SIMULATED, SIMULATED_BOARD
from edgeproof.runtime_bench.tables import number
from edgeproof.runtime_bench.targets.sim.boards import BOARDS
from edgeproof.spec.manifest import File, Manifest
from edgeproof.spec.tradeoff import Ranking, TradeOff
from edgeproof.support.text import some_of

_FIGURES = {"top-1": "a top-1", "mAP": "an mAP50-95"}


def ms_title(found: TradeOff | Ranking) -> str:
    return "simulated ms" if found.simulated else "ms"


def caveat_on(simulated_target: str) -> str:
    return SIMULATED_BOARD if simulated_target.removeprefix("sim:") in BOARDS else SIMULATED


def int8_tflite_of(manifest: Manifest) -> File:
    return next(one for one in manifest.files if (one.format, one.precision) == ("tflite", "int8"))


def rows_of(found: TradeOff) -> list[dict[str, str]]:
    return [
        {
            "candidate": (f"not distilled: {one.undistilled}" if one.undistilled else one.stage)
            + " *" * (place == found.chosen),
            "input": f"{one.size[0]}x{one.size[1]}" if one.size else "",
            "layers": str(one.layers),
            "M MACs": number(one.macs / 1e6),
            "kB": f"{one.costs.kb:,.0f}",
            "RAM kB": f"{one.costs.ram_kb:,.0f}",
            ms_title(found): number(one.costs.ms),
            "faster": f"{found.speedup(one):.2f}",
            "points lost": f"{one.loss.points:.1f}" + f" ± {one.loss.error:.1f}" * bool(one.loss.error),
        }
        for place, one in enumerate(found.tried)
    ]


def remarks_on(found: TradeOff) -> Iterator[str]:
    yield (
        f"* The one that was written, after {found.minutes:.1f} minutes. Times are of int8 .tflite files on "
        f"{found.target}. "
        f"Points of accuracy lost are estimated on the {found.chosen_on} that the search used for validation."
    )
    if found.tried[found.chosen].undistilled:
        yield (
            "Its final distillation ran out of time, or gained nothing. "
            "Raise --minutes for a more accurate file."
        )
    if found.simulated:
        yield caveat_on(found.target)
    if found.untouched:
        yield f"These layers could not be pruned: {some_of(list(found.untouched))}."


def outcome_of(manifest: Manifest) -> str:
    """The final figure, from samples that the search never saw."""
    found = manifest.tradeoff
    assert found
    first, chosen = found.tried[0], found.tried[found.chosen]
    file = int8_tflite_of(manifest)
    checked = file.verification
    score = next((one.score for one in checked.outputs if one.score and one.score.task in _FIGURES), None)
    figure = ", ".join(str(one.distance) for one in checked.outputs) + " from the original"
    if score:
        figure = (
            f"{_FIGURES[score.task]} of {score.value:.1f}% for the original's {score.original:.1f}%: "
            f"it loses from {score.least_loss:.1f} to {score.most_loss:.1f} points, with 99% confidence"
        )
    outcome = (
        f"{file.name} is {found.speedup(chosen):.2f} times as fast as the unshrunk int8 file on "
        f"{found.target}{' (simulated)' * found.simulated}. On {checked.images} that the search never saw, "
        f"it has {figure}."
    )
    if chosen.size and first.size and chosen.size != first.size:
        outcome += f" It takes {chosen.size[0]}x{chosen.size[1]} pixels, not {first.size[0]}x{first.size[1]}."
    return outcome
