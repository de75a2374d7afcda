import numpy as np
import pytest

from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.runtime_bench.advice import remarks_on
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.profiling import profiler
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.targets import Pace
from tests import blocks
from tests.graphs import classifier
from tests.runtime_bench import made_up, tiny

CONVOLUTION_MACS = tiny.SIZE**2 * 9


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(profiler, "_PACE", Pace(0, max_burst=1))


@pytest.fixture
def profile(run_cli, tmp_path):
    def run(path):
        arguments = ("--profile", "--seconds", 0, "--rounds", 1, "--json", tmp_path / "r.json")
        status, out, err = run_cli("bench", path, *arguments)
        assert status == 0, err
        return Results.read(tmp_path / "r.json").runs[0].measurements[0].profile, out

    return run


def test_litert_shows_what_ran_outside_the_delegate_and_in_float(profile, tmp_path):
    graph = tiny.int8_graph(np.int8, lone_relu=True, float_head=True)
    found, out = profile(tiny.write_tflite(tmp_path / "m.tflite", graph))
    assert [(op.kind, op.macs, op.remark) for op in found.ops] == [
        ("CONV_2D", CONVOLUTION_MACS, ""),
        ("RELU", 0, "outside the delegate"),
        ("CONV_2D", CONVOLUTION_MACS, ""),
        ("MEAN", 0, ""),
        ("DEQUANTIZE", 0, ""),
        ("FULLY_CONNECTED", 9, "in float"),
        ("SOFTMAX", 0, "outside the delegate"),  # XNNPACK takes only a beta of 1
    ]
    assert all(op.ms > 0 for op in found.ops)
    assert set(found.peak_gmacs) == {"float", "int8"}
    assert "of the measured peak" in out


def test_onnx_runtime_shows_its_kernels(profile, tmp_path):
    found, _ = profile(tiny.write_onnx(tmp_path / "m.onnx", kind="half int8"))
    integer, floating = (op for op in found.ops if op.macs)
    assert (integer.kind, integer.macs, integer.in_float) == ("QLinearConv", CONVOLUTION_MACS, False)
    assert (floating.arithmetic, floating.in_float) == ("float", True)


@pytest.mark.parametrize("name", ["float32.tflite", "int8.tflite", "int8.onnx"])
def test_all_of_mobilenets_macs_are_found(cpu, mobilenet_build, name):
    found = profiler.profile_of(cpu, mobilenet_build / f"mobilenet_v2.{name}", peaks=False)
    assert 300e6 < sum(op.macs for op in found.ops) < 330e6  # the paper has 300; a rewrite may add a few


def test_a_pad_is_timed_with_the_convolution_that_absorbs_it(cpu, tmp_path):
    graph = classifier([blocks.padded_layer], seed=0)
    (path := tmp_path / "m.tflite").write_bytes(write_graph(graph))
    pieces = list(profiler._pieces(cpu, Model.open(path), tmp_path))
    stored = [[op.kind for op in read_graph(piece.path.read_bytes()).ops] for piece in pieces]
    assert ["PAD", "CONV_2D"] in stored and "PAD" not in [piece.op.kind for piece in pieces]


def test_placement_counts_partitions_and_kernels(cpu, tiny_files, tmp_path):
    split = tiny.write_tflite(tmp_path / "split.tflite", tiny.int8_graph(np.int8, lone_relu=True))
    half = tiny.write_onnx(tmp_path / "half.onnx", kind="half int8")
    found = placements(cpu, [tiny_files["float32.tflite"], split, half, tiny_files["float32.onnx"]])
    assert [*map(str, found)] == [
        "4/4 XNNPACK",
        "4/6 XNNPACK in 2 parts",
        "1/2 integer kernels",
        "float kernels",
    ]


def test_share_of_peak_is_the_ideal_time_over_the_real_one():
    found = made_up.profile(("CONV_2D", 2, 10**7, {"arithmetic": "int8"}), ("ADD", 2, 0), peaks={"int8": 10})
    assert (found.ops[0].gmacs, found.share_of_peak_in(found.ops[0]), found.share_of_peak) == (5, 0.5, 0.25)


@pytest.mark.parametrize(
    ("stray", "int8_peak", "reason"),
    [
        ({"outside": True}, 40, "50% of its time goes to 1 HARD_SWISH outside the delegate"),
        ({}, 11, "int8 kernels no advantage"),
        ({}, 40, "its 1 HARD_SWISH take 6.00 ms, against 1.00 in float"),
    ],
)
def test_a_slow_int8_file_comes_with_its_reason(stray, int8_peak, reason):
    floating = made_up.profile(("CONV_2D", 9, 100), ("HARD_SWISH", 1, 0), peaks={"float": 10})
    integer = made_up.profile(("CONV_2D", 6, 100), ("HARD_SWISH", 6, 0, stray), peaks={"int8": int8_peak})
    run = made_up.run(
        made_up.measurement("m.float32.tflite", 10, profile=floating),
        made_up.measurement("m.int8.tflite", 12, profile=integer),
    )
    (remark,) = remarks_on(run)
    assert remark.startswith("m.int8.tflite is slower than float32 here, because")
    assert reason in remark
