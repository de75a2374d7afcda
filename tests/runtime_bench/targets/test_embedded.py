"""Our files in TensorFlow Lite Micro, through Vela, and as C++."""

import json
import re
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ResizeBilinearOptionsT
from PIL import Image

from edgeproof.export.firmware import write_sources
from edgeproof.export.profiles import ALL_INT8, CPU, MCU, NPU
from edgeproof.export.writers.c_sources import resolver_method
from edgeproof.graph.arena import Arena
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import constant
from edgeproof.graph.memory import peak_bytes
from edgeproof.graph.runner import Runner
from edgeproof.quantize.kinds import FIXED, MOVES, RESCALES
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Case, micro, open_target
from edgeproof.runtime_bench.worker import Micro
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import part_scales
from edgeproof.spec.model import ModelSpec
from tests import blocks, yolo_endings
from tests.graphs import CLASSES, card_for, classifier, images_for, run_tflite
from tests.integer_files import compiler_of, int8_file, stemmed
from tests.runtime_bench import peers

XMOS = peers.CACHE / "edgeproof-micro/xmos_ai_tools"
HEADERS, LIBRARY = XMOS / "runtime/include", XMOS / "xinterpreters/libs/linux/xtflm_python.so"
GEMMLOWP = Path(sysconfig.get_path("purelib"), "tensorflow/include/external/gemmlowp")
HOSTILE = 'a"}; ??/ \\ é %n */'


def needs(is_there, what):
    skip = pytest.mark.skipif(not is_there, reason=f"needs {what}, which .ci/embedded installs")
    return lambda test: pytest.mark.peer(skip(test))


with_micro = needs(micro.is_installed(), "tflite-micro")
with_vela = needs(find_spec("ethosu"), "ethos-u-vela")
with_library = needs(LIBRARY.exists() and shutil.which("g++"), "TensorFlow Lite Micro's headers")


@pytest.fixture(scope="module")
def graph():
    return stemmed(side=48, body=lambda net, x: net.spatial(x, stride=2))


@pytest.fixture(scope="module")
def files(tmp_path_factory, graph):
    """By profile, and the file of a wider net."""
    root = tmp_path_factory.mktemp("embedded")
    made = {one.name: int8_file(root / one.name, graph, one) for one in (CPU, ALL_INT8, NPU)}
    wider = stemmed(32, side=48, body=lambda net, x: net.spatial(x, stride=2))
    floats = {
        name: compiler_of(graph, CPU).write(root, "tflite", name).path for name in ("float32", "float16")
    }
    return (
        made
        | floats
        | {"wider": int8_file(root / "wider", wider, NPU), "onnx": int8_file(root, graph, NPU, "onnx")}
    )


def measured(run_cli, tmp_path, *arguments):
    status, out, _ = run_cli("bench", *arguments, "--json", tmp_path / "results.json")
    assert status == 0
    return [one for run in Results.read(tmp_path / "results.json").runs for one in run.measurements], out


@with_micro
@pytest.mark.parametrize("block", blocks.INTEGER_BLOCKS, ids=lambda block: block.__name__)
def test_micro_gives_what_litert_does_in_the_arena_that_was_worked_out(tmp_path, block):
    graph = classifier([block], seed=1)
    path = int8_file(tmp_path, graph, MCU)
    stored, pixels = read_graph(path.read_bytes()), [(images_for(graph, 1) - 128).view(np.int8)]
    [given] = Micro(str(path), pixels, Arena(stored).size).run(pixels)
    np.testing.assert_allclose(given, Runner(stored).on_sample(pixels)[0].astype(int), atol=3)


@with_micro
def test_bench_on_micro_tells_the_arena_and_the_accuracy_and_no_time(run_cli, tmp_path, files, graph, cpu):
    images = images_for(graph, 6)
    for index, ((shares,),) in enumerate(outputs(cpu, [files["npu"]], zip(images))):
        (folder := tmp_path / "photos" / str(shares.argmax())).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(folder / f"{index}.png")
    [one], out = measured(run_cli, tmp_path, files["npu"], "--target", "micro", "--data", tmp_path / "photos")
    peak = peak_bytes(read_graph(files["npu"].read_bytes()))
    assert peak < one.footprint.arena_bytes < 1.5 * peak
    assert (one.latency, one.accuracy.top1.value) == (None, 100)
    assert "arena KiB" in out and "emulated" in out


