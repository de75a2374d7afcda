"""The simulated boards against the times that ncnn's users have published for real ones.

    python -m benchmarks.boards FOLDER

FOLDER holds `times.csv` (board, ghz, net, input, ms) and each net's `.param` in `nets/`, both from ncnn's
benchmark folder. ncnn's ARM wheels are counted like our own runtimes, and each board's costs are fitted to
the published times. The counts are kept in the cache, so that a second run only fits.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.ncnn_sim import Ncnn, pipeline_of
from edgeproof.runtime_bench.latency import EstimateError
from edgeproof.runtime_bench.targets.sim.blocks import table_of
from edgeproof.runtime_bench.targets.sim.boards import BOARDS, LINE_BYTES, Board, Costs, memory_bytes
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, track

LEAST_JUMP_CYCLES = 4  # a miss takes no less than a hit


_PI_ZERO_2 = replace(BOARDS["raspberry-pi-3"], name="raspberry-pi-zero-2", ghz=1.0, peak_gb_s=3.6)
# Each with the release that is nearest to the day on which the times entered ncnn's repository.
SETUPS = {
    "Raspberry Pi 3 B+": Ncnn(BOARDS["raspberry-pi-3"], "20230517", 128),
    "Raspberry Pi 4": Ncnn(BOARDS["raspberry-pi-4"], "20230517", 256),
    # First published in September 2023. These are the times that replaced those on 12 December.
    "Raspberry Pi 5": Ncnn(BOARDS["raspberry-pi-5"], "20240102", 512),
    "RK3566 (Station M2)": Ncnn(BOARDS["rk3566"], "20230816", 256),
    "RK3566 (Orange Pi CM4)": Ncnn(BOARDS["rk3566"], "20240820", 256),
    "RK3588S (Station M3)": Ncnn(BOARDS["rk3588"], "20230816", 512),
    "Raspberry Pi Zero 2 W": Ncnn(_PI_ZERO_2, "20220216", 128),  # which is no target
}


@dataclass(frozen=True)
class Row:
    """A published time, with the counts of its net."""

    net: str
    ghz: float
    ms: float
    pipeline: Array  # this and `tallies`: by block
    tallies: Array

    def ratio(self, costs: Costs) -> float:
        """The estimate over the published time."""
        return float(costs.cycles(self.pipeline, self.tallies, self.ghz).sum()) / self.ghz / 1e6 / self.ms


def fit(rows: Sequence[Row], board: Board) -> Costs:
    """No core beats its pipeline, and no line moves faster than the memory's bus."""
    line_ns = LINE_BYTES / board.peak_gb_s
    least = np.array(Costs(pace=1, jump_cycles=LEAST_JUMP_CYCLES, read_ns=line_ns, write_ns=line_ns))

    def misfits(values: Array) -> Array:
        return np.log([row.ratio(Costs(*values)) for row in rows])

    return Costs(*least_squares(misfits, 1.5 * least, bounds=(least, np.inf), x_scale=least).x.tolist())


def left_out_ratios(rows: Sequence[Row], board: Board) -> list[float]:
    """Each by costs that were fitted without its net."""
    nets = {row.net for row in rows}
    costs = {net: fit([row for row in rows if row.net != net], board) for net in nets}
    return [row.ratio(costs[row.net]) for row in rows]


def error_of(ratios: Sequence[float]) -> EstimateError:
    errors = np.abs(np.subtract(ratios, 1))
    return EstimateError(mean=errors.mean(), worst=errors.max())


def rows_of(title: str, data: Path) -> Iterator[Row]:
    setup = SETUPS[title]
    with (data / "times.csv").open(encoding="utf-8") as file:
        published = [line for line in csv.DictReader(file) if line["board"] == title]
    for line in track(published, f"Counting for {title}"):
        if tallies := setup.counted(data / "nets" / f"{line['net']}.param", int(line["input"])):
            pipeline = pipeline_of(setup.core).cycles(tallies)
            yield Row(line["net"], float(line["ghz"]), float(line["ms"]), pipeline, table_of(tallies))
        else:
            note(f"{line['net']} does not run in ncnn {setup.wheel}.")


def cells_of(error: EstimateError) -> str:
    return f"{error.mean:.1%} | {error.worst:.0%}"


def print_published_boards(rows: dict[str, list[Row]]) -> None:
    print("| Board | ncnn | Nets | Core alone: mean error | Board: mean error | Worst | On | Most GB/s |")
    print("|---|---|--:|--:|--:|--:|---|--:|")
    for title, own in rows.items():
        setup = SETUPS[title]
        alone = error_of([row.ratio(Costs(setup.core.slowdown, 0, 0, 0)) for row in own])
        ratios = left_out_ratios(own, setup.board)
        worst = own[np.abs(np.subtract(ratios, 1)).argmax()].net
        rate = max(
            memory_bytes(row.tallies) / (row.ms * ratio) for row, ratio in zip(own, ratios, strict=True)
        )
        figures = f"{alone.mean:.0%} | {cells_of(error_of(ratios))} | {worst} | {rate / 1e6:.1f}"
        print(f"| {title} | {setup.wheel} | {len(own)} | {figures} |")
    for source, other in permutations(rows, 2):
        if (board := SETUPS[source].board) == SETUPS[other].board:
            costs = fit(rows[source], board)
            error = error_of([row.ratio(costs) for row in rows[other]])
            print(f"Fitted on {source}, {other} is {error.mean:.1%} off, and at worst {error.worst:.0%}.")


def print_records(rows: dict[str, list[Row]]) -> None:
    print("| Target | Pace | Jump, cycles | Read, ns | Write, ns | Mean error | Worst | Ratios covered |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for board in BOARDS.values():
        own = [row for title in rows if SETUPS[title].board == board for row in rows[title]]
        costs, ratios = fit(own, board), left_out_ratios(own, board)
        allowed = error_of(ratios).around(1)
        within = np.mean(
            [allowed.low <= one / other <= allowed.high for one, other in combinations(ratios, 2)]
        )
        constants = " | ".join(f"{value:.3g}" for value in costs)
        print(f"| `{board.name}` | {constants} | {cells_of(error_of(ratios))} | {within:.0%} |")
        if not np.allclose(costs, board.costs, rtol=0.02):
            note(f"The record of {board.name} is stale: it has {board.costs}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    data = parser.parse_args().folder.resolve()
    rows = {title: list(rows_of(title, data)) for title in SETUPS}
    print_published_boards(rows)
    print()
    print_records(rows)


if __name__ == "__main__":
    main()
