import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Case, TargetOptions, open_target
from edgeproof.support.errors import EdgeproofError
from tests.runtime_bench import peers, tiny

pytestmark = pytest.mark.peer

QUICKLY = ("--seconds", 0.05, "--rounds", 1)


def worker_pid(tmp_path):
    peers.eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    return int((tmp_path / "pid").read_text())


def test_a_board_stands_beside_the_cpu(board, run_cli, tiny_files, tiny_photos, tmp_path):
    awkward = shutil.copy(tiny_files["int8.onnx"], tmp_path / "a b';$(touch pwned).onnx")
    targets = ("--target", "cpu", "--target", "ssh:board")
    status, out, err = run_cli(
        "bench", awkward, *targets, *QUICKLY, "--data", tiny_photos, "--json", tmp_path / "r.json"
    )
    assert status == 0, err
    here, there = (run.measurements[0] for run in Results.read(tmp_path / "r.json").runs)
    assert there.latency.p50 > 0
    assert (there.accuracy, there.placement) == (here.accuracy, here.placement)
    assert [line.split()[3] for line in out.splitlines() if line.startswith("a b")][:2] == [
        "cpu",
        "ssh:board",
    ]
    assert not board.leftovers
    assert not (board.folder / "pwned").exists()


def test_several_inputs_and_outputs_keep_their_order(board, tmp_path):
    with open_target("ssh:board", TargetOptions(python="arm-python")) as target:
        tiny.check_pair(target, *(tiny.write_pair(tmp_path / name) for name in ("pair.tflite", "pair.onnx")))


def test_arm_builds_give_the_probabilities_of_x86(board, cpu, mobilenet_build, few_photos):
    models = [Model.open(mobilenet_build / f"mobilenet_v2.int8.{suffix}") for suffix in ("tflite", "onnx")]
    images = list(zip(few_photos.pixels(models[0].spec.image.preprocess)))
    with open_target("ssh:board", TargetOptions(python="arm-python")) as target:
        assert target.machine().arch == "aarch64"
        there = np.squeeze(list(outputs(target, models, images)))
    here = np.squeeze(list(outputs(cpu, models, images)))
    np.testing.assert_allclose(there, here, rtol=1e-5)  # one integer step in a logit would make 10%
    truth = np.array(few_photos.classes(models[0].spec.labels))[:, None]
    assert ((there.argmax(axis=2) == truth).sum(axis=0) >= 2).all()


