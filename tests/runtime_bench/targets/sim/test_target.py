import json
import subprocess

import pytest

from edgeproof.runtime_bench.compare.comparison import Comparison
from edgeproof.runtime_bench.machine import linux_machine
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.profiling.probes import Probe
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.targets import Case, TargetOptions, open_target
from edgeproof.runtime_bench.targets.base import TargetLostError
from edgeproof.runtime_bench.targets.sim.cores import CORES
from edgeproof.runtime_bench.targets.sim.target import SimTarget
from edgeproof.runtime_bench.targets.sim.toolchain import Toolchain
from edgeproof.support.errors import EdgeproofError
from tests.runtime_bench import peers, tiny

A76 = "sim:cortex-a76"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "--target", "sim:cortex-a9"], "sim:cortex-a53, sim:cortex-a55, sim:cortex-a72"),
        (["bench", "--target", "sim"], "names no core"),
        (["bench", "--target", "sim:pi2"], "sim:raspberry-pi-3, sim:raspberry-pi-4"),
        (["bench", "--target", "rpi4"], "Use sim:raspberry-pi-4"),
        (["bench", "--target", "sim:rk3588", "--threads", 4], "cannot run 4 threads"),
        (["bench", "--target", A76, "--threads", 4], "cannot run 4 threads"),
        (["compare", "absent", "--target", A76, "--threads", 4], "cannot run 4 threads"),
        (["bench", "--target", A76, "--ghz", "nan"], "--ghz"),
        (["bench", "--ghz", 2], "Add --target sim:CORE"),
    ],
)
def test_bad_input_is_refused_before_any_download(
    run_cli, tiny_files, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    status, out, err = run_cli(*arguments, tiny_files["int8.tflite"])
    assert (status, out) == (2, "") and message in err
    assert not (tmp_path / "edgeproof/sim").exists()


@pytest.mark.peer
def test_bench_gives_marked_counts_profiles_and_accuracy(
    simulator, run_cli, tiny_files, tiny_photos, tmp_path
):
    files = Probe("int8", 28, 64, 3).write(tmp_path, "onnx"), tiny_files["int8.tflite"]
    options = "--target", A76, "--ghz", 2, "--json", tmp_path / "r.json"
    status, out, err = run_cli("bench", *files, *options, "--profile")
    assert status == 0, err
    assert "simulated cycles" in out and "32 MACs a cycle in int8" in out and "p50" not in out
    (run,) = Results.read(tmp_path / "r.json").runs
    assert (run.machine.emulation, run.machine.ghz) == ("simulated", 2)
    for one in run.measurements:
        assert one.latency.typical == pytest.approx(one.cycles / 2e6)
        assert (one.exact, len(one.rounds), one.load_ms) == (True, 1, None)
        assert sum(kind.cycles for kind in one.profile.by_kind()) == sum(op.cycles for op in one.profile.ops)
    traced, pieced = run.measurements
    assert [op.kind for op in pieced.placement.outside] == ["QUANTIZE", "SOFTMAX"]
    assert sum(op.cycles for op in traced.profile.ops) == pytest.approx(traced.cycles, rel=0.01)
    shares = [traced.profile.share_of_peak_in(op) for op in traced.profile.ops if op.macs]
    assert len(shares) == 4 and all(0.6 < share < 1 for share in shares)

    assert run_cli("bench", files[1], *options, "--data", tiny_photos)[0] == 0
    assert Results.read(tmp_path / "r.json").runs[0].measurements[0].accuracy.top1.value == 100
    assert "MLPerf's rule is for devices" in run_cli("bench", files[1], *options, "--mlperf")[2]


@pytest.mark.peer
@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_each_core_picks_its_own_kernels_and_nears_its_peak(simulator, tmp_path, core):
    with open_target(f"sim:{core.name}") as target:
        for arithmetic, peak in (("float", core.float_peak), ("int8", core.int8_peak)):
            probe = Probe(arithmetic, 16, 128, 3)
            cycles = target.survey(Case(Model.open(probe.write(tmp_path, "tflite")))).cycles
            assert 0.3 < probe.macs / (cycles / core.slowdown) / peak <= 1
    command = [*peers.SIMULATOR.python(core), "-Sc", "print(open('/proc/cpuinfo').read())"]
    files = {"/proc/cpuinfo": subprocess.check_output(command, env={}, text=True)}
    assert linux_machine("Linux", "aarch64", files, None).features == core.features


@pytest.mark.peer
def test_hollow_runtimes_run_the_instructions_of_the_real_ones(simulator, tmp_path, monkeypatch):
    kinds = [(arithmetic, format_) for arithmetic in ("float", "int8") for format_ in ("tflite", "onnx")]
    models = [Model.open(Probe(kind, 14, 64, 3).write(tmp_path, format_)) for kind, format_ in kinds]

    def counts():
        with open_target("sim:cortex-a53") as target:
            return [target.survey(Case(model)).instructions for model in models]

    hollow = counts()
    for kept in tmp_path.glob("edgeproof/sim/counts/*/*.json"):
        kept.write_text("{")  # a damaged count is taken again
    monkeypatch.setattr(Toolchain, "hollow_runtimes", Toolchain.runtimes)
    assert counts() == pytest.approx(hollow, rel=0.0005)
    assert kept.read_text() != "{"


@pytest.mark.peer
def test_compare_names_the_ops_both_ways_and_then_needs_only_the_cache(
    simulator, run_cli, tmp_path, monkeypatch
):
    old, new = (tiny.write_tflite(tmp_path / f"{n}.tflite", tiny.float_graph(detour=n)) for n in (0, 8))
    options = "--target", A76, "--max-growth", 1000, "--json", tmp_path / "c.json"
    status, out, _ = run_cli("compare", old, new, *options, "--no-gate-timed")
    assert status == 1 and "the threshold is 1%" in out and "simulated" in out
    (change,) = Comparison.read(tmp_path / "c.json").changes
    assert change.ratio.low == change.ratio.high == change.new.cycles / change.old.cycles
    assert [(one.change, one.name.split("/")[0]) for one in change.reasons] == [("added", "detour")] * 3

    monkeypatch.setattr(SimTarget, "_start", None)
    status, out, _ = run_cli("compare", new, old, *options)
    assert status == 0 and out.count("removed: CONV_2D detour") == 3
    assert (
        run_cli("compare", old, old, *options, "--target", "cpu", "--seconds", 0, "--no-gate-timed")[0] == 0
    )
    counted, timed = Comparison.read(tmp_path / "c.json").changes
    assert (counted.verdict, counted.latest.cost.unit, timed.latest.cost.unit) == ("same", "cycles", "ms")


@pytest.mark.peer
def test_a_crash_or_a_hang_gives_no_figure_and_spares_the_next_file(
    simulator, sabotage, tiny_files, tmp_path, monkeypatch
):
    monkeypatch.setattr(Toolchain, "hollow_runtimes", tmp_path)  # where `sabotage` plants its module
    monkeypatch.chdir(tmp_path)  # for any core dump
    doomed, sound = (Case(Model.open(tiny_files[name])) for name in ("int8.tflite", "float32.tflite"))
    sabotage("os.kill(os.getpid(), signal.SIGSEGV)", victim=b"dequantize")
    with open_target(A76) as target:
        with pytest.raises(
            EdgeproofError, match=r"tiny\.int8\.tflite failed on sim:cortex-a76: its process died"
        ):
            target.survey(doomed)
        assert target.survey(sound).cycles
    sabotage("time.sleep(600)", victim=b"dequantize")
    with (
        open_target(A76, TargetOptions(timeout=3)) as target,
        pytest.raises(TargetLostError, match="--timeout"),
    ):
        target.survey(doomed)
    assert len(list(tmp_path.glob("edgeproof/sim/counts/*/*.json"))) == 1


@pytest.mark.peer
def test_predict_marks_its_answers(simulator, run_cli, tiny_files, tiny_photos):
    status, out, _ = run_cli(
        "predict", tiny_files["float32.tflite"], tiny_photos / "red", "--target", A76, "--json"
    )
    answers = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and {(one["classes"][0]["label"], one["simulated"]) for one in answers} == {
        ("red", True)
    }
