"""Many builds: here, and on a Ray cluster."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgeproof.export.pipeline import Options, build, earlier_build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.study import cluster
from edgeproof.study.jobs import BuildJob
from tests import detectors
from tests.colours import colour_model
from tests.runtime_bench import peers

TFLITE = "--format tflite --weights random"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_killed_run_resumes_and_one_bad_model_stops_no_other(tmp_path, command):
    line = f"build tdnn lenet5_modern no_such_net {TFLITE} --jobs 1 --out {tmp_path}"
    with subprocess.Popen([sys.executable, "-m", "edgeproof", *line.split()], process_group=0) as process:
        peers.eventually(lambda: any(tmp_path.glob("lenet5_modern/.edgeproof-staging")), seconds=180)
        os.killpg(process.pid, signal.SIGKILL)
    status, printed, errors = command(line)
    assert (status, printed.count("Wrote")) == (2, 2)
    assert "tdnn is up to date.\nlenet5_modern is built." in errors
    assert "error: no_such_net: There is no model" in errors


def test_a_build_is_kept_only_while_its_inputs_and_files_are_the_same(
    tmp_path, colour_photos, no_child, monkeypatch
):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    source = resolve(ModelRequest("tdnn", "random"))
    options = Options(formats=("tflite",), data=photos, out=tmp_path / "out")
    built = build(source, options)
    assert earlier_build(source, options) == built
    assert not earlier_build(resolve(ModelRequest("tdnn", "random", seed=1)), options)
    assert not earlier_build(source, replace(options, max_drop=2))
    with monkeypatch.context() as patch:
        patch.setattr("edgeproof.export.cache_key.code_sha256", lambda: "newer")
        assert not earlier_build(source, options)
    (photos / "red/0.png").rename(photos / "blue/red.png")
    assert not earlier_build(source, options)
    (photos / "blue/red.png").rename(photos / "red/0.png")
    built.paths[0].write_bytes(b"damaged")
    assert not earlier_build(source, options)


@pytest.mark.peer
def test_a_cluster_that_loses_a_worker_gives_the_files_of_a_local_run(tmp_path, colour_photos, no_child):
    peers.require(namespaces=True)
    shutil.copytree(colour_photos, tmp_path / "inputs/photos")
    for name, activation in (("a", "relu"), ("b", "relu6")):
        colour_model(activation, order=(2, 1, 0)).save(tmp_path / f"inputs/{name}.keras")
        options = Options(int8=True, data=tmp_path / "inputs/photos", out=tmp_path / "local" / name)
        build(ModelRequest(str(tmp_path / f"inputs/{name}.keras"), pixels="0..1"), options)
    line = "build {0}/a.keras {0}/b.keras --int8 --pixels 0..1 --data {0}/photos --out {1}"

    private = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    scenario = [sys.executable, Path(__file__).with_name("ray_scenario.py"), tmp_path]
    arguments = line.format(tmp_path / "hidden", tmp_path / "remote").split()
    environment = os.environ | {
        "PATH": f"{os.environ['PATH']}:{peers.NATIVE}/bin",
        "LD_LIBRARY_PATH": peers.LIBRARIES,
    }
    printed = subprocess.check_output(
        [*private, *scenario, *arguments], env=environment, text=True, timeout=600
    )
    assert "Killed a worker on a cluster of 2 nodes" in printed
    assert contents(tmp_path / "remote") == contents(tmp_path / "local") != {}


def test_a_node_needs_none_of_a_detectors_own_files(tmp_path, monkeypatch, no_child):
    def on_node(*arguments):
        (tmp_path / "inputs").rename(tmp_path / "hidden")
        return cluster._work(*arguments)

    task = SimpleNamespace(remote=on_node)
    ray = SimpleNamespace(put=lambda one: one, get=lambda one: one, remote=lambda **_: lambda _: task)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.chdir(tmp_path)
    data = detectors.write_photos(Path("inputs/squares"), train=4, val=8)
    model = detectors.write_detector(Path("inputs/raw.onnx"), "raw")
    decode = detectors.write_decoder(Path("inputs/cells.py"))
    source = resolve(ModelRequest(str(model), decode=str(decode), pixels="0..1", resize="pad"))
    built = cluster._builder(ray)(BuildJob(source, Options(data=data, formats=("onnx",), out=Path("out"))))
    assert built.manifest.spec.detector.labels.names == detectors.NAMES
