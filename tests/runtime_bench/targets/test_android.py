import hashlib
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeproof.data.photos import Photos
from edgeproof.export.compiler import Compiler
from edgeproof.export.profiles import CPU, GPU
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.scoring import score
from edgeproof.runtime_bench.targets import Case, Pace, TargetOptions, open_target
from edgeproof.runtime_bench.targets.android import phone as phone_module
from edgeproof.support.errors import EdgeproofError
from tests import blocks, graphs
from tests.runtime_bench import peers, tiny
from tests.runtime_bench.targets import fake_phone

pytestmark = pytest.mark.peer

AWKWARD_NAME = "my model's $(touch pwned) `x`;&*ü.tflite"
TIMED_ROUND = "--max_secs"


@pytest.fixture
def bench_phone(phone, run_cli, tiny_files, tmp_path):
    """Gives the exit status, stdout, stderr and the run, if one was written."""

    def bench(*arguments, files=(tiny_files["int8.tflite"],), program=phone.classic):
        path = tmp_path / "results.json"
        common = [
            "--target",
            "adb",
            "--benchmark-binary",
            program,
            "--seconds",
            0.05,
            "--rounds",
            1,
            "--json",
            path,
        ]
        status, out, err = run_cli("bench", *files, *common, *arguments)
        return status, out, err, Results.read(path).runs[0] if path.exists() else None

    return bench


@pytest.fixture
def case(tiny_files):
    return Case(Model.open(tiny_files["int8.tflite"]))


def open_phone(phone, **options):
    return open_target("adb", TargetOptions(**{"benchmark_binary": phone.classic} | options))


@pytest.mark.parametrize("generation", ["classic", "new"])
def test_measures_with_either_generation(phone, bench_phone, generation):
    program = getattr(phone, generation)
    status, out, err, run = bench_phone("--profile", "--rounds", 2, program=program)
    assert status == 0, err
    (found,) = run.measurements
    assert (run.machine.device, run.machine.cpu, run.machine.system) == ("Stand-in", "SM0", "Android 15")
    assert (run.before.celsius, run.before.thermal_status) == (30.3, 0)
    assert generation in found.runtime
    assert found.program_sha256 == hashlib.sha256(program.read_bytes()).hexdigest()
    assert 1 <= found.latency.p50 <= found.latency.p95
    assert found.latency.p90 is None
    assert (found.load_ms, found.peak_memory_mb) == (2.5, 10 * 2**20 / 1e6)
    assert "3/5 XNNPACK" in out
    assert [(op.kind, op.ms) for op in found.profile.ops][1] == ("SOFTMAX", 0.25)
    assert found.pinned_to == (fake_phone.BIG_CORE,)
    assert all(call.startswith(f"[{fake_phone.BIG_CORE}]") for call in phone.calls)
    assert not phone.leftovers()


def test_scores_from_the_phones_outputs_whatever_the_files_name(
    phone, bench_phone, tiny_files, tiny_photos, tmp_path
):
    awkward = shutil.copy(tiny_files["int8.tflite"], tmp_path / AWKWARD_NAME)
    status, _, err, run = bench_phone("--data", tiny_photos, "--images", 3, files=[awkward])
    assert status == 0, err
    assert run.measurements[0].accuracy.ranks == (1, 1, 1)
    assert sum("--output_filepath" in call for call in phone.calls) == 3
    assert not phone.leftovers()


def test_several_inputs_and_outputs_keep_their_order(phone, tmp_path):
    with open_phone(phone) as target:
        tiny.check_pair(target, tiny.write_pair(tmp_path / "pair.tflite"))


def test_arm_build_gives_the_probabilities_of_x86(phone, cpu, mobilenet_build, few_photos):
    phone.become_arm()
    model = Model.open(mobilenet_build / "mobilenet_v2.int8.tflite")
    images = list(zip(few_photos.pixels(model.spec.image.preprocess)))
    with open_phone(phone) as target:
        assert target.machine().emulation == "emulated"
        there = np.squeeze(list(outputs(target, [model], images)))
    np.testing.assert_allclose(there, np.squeeze(list(outputs(cpu, [model], images))), rtol=1e-5)
    assert (there.argmax(axis=1) == few_photos.classes(model.spec.labels)).sum() >= 2