@with_vela
@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85-512"])
def test_vela_takes_all_of_a_file_for_an_npu(run_cli, tmp_path, files, target):
    [one], out = measured(run_cli, tmp_path, files["npu"], "--target", target, "--profile")
    assert one.placement.ops == one.placement.delegated > 0
    assert 48 * 48 * 3 < one.footprint.least_sram_bytes <= one.footprint.sram_bytes < 24 * 1024
    assert one.footprint.flash_bytes > 12 * 12 * 16 * CLASSES / 2
    assert sum(op.cycles for op in one.profile.ops) == pytest.approx(one.cycles, rel=0.05)
    assert "estimated" in out and "Vela's estimates" in out and "simulated" not in out


@with_vela
def test_a_file_for_a_microcontroller_sends_ethos_users_to_npu(run_cli, tmp_path, graph):
    status, _, error = run_cli("bench", int8_file(tmp_path, graph, MCU), "--target", "ethos-u55")
    assert status == 0 and "--for npu" in " ".join(error.split())


def long_stride(net, x):
    return net.layer(x, size=5, stride=4)


def halved(net, x):
    size, options = (x.shape[1] // 2, x.shape[2] // 2), ResizeBilinearOptionsT(halfPixelCenters=True)
    return net.emit("RESIZE_BILINEAR", [x, constant(size, np.int32)], (1, *size, x.channels), options=options)


@with_vela
@pytest.mark.parametrize("body", [long_stride, halved])
def test_vela_takes_what_it_would_leave_to_the_cpu_as_written(tmp_path, cpu, body):
    graph = stemmed(body=body)
    model, images = Model.open(int8_file(tmp_path, graph, NPU)), images_for(graph, 4)
    assert not open_target("ethos-u55").survey(Case(model)).placement.outside
    given = np.array(list(outputs(cpu, [model], zip(images)))).reshape(4, -1)
    np.testing.assert_allclose(given, run_tflite(graph, images), atol=0.04)


@with_vela
def test_all_int8_has_no_memory_peak_and_names_its_ops_on_the_cpu(files):
    target = open_target("ethos-u55")
    ours, framed = (target.survey(Case(Model.open(files[name]))) for name in ("all-int8", "cpu"))
    assert [op.kind for op in ours.placement.outside] == ["DEQUANTIZE", "SOFTMAX"]
    assert ours.footprint.sram_bytes < framed.footprint.sram_bytes / 2


@with_micro
@with_vela
def test_compare_fails_on_memory_and_cycles(run_cli, tmp_path, files):
    report, targets = tmp_path / "comparison.json", ("--target", "ethos-u55", "--target", "micro")
    status, out, _ = run_cli("compare", files["npu"], files["wider"], *targets, "--json", report)
    on_npu, on_micro = (
        [(one["check"], one["message"]) for one in change["findings"] if one["fails"]]
        for change in json.loads(report.read_text())["changes"]
    )
    assert status == 1 and "Vela's estimates" in out
    assert {"latency", "memory"} <= {check for check, _ in on_npu}
    assert any(message.startswith("its SRAM grew") for _, message in on_npu)
    assert any(message.startswith("its arena grew") for _, message in on_micro)
    assert run_cli("compare", files["wider"], files["npu"], "--target", "micro")[0] == 0


@with_micro
@with_vela
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench {onnx} --target micro", "--for mcu"),
        ("bench {float16} --target micro", r"cannot run .*DEQUANTIZE.*--for mcu"),
        ("bench {onnx} --target ethos-u55", "--for npu"),
        ("bench {float32} --target ethos-u85", "--for npu"),
        ("bench {npu} --target ethos-u55-100", "ethos-u55-128"),
        ("bench {npu} --target ethos-u55 --threads 2", "no threads"),
        ("bench {npu} --target ethos-u55 --data {photos}", "add --target micro"),
        ("predict {npu} {photos} --target ethos-u55", "use --target micro"),
        ("predict {onnx} {photos} --target micro", "--for mcu"),
    ],
)
def test_what_a_target_cannot_take_is_refused_with_the_fix(run_cli, files, tiny_photos, line, message):
    status, _, error = run_cli(*line.format(photos=tiny_photos, **files).split())
    assert status == 2 and re.search(message, " ".join(error.split()))


