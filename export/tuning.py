"""`--tune`: write a file in each way that may be the fastest, and let the target decide."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count
from pathlib import Path

from edgeproof.export.compiler import Compiler, Draft
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.targets import Target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.spec.artifact import sha256_of
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import step

_PRECISION = 0.015
_MAX_SECONDS = 20
_FASTER = 0.999  # a smaller gain in an exact cost could be the allocator's, and differ from build to build


def require_real_times(target: Target) -> None:
    if not (machine := target.machine()).has_times:
        raise EdgeproofError(
            f"{target.name} is {machine.emulation}, so its times mean nothing. Tune on a device or sim:CORE."
        )


def tune(compiler: Compiler, default: Draft, target: Target, passes: Callable[[Draft], bool]) -> Draft:
    """The fastest candidate that `passes`, in the place of `default`. One must win by its whole interval."""
    if not target.runs_files and (default.format, default.precision) != ("tflite", "int8"):
        return default  # an NPU's compiler takes no other
    folders = (default.path.parent / f"{default.path.name}.{number}" for number in count())

    def write(flipped: Collection[str]) -> Draft:
        folder: Path = next(folders)
        folder.mkdir()
        return compiler.write(folder, default.format, default.precision, flipped)

    drafts = {(name,): write([name]) for name in compiler.tunable(default.format, default.precision)}
    candidates: dict[tuple[str, ...], Draft] = {
        flips: draft for flips, draft in drafts.items() if sha256_of(draft.path) != sha256_of(default.path)
    }
    ratios = _ratios(target, default, candidates)
    if len(winners := tuple(name for (name, *_), ratio in ratios.items() if ratio.high < _FASTER)) > 1:
        candidates = {(name,): candidates[name,] for name in winners} | {winners: write(winners)}
        ratios |= _ratios(target, default, candidates)

    faster = sorted(
        (flips for flips in candidates if ratios[flips].high < _FASTER), key=lambda flips: ratios[flips].value
    )
    chosen = next((flips for flips in faster if passes(candidates[flips])), None)
    best = candidates[chosen] if chosen else default
    time = " ".join(filter(None, [target.machine().emulation, "time"]))
    log = [
        f"{_describe(flips, default)}: {ratio.value:.3f} of the default's {time}"
        for flips, ratio in ratios.items()
    ]
    log.append(f"chosen on {target.name}: {_describe(chosen, default) if chosen else 'the default'}")
    recipe = best.recipe.model_copy(update={"tuning": tuple(log)})
    return replace(best, path=best.path.replace(default.path), recipe=recipe)


def _ratios(
    target: Target, default: Draft, candidates: dict[tuple[str, ...], Draft]
) -> dict[tuple[str, ...], Interval]:
    if not candidates:
        return {}
    paths = [draft.path for draft in (default, *candidates.values())]
    with step(f"Timing {len(paths)} variants of {default.path.name} on {target.name}"):
        base, *others = time_until_precise(target, paths, _PRECISION, _MAX_SECONDS)
    return {flips: other.over(base) for flips, other in zip(candidates, others, strict=True)}


def _describe(flips: tuple[str, ...], default: Draft) -> str:
    return ", ".join(f"{'without' if name in default.recipe.rewrites else 'with'} {name}" for name in flips)
