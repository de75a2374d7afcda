"""`--tune`: write a file in each way that may be the fastest, and let the target decide."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

from edgeproof.export.compiler import Compiler, Draft
from edgeproof.quantize.assignment import PHONES, Devices
from edgeproof.quantize.costs import Core
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.machine import Machine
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
    """The fastest candidate that `passes`, in the place of `default`. One must win by its whole interval.

    An int8 .tflite's float layers are chosen first, for the target's kind of core alone. Then its rewrites.
    """
    is_int8_tflite = (default.format, default.precision) == ("tflite", "int8")
    if not target.runs_files and not is_int8_tflite:
        return default  # an NPU's compiler takes no other
    folders = (default.path.parent / f"{default.path.name}.{number}" for number in count())

    def write(devices: Devices, flipped: Collection[str] = ()) -> Draft:
        folder: Path = next(folders)
        folder.mkdir()
        return compiler.write(folder, default.format, default.precision, flipped, devices=devices)

    race = _Race(target, default, passes)
    cores = _cores_like(target.machine()) if is_int8_tflite else {}
    by_name = {f"with float layers for {name}": Devices(core) for name, core in cores.items()}
    race.run({name: write(devices) for name, devices in by_name.items()})
    devices, base = by_name.get(race.keep_fastest(), PHONES), race.leader

    flips = {_describe([name], base): name for name in compiler.tunable(default.format, default.precision)}
    winners = [flips[name] for name in race.run({name: write(devices, [flips[name]]) for name in flips})]
    if winners[1:]:
        race.run({_describe(winners, base): write(devices, winners)}, with_winners=True)
    race.keep_fastest()

    chosen = f"chosen on {target.name}: {', '.join(race.kept) or 'the default'}"
    recipe = race.leader.recipe.model_copy(update={"tuning": (*race.log.values(), chosen)})
    return replace(race.leader, path=race.leader.path.replace(default.path), recipe=recipe)


class _Race:
    """Candidates go by what sets them apart from the leader."""

    def __init__(self, target: Target, default: Draft, passes: Callable[[Draft], bool]) -> None:
        self._target, self._passes = target, passes
        self._winners: dict[str, tuple[float, Draft]] = {}  # each with its time over the leader's
        self.leader = default
        self.kept: list[str] = []
        self.log: dict[str, str] = {}

    def run(self, drafts: Mapping[str, Draft], with_winners: bool = False) -> list[str]:
        """Those that beat the leader. `with_winners`, the last run's are timed again beside them."""
        candidates = {name: draft for name, (_, draft) in self._winners.items() if with_winners}
        candidates |= {
            name: one for name, one in drafts.items() if sha256_of(one.path) != sha256_of(self.leader.path)
        }
        self._winners = {}
        whose = "the default's" if not self.kept else "that one's"
        time = " ".join(filter(None, [whose, self._target.machine().emulation, "time"]))
        for name, ratio in _ratios(self._target, self.leader, candidates).items():
            self.log[name] = f"{name}: {ratio.value:.3f} of {time}"
            if ratio.high < _FASTER:
                self._winners[name] = ratio.value, candidates[name]
        return list(self._winners)

    def keep_fastest(self) -> str:
        """Of the last run's winners that pass, as the new leader. Returns its name, or none."""
        for name, (_, draft) in sorted(self._winners.items(), key=lambda item: item[1][0]):
            if self._passes(draft):
                self.leader = draft
                self.kept.append(name)
                return name
        return ""


def _ratios(target: Target, leader: Draft, candidates: Mapping[str, Draft]) -> dict[str, Interval]:
    if not candidates:
        return {}
    paths = [draft.path for draft in (leader, *candidates.values())]
    with step(f"Timing {len(paths)} variants of {leader.path.name} on {target.name}"):
        base, *others = time_until_precise(target, paths, _PRECISION, _MAX_SECONDS)
    return {name: other.over(base) for name, other in zip(candidates, others, strict=True)}


def _cores_like(machine: Machine) -> dict[str, Core]:
    """Those in the table of costs that may stand for its CPU."""
    if machine.accelerator:
        return {}
    if "asimdhp" in machine.features:
        return {"a Cortex-A76": Core.A76_HALF, "a Cortex-A55": Core.A55_HALF}
    if {"asimd", "neon"}.intersection(machine.features):
        return {"a Cortex-A72": Core.A72, "a Cortex-A53": Core.A53}
    return {"x86": Core.X86}


def _describe(flips: Iterable[str], default: Draft) -> str:
    return ", ".join(f"{'without' if name in default.recipe.rewrites else 'with'} {name}" for name in flips)