def test_an_emulator_gets_no_latency(phone, bench_phone):
    phone.describe_as({"hardware": "ranchu"})
    status, out, _, run = bench_phone()
    assert (status, run.machine.emulation) == (0, "emulated")
    assert run.measurements[0].latency is run.measurements[0].load_ms is None
    assert "emulated" in out
    assert "p50" not in out


def test_onnx_runs_through_perf_test(phone, bench_phone, tiny_files, tiny_photos):
    files = [tiny_files["int8.onnx"]]
    status, _, err, _ = bench_phone(files=files)
    assert status == 2
    assert "--onnx-binary" in err
    status, _, err, run = bench_phone("--onnx-binary", phone.perf_test, "--data", tiny_photos, files=files)
    (found,) = run.measurements
    assert found.latency.p99 >= found.latency.p50 >= 1
    assert str(found.placement) == "1/1 integer kernels"
    assert (status, found.accuracy) == (2, None)
    assert "writes no outputs" in err


def test_onnx_profile_and_cut_off_results(phone, tiny_files):
    case = Case(Model.open(tiny_files["int8.onnx"]))
    with open_phone(phone, onnx_binary=phone.perf_test) as target:
        assert [op.macs for op in target.trace(case) if op.kind == "QLinearConv"] == [tiny.SIZE**2 * 9]
        phone.set("fault", "cut off")
        with pytest.raises(EdgeproofError, match="cut off"):
            target.survey(case)


def test_gpu_is_whole_or_marked_or_refused(phone, bench_phone, case):
    with open_phone(phone, accelerator="gpu") as target:
        assert str(target.survey(case).placement) == "5/5 GPU"
        phone.set("fault", "no gpu")
        with pytest.raises(EdgeproofError, match="would be the CPU's"):
            target.round([case], Pace(0), seed=0)
    phone.set("fault", "partial")
    status, out, _, _ = bench_phone("--accelerator", "gpu")
    assert status == 0
    assert "partly on CPU" in out
    assert "--for gpu" in out


def test_a_phone_without_opencl_takes_only_a_file_for_gpus(phone, bench_phone, tmp_path):
    phone.set("fault", "no opencl")
    graph, found = graphs.classifier([blocks.even_shuffle], seed=0), {}
    for profile in (CPU, GPU):
        (folder := tmp_path / profile.name).mkdir()
        draft = Compiler(graph, graphs.card_for(graph), None, PLAIN, profile).write(
            folder, "tflite", "float32"
        )
        found[profile] = bench_phone("--accelerator", "gpu", files=[draft.path])
    (status, _, err, _), (status_for_gpus, _, _, run) = found.values()
    assert (status, status_for_gpus) == (2, 0)
    assert "No shader implementation for transpose" in err
    assert "--for gpu" in err
    assert "OpenGL" in run.measurements[0].runtime


def test_nnapi_computes_in_half_only_where_the_file_allows_it(phone, bench_phone, tiny_files):
    for name, is_allowed in (("float32", False), ("int8", True)):
        files = tiny_files[f"{name}.tflite"], tiny_files[f"{name}.onnx"]
        phone.set("calls", "")
        status, out, err, _ = bench_phone(
            "--accelerator", "nnapi", "--onnx-binary", phone.perf_test, files=files
        )
        assert (status, "5/5 NNAPI" in out) == (0, True), err
        assert {"nnapi_allow_fp16=true" in call or "USE_FP16" in call for call in phone.calls} == {is_allowed}


@pytest.mark.parametrize("name", ["int8.tflite", "int8.onnx"])
def test_an_npu_that_lacks_an_op_names_the_build_that_it_needs(phone, tiny_files, name):
    phone.set("fault", "partial")
    programs = {"benchmark_binary": phone.new, "onnx_binary": phone.perf_test}
    with (
        open_phone(phone, accelerator="npu", **programs) as target,
        pytest.raises(EdgeproofError, match="--for npu"),
    ):
        target.survey(Case(Model.open(tiny_files[name])))


