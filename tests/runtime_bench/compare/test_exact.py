"""Costs that were counted, and not timed."""

import json
from pathlib import Path

import pytest

from edgeproof.runtime_bench.compare.comparison import Limits
from edgeproof.runtime_bench.compare.stored import compare_results
from edgeproof.runtime_bench.report.history import Entry
from edgeproof.runtime_bench.report.trackers import bencher_of, github_benchmark_of
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.targets.sim.cores import CORES
from edgeproof.runtime_bench.targets.sim.counts import simulator_sha256
from edgeproof.support.errors import EdgeproofError
from tests.runtime_bench.made_up import SIMULATED, counted, measurement, write_results


def simulated(path, cycles):
    return write_results(path, counted(cycles), target="sim:made-up", machine=SIMULATED)


@pytest.mark.parametrize(
    ("cycles", "limits", "verdict", "fails"),
    [
        (10_099, {}, "same", False),
        (10_101, {}, "slower", True),
        (9_800, {}, "faster", False),
        (10_200, {"threshold": 3}, "same", False),
        (10_200, {"gate_timed": False}, "slower", True),
        (10_200, {"gate_latency": False}, "slower", False),
    ],
)
def test_one_run_decides_at_one_percent(tmp_path, cycles, limits, verdict, fails):
    old, new = simulated(tmp_path / "old.json", 10_000), simulated(tmp_path / "new.json", cycles)
    comparison = compare_results(old, new, Limits(**limits))
    assert (comparison.changes[0].verdict, comparison.regressed) == (verdict, fails)


def test_a_timed_slowdown_can_be_left_to_the_counted_gate(tmp_path):
    old, new = (write_results(tmp_path / f"{ms}.json", measurement(ms=ms)) for ms in (10, 12))
    comparison = compare_results(old, new, Limits(gate_timed=False))
    assert (comparison.changes[0].verdict, comparison.regressed) == ("slower", False)


def test_simulated_results_never_compare_with_timed_ones(tmp_path):
    timed = write_results(tmp_path / "old.json", measurement())
    with pytest.raises(EdgeproofError, match=r"not comparable: .* was real, and is now simulated"):
        compare_results(timed, simulated(tmp_path / "new.json", 10_000), Limits())


def test_trackers_get_cycles_under_a_name_that_says_simulated(tmp_path):
    comparison = compare_results(tmp_path / "none.json", simulated(tmp_path / "new.json", 10_000), Limits())
    name = "a.tflite (sim:made-up, simulated)"
    first = json.loads(github_benchmark_of(comparison))[0]
    assert (first["name"], first["unit"], first["value"]) == (f"{name} cycles", "cycles", 10_000)
    assert json.loads(bencher_of(comparison))[name].keys() == {"cycles", "file-size"}


def test_the_cycles_of_two_simulators_are_never_set_side_by_side(tmp_path):
    old = Path(__file__).parents[2] / "spec/stored/results-1-simulated.json"
    (run,) = Results.read(old).runs
    today = simulator_sha256(CORES["cortex-a55"])
    recounted = run.measurements[0].model_copy(update={"program_sha256": today})
    new = write_results(tmp_path / "new.json", recounted, target=run.target, machine=run.machine)
    with pytest.raises(EdgeproofError, match=r"two versions of the simulator.*Bench the old file again"):
        compare_results(old, new, Limits())
    series = {Entry.of(compare_results(path, path, Limits()), "c").files[0].machine for path in (old, new)}
    assert len(series) == 2
