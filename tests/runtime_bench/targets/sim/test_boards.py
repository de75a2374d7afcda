import numpy as np
import pytest
from hypothesis import given, strategies

from benchmarks.boards import Row, fit, left_out_ratios
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph, Op, Tensor, constant
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.profiling.probes import Probe
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.targets import Case, TargetOptions, open_target, open_targets
from edgeproof.runtime_bench.targets.sim.boards import BOARDS, LINE_BYTES, Costs, memory_bytes

PI3 = BOARDS["raspberry-pi-3"]


def write_dense(path, layers, width):
    """Each weight is read once, so the traffic is known."""
    tensors = [Tensor(f"x{n}", (1, width)) for n in range(layers + 1)]
    weights = (constant(np.full((width, width), n / width), np.float32) for n in range(layers))
    ops = (Op("FULLY_CONNECTED", (tensors[n], w), (tensors[n + 1],)) for n, w in enumerate(weights))
    path.write_bytes(write_graph(Graph(tuple(ops), (tensors[0],), (tensors[-1],))))
    return path


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("raspberry-pi-4", ["pi4", "rpi4", "RPi-4B", "raspi4", "raspberrypi4", "Raspberry Pi 4 Model B"]),
        ("raspberry-pi-3", ["pi3b+", "rpi_3_b_plus"]),
        ("rk3588", ["RK3588S", "rockchip-rk3588"]),
        ("cortex-a76", ["A76", "Cortex-A76"]),
    ],
)
def test_usual_spellings_are_one_target(name, spellings):
    with open_targets(f"sim:{one}" for one in (name, *spellings)) as targets:
        assert [target.name for target in targets] == [f"sim:{name}"]


@given(
    strategies.sampled_from(list(BOARDS.values())),
    strategies.lists(strategies.integers(0, 10**7), min_size=5, max_size=5),
    strategies.floats(0.1, 10),
)
def test_no_board_beats_its_core_or_its_bus_at_any_clock(board, figures, ghz):
    pipeline, tallies = np.array(figures[:1]), np.array([figures[1:]])
    (cycles,) = board.costs.cycles(pipeline, tallies, ghz)
    assert cycles >= pipeline[0] and cycles / ghz >= memory_bytes(tallies) / board.peak_gb_s


def test_the_fit_finds_known_costs_and_keeps_to_its_bounds():
    def rows(costs):
        chance = np.random.default_rng(0)
        for net in range(12):
            pipeline, tallies = chance.lognormal(14, 1, 6), chance.lognormal(10, 1.5, (6, 4))
            yield Row(str(net), 1.4, costs.cycles(pipeline, tallies, 1.4).sum() / 1.4e6, pipeline, tallies)

    known = Costs(1.2, 30, 25, 40)
    assert fit(list(rows(known)), PI3) == pytest.approx(known, rel=1e-3)
    free_reads = fit(list(rows(known._replace(read_ns=0))), PI3)
    assert free_reads.read_ns == pytest.approx(LINE_BYTES / PI3.peak_gb_s)
    first, *others = rows(known)
    doubled = Row(first.net, first.ghz, 2 * first.ms, first.pipeline, first.tallies)
    assert left_out_ratios([doubled, *others], PI3)[0] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.peer
def test_weights_that_outgrow_the_cache_are_traffic_and_take_their_time(simulator, run_cli, tmp_path):
    width = 256  # a layer is half of the last cache
    files = [write_dense(tmp_path / f"{layers}.tflite", layers, width) for layers in (1, 6)]
    convolutions = Probe("float", 48, 64, 1).write(tmp_path, "onnx")
    status, out, err = run_cli(
        "bench", *files, convolutions, "--target", "sim:pi3", "--profile", "--json", tmp_path / "r.json"
    )
    assert status == 0, err
    assert f"±{PI3.error.mean:.0%}" in out and "traffic MB" in out and "ncnn's kernels" in out
    (run,) = Results.read(tmp_path / "r.json").runs
    assert (run.target, run.machine.device) == ("sim:raspberry-pi-3", PI3.title)
    fits, streams, traced = run.measurements
    assert fits.memory_bytes < 1000 and fits.estimate_error == PI3.error
    assert streams.memory_bytes == pytest.approx(6 * 4 * width**2, rel=0.05)
    assert streams.cycles > 1.5 * 6 * fits.cycles and streams.memory_share > fits.memory_share + 0.2
    # Alone, each of the layers would have no traffic at all.
    assert [op.memory_bytes for op in streams.profile.ops] == pytest.approx([4 * width**2] * 6, rel=0.05)
    maps = traced.memory_bytes / (48 * 48 * 64 * 4)
    assert 8 <= maps < 12  # each of the four layers reads one and writes one, a part of it more than once
    for one in (streams, traced):
        kinds = one.profile.by_kind()
        assert sum(kind.memory_bytes for kind in kinds) == pytest.approx(one.memory_bytes, rel=0.1)
        assert sum(kind.cycles for kind in kinds) == pytest.approx(one.cycles, rel=0.1)

    with open_target("sim:pi3", TargetOptions(ghz=2 * PI3.ghz)) as overclocked:
        assert (
            overclocked.survey(Case(Model.open(files[1]))).cycles > 1.3 * streams.cycles
        )  # memory is no faster