def test_a_missing_extra_is_named(run_cli, files, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    status, _, error = run_cli("bench", files["npu"], "--target", "micro")
    assert status == 2 and ".[micro]" in error


def detector_file(folder, ending, profile=MCU):
    graph = yolo_endings.network(ending)
    card = yolo_endings.card_of(graph, yolo_endings.LAYOUTS[ending])
    return int8_file(folder, graph, profile, card=card), images_for(graph, 1)


@with_micro
@with_vela
@pytest.mark.parametrize("ending", [yolo_endings.yolov8, yolo_endings.yolov5_by_anchor])
def test_a_detector_runs_on_micro_and_vela_takes_all_of_it(tmp_path, cpu, ending):
    path, images = detector_file(tmp_path, ending)
    for_npu, _ = detector_file(tmp_path / "npu", ending, NPU)
    assert not open_target("ethos-u55").survey(Case(Model.open(for_npu))).placement.outside
    with open_target("micro") as target:
        given, expected = (np.array(list(outputs(one, [path], zip(images)))) for one in (target, cpu))
    [end] = Model.open(path).artifact.card.quantization.outputs
    assert np.abs((given - expected) / part_scales(end.parts, given.shape[3:])).max() < 4  # steps


def compiled_example(path):
    _, array, example = (source.name for source in write_sources(path))
    flags = "-std=c++17 -Wall -Wextra -Werror -Dtflite=tflite_micro"  # XMOS renamed the namespace
    command = ["g++", *flags.split(), "-isystem", HEADERS, "-isystem", GEMMLOWP, example, array]
    command += [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    subprocess.run(command, cwd=path.parent, check=True, timeout=300)
    return path.with_name("a.out")


@with_micro
@with_library
def test_the_example_gives_each_part_its_own_scale(tmp_path, cpu):
    path, images = detector_file(tmp_path, yolo_endings.yolov8)
    printed = subprocess.check_output(compiled_example(path), input=images.tobytes(), timeout=60).decode()
    [((table,),)] = outputs(cpu, [path], zip(images))
    largest = [float(value) for value in re.findall(r"output0\[\d+\] = (\S+)", printed)]
    assert largest == pytest.approx([table[:, :4].max(), table[:, 4:].max()], rel=0.02)


@with_micro
@with_library
def test_the_example_compiles_and_names_the_class(tmp_path, graph, cpu):
    card, labels = card_for(graph), Labels(names=tuple(f"{HOSTILE}{index}" for index in range(CLASSES)))
    spec = ModelSpec.classifier(card.spec.image.preprocess, None, labels)
    path = int8_file(tmp_path, graph, MCU, card=card.model_copy(update={"spec": spec}))
    program = compiled_example(path)
    numbers = re.findall(r"0x(\w\w),", (tmp_path / "net_model.cc").read_text())
    assert bytes.fromhex("".join(numbers)) == path.read_bytes()

    images = images_for(graph, 4)
    for image, ((shares,),) in zip(images, outputs(cpu, [path], zip(images)), strict=True):
        printed = subprocess.check_output(program, input=image.tobytes(), timeout=60).decode()
        best, share, label = re.search(r"probabilities\[(\d+)\] = (\S+) (.*)", printed).groups()
        assert (int(best), label) == (shares.argmax(), labels.names[shares.argmax()])
        assert float(share) == pytest.approx(shares.max(), abs=0.02)


@with_library
def test_the_resolver_has_a_method_for_each_op_that_a_file_may_hold():
    header = (HEADERS / "tensorflow/lite/micro/micro_mutable_op_resolver.h").read_text()
    layers = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
    for kind in MOVES | RESCALES | FIXED.keys() | layers | {"L2_NORMALIZATION", "QUANTIZE"}:
        assert f" {resolver_method(kind)}(" in header