@pytest.mark.skipif(not fake_phone.BIG_CORE, reason="needs two cores")
def test_a_parked_core_gets_company(phone, bench_phone):
    phone.set("parked", str(1 << fake_phone.BIG_CORE))
    status, _, err, run = bench_phone()
    assert status == 0, err
    assert err.count("parked") == 1
    assert run.measurements[0].pinned_to == tuple(range(fake_phone.BIG_CORE + 1))


def test_npu_takes_the_new_program_and_its_libraries(phone, case, tmp_path):
    (tmp_path / "libLiteRtDispatch.so").write_bytes(b"vendor")
    with open_phone(phone, accelerator="npu") as target, pytest.raises(EdgeproofError, match="has no npu"):
        target.survey(case)
    with open_phone(phone, accelerator="npu", benchmark_binary=phone.new, libraries=tmp_path) as target:
        assert str(target.survey(case).placement) == "5/5 NPU"
        assert phone.shell("cat /data/local/tmp/*/libLiteRtDispatch.so") == "vendor"
    assert "--use_cpu=false --require_full_delegation=true" in phone.calls[-1]


def test_waits_for_a_hot_phone_but_not_for_ever(phone, case, monkeypatch):
    monkeypatch.setattr(phone_module, "COOLING_POLL_SECONDS", 0)
    with open_phone(phone) as target:
        phone.set("heat", "3\n2\n1\n0\n")
        target.round([case], Pace(0), seed=0)
        assert (phone.folder / "heat").read_text() == "0\n"
        phone.set("heat", "3\n")
        monkeypatch.setattr(phone_module, "COOLING_LIMIT_SECONDS", 0.2)
        with pytest.raises(EdgeproofError, match="still hot"):
            target.round([case], Pace(0), seed=0)
    assert len(phone.calls) == 1


def test_no_device(phone, bench_phone):
    phone.adb("disconnect")
    status, out, err, run = bench_phone()
    assert (status, out, run) == (2, "", None)
    assert "sees no device" in err


def test_two_devices(phone, bench_phone, run_cli, tiny_files):
    phone.plug(fake_phone.SECOND_SERIAL)
    status, _, err, _ = bench_phone()
    assert status == 2
    assert f"--target adb:{fake_phone.SECOND_SERIAL}" in err
    assert "no device other" in run_cli("push", tiny_files["int8.tflite"], "--serial", "other")[2]
    assert run_cli("push", tiny_files["int8.tflite"], "--serial", fake_phone.SECOND_SERIAL)[0] == 0


def test_unauthorized_device(phone, run_cli, tiny_files):
    phone.plug(fake_phone.LOCKED_SERIAL, "unauthorized")
    status, _, err = run_cli(
        "bench", tiny_files["int8.tflite"], "--target", f"adb:{fake_phone.LOCKED_SERIAL}"
    )
    assert status == 2
    assert "unauthorized. Unlock it" in err
    lines = {line.split()[0]: line for line in run_cli("devices")[1].splitlines()}
    assert "Stand-in" in lines[f"adb:{fake_phone.SERIAL}"]
    assert "not ready" in lines[f"adb:{fake_phone.LOCKED_SERIAL}"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash", "crashed with status 139"),
        ("cut off", "cut off"),
        ("old program", "ignores --num_threads=1"),
        ("hang", "ran past 4 s"),
    ],
)
def test_a_faulty_benchmark_gives_no_number(phone, bench_phone, fault, message):
    phone.set("fault", fault)
    status, out, err, run = bench_phone("--timeout", 4)
    assert (status, out, run) == (2, "", None)
    assert message in err
    assert not phone.leftovers()


def test_a_cut_off_output_gives_no_accuracy(phone, case, tiny_photos):
    phone.set("fault", "cut off")
    with open_phone(phone) as target, pytest.raises(EdgeproofError, match="cut off"):
        score(target, case.model, Photos.open(tiny_photos).sample(1, seed=0))