def test_an_emulated_board_gets_no_latency(board, run_cli, tiny_files, tmp_path):
    arguments = ("--target", "ssh:board", "--python", "arm-python", "--json", tmp_path / "r.json")
    status, out, err = run_cli("bench", tiny_files["int8.tflite"], *arguments)
    assert status == 0, err
    (run,) = Results.read(tmp_path / "r.json").runs
    assert (run.machine.emulation, run.measurements[0].latency) == ("emulated", None)
    assert "asimddp" in run.machine.features
    assert "p50" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "ssh:stranger"], "Host key verification failed. Make `ssh stranger true` work"),
        (["--target", "ssh:board", "--python", "no such python"], "sudo apt install python3"),
        (["--target", "ssh:full-board"], "No space left on device"),
    ],
)
def test_a_board_that_cannot_be_used(board, run_cli, shared_data, arguments, message):
    status, out, err = run_cli("bench", shared_data / "models/mobilenet_v1_0.25_224_float.tflite", *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_missing_runtime_comes_with_its_install_command(board, run_cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    peers.write_script(board.folder / "bin/python3", f'PYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    peers.write_script(board.folder / "host/adb", "true")
    (line,) = (line for line in run_cli("devices", "board")[1].splitlines() if line.startswith("ssh:board"))
    assert line.split()[1] == "ready"
    assert "python3 -m pip install onnxruntime" in line


@pytest.fixture
def old_runtime():
    """A folder with tflite-runtime 2.14 and its numpy."""
    if not (folder := peers.CACHE / "edgeproof-tflite-runtime").is_dir():
        pytest.skip("needs the tflite-runtime that .ci/run installs")
    return folder


def bench_with(python, board, run_cli, *files):
    """The status and the text, on a board whose `python3` is that command."""
    peers.write_script(board.folder / "bin/python3", f'exec env {python} "$@"')
    status, out, err = run_cli("bench", *files, "--target", "ssh:board", *QUICKLY)
    return status, " ".join((out + err).split())


def test_an_old_runtime_gets_a_remark_only_where_it_holds_int8_back(board, old_runtime, run_cli, tiny_files):
    old = f"PYTHONPATH={old_runtime} {sys.executable} -S"
    _, text = bench_with(old, board, run_cli, tiny_files["int8.tflite"], tiny_files["float32.tflite"])
    assert text.count("tflite-runtime 2.14.0 is an old runtime, which leaves int8 layers undelegated") == 1
    assert "Run there: python3 -m pip install ai-edge-litert" in text
    assert "--profile" not in text

    status, text = bench_with(old, board, run_cli, tiny_files["float32.tflite"])
    assert (status, "tflite-runtime 2.14.0" in text, "pip install" in text) == (0, True, False)

    both = f"PYTHONPATH={old_runtime} {sys.executable}"
    status, text = bench_with(both, board, run_cli, tiny_files["int8.tflite"])
    assert (status, "LiteRT 2." in text, "pip install" in text) == (0, True, False)


@pytest.mark.parametrize("fault", ["numpy 2", "computes wrong"])
def test_an_old_runtime_that_cannot_serve_counts_as_none(
    board, old_runtime, run_cli, tiny_files, tmp_path, fault
):
    site = tmp_path / "site"
    shutil.copytree(old_runtime / "tflite_runtime", site / "tflite_runtime")
    if fault == "numpy 2":
        (site / "numpy").symlink_to(np.__path__[0])
    else:
        (site / "tflite_runtime/__init__.py").write_text("__version__ = '2.9.1'")
    python = f"PYTHONPATH={site}:{old_runtime} {sys.executable} -S"
    status, text = bench_with(python, board, run_cli, tiny_files["int8.tflite"])
    assert status == 2
    assert "ai-edge-litert is missing. Run there: python3 -m pip install ai-edge-litert" in text


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        ("sys.maxsize = 2**31 - 1", "install a 64-bit system"),
        (
            "sys.prefix = sys.base_prefix; sysconfig.get_path = lambda _: os.path.dirname(__file__)",
            "Add --python edgeproof-venv/bin/python, once you have run there: python3 -m venv",
        ),
    ],
)
def test_no_command_is_given_that_pip_would_refuse(board, run_cli, tiny_files, tmp_path, system, advice):
    (tmp_path / "EXTERNALLY-MANAGED").touch()
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys, sysconfig, numpy; sys.modules['ai_edge_litert'] = None; {system}"
    )
    _, text = bench_with(f"PYTHONPATH={tmp_path} {sys.executable}", board, run_cli, tiny_files["int8.tflite"])
    assert advice in text
    assert "python3 -m pip" not in text


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "died with status 137"),
        ("time.sleep(600)", "no answer in 4 s"),
    ],
)
def test_a_worker_that_dies_or_hangs_leaves_nothing(
    board, sabotage, tiny_files, tmp_path, statement, message
):
    options = TargetOptions(timeout=4, python=str(sabotage(statement)))
    with open_target("ssh:board", options) as target, pytest.raises(EdgeproofError, match=message):
        target.survey(Case(Model.open(tiny_files["int8.tflite"])))
    peers.eventually(lambda: peers.is_gone(worker_pid(tmp_path)) and not board.leftovers)


def test_a_dropped_connection(board, sabotage, run_cli, tiny_files, tmp_path):
    def drop():
        worker_pid(tmp_path)
        for pid in (board.folder / "sshd.pids").read_text().split():
            os.kill(int(pid), signal.SIGKILL)

    with ThreadPoolExecutor() as pool:
        pool.submit(drop)
        arguments = ("--target", "ssh:board", "--python", sabotage("time.sleep(2)"))
        status, out, err = run_cli("bench", tiny_files["int8.tflite"], *arguments)
    assert (status, out) == (2, "")
    assert "ssh board true" in err
    peers.eventually(lambda: peers.is_gone(worker_pid(tmp_path)) and not board.leftovers)


def test_a_killed_host_leaves_nothing(board, sabotage, tiny_files, tmp_path):
    arguments = [
        "bench",
        tiny_files["int8.tflite"],
        "--target",
        "ssh:board",
        "--python",
        sabotage("time.sleep(1)"),
    ]
    with subprocess.Popen([sys.executable, "-m", "edgeproof", *arguments]) as process:
        pid = worker_pid(tmp_path)
        assert board.leftovers
        process.kill()
    peers.eventually(lambda: peers.is_gone(pid) and not board.leftovers)