def test_unplugging_keeps_what_was_finished(phone, bench_phone, tiny_photos):
    phone.set("fault", "hang at --output_filepath")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (peers.eventually(lambda: phone.is_hanging), phone.adb("disconnect")))
        status, _, err, run = bench_phone("--data", tiny_photos)
    assert status == 2
    assert "went away" in err
    assert run.measurements[0].latency
    assert run.measurements[0].accuracy is None
    phone.plug(fake_phone.SERIAL)
    peers.eventually(lambda: not phone.leftovers())


def test_a_dead_adbd_gives_no_latency_and_the_phone_still_ends_the_benchmark(phone, bench_phone):
    phone.set("fault", f"kill adbd at {TIMED_ROUND}")
    status, out, err, run = bench_phone("--timeout", 4)
    assert (status, run.measurements[0].latency) == (2, None)
    assert "went away" in err
    assert "p50" not in out
    phone.adb("disconnect")
    phone.plug(fake_phone.SERIAL)
    peers.eventually(lambda: not any(name.startswith("/proc") for name in phone.leftovers()))


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_ending_the_command_ends_the_benchmark(phone, tiny_files, signal_name):
    phone.set("fault", "hang")
    arguments = ["bench", tiny_files["int8.tflite"], "--target", "adb", "--benchmark-binary", phone.classic]
    command = [sys.executable, "-m", "edgeproof", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        peers.eventually(lambda: phone.is_hanging)
        os.killpg(process.pid, getattr(signal, signal_name))
        assert b"Traceback" not in process.communicate()[1]
    peers.eventually(lambda: not phone.leftovers())


def test_a_later_run_removes_only_abandoned_folders(phone, case):
    phone.shell(
        "cd /data/local/tmp; mkdir edgeproof-run-old edgeproof-run-busy mine; touch -d 2020-01-01 *old mine"
    )
    with open_phone(phone) as target:
        target.survey(case)
    assert phone.leftovers() == ["edgeproof-run-busy", "mine"]


def test_push_checks_the_copy_and_says_where_it_is(phone, run_cli, tiny_files, tmp_path):
    awkward = shutil.copy(tiny_files["int8.tflite"], tmp_path / AWKWARD_NAME)
    status, out, _ = run_cli("push", awkward)
    digest = hashlib.sha256(awkward.read_bytes()).hexdigest()
    assert status == 0
    assert f"/data/local/tmp/edgeproof/{AWKWARD_NAME}" in out
    assert digest in out
    assert phone.shell("cat /data/local/tmp/edgeproof/*.tflite | sha256sum").startswith(digest)
    assert phone.shell("cat /data/local/tmp/edgeproof/*.labels.txt") == "red\ngreen\nblue\n"
    assert phone.leftovers() == ["edgeproof"]


def test_push_needs_no_labels_and_leaves_no_earlier_ones(phone, run_cli, tiny_files, tmp_path):
    run_cli("push", tiny_files["int8.tflite"])
    status, out, _ = run_cli("push", tiny.write_pair(tmp_path / "tiny.int8.tflite"))
    assert (status, "labels" in out) == (0, False)
    assert phone.shell("ls /data/local/tmp/edgeproof").split() == ["tiny.int8.tflite"]


def test_push_refuses_a_copy_that_differs(phone, run_cli, tiny_files):
    liar = peers.write_script(phone.folder / "bin/sha256sum", "echo 0000")
    try:
        status, _, err = run_cli("push", tiny_files["int8.tflite"])
    finally:
        liar.unlink()
    assert status == 2
    assert "another SHA-256" in err
    assert phone.shell("find /data/local/tmp -type f") == ""


def test_a_full_phone_keeps_its_earlier_copy(phone, bench_phone, run_cli, tiny_files):
    path = tiny_files["int8.tflite"]
    run_cli("push", path)
    phone.shell("cat /dev/zero >/data/local/tmp/filler")
    for status, _, err, *_ in (run_cli("push", path), bench_phone()):
        assert status == 2
        assert "the device is full" in err
    assert phone.shell(f"wc -c </data/local/tmp/edgeproof/{path.name}").strip() == str(path.stat().st_size)
    assert phone.leftovers() == ["edgeproof", "filler"]
