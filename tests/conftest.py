import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import Phase, settings
from threadpoolctl import threadpool_limits

from benchmarks.in_process import in_this_process
from edgeproof.cli.main import main
from edgeproof.runtime_bench.targets.sim.install import toolchain_folder
from edgeproof.support.environment import NO_TELEMETRY
from tests import colours
from tests.runtime_bench import peers

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"

# As in the children whose work `no_child` brings here.
os.environ.update(NO_TELEMETRY)
gc.set_threshold(100_000)
sys.setrecursionlimit(50_000)
# Hundreds of children import the package, and each would compile it anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
if os.environ.get("PYTEST_XDIST_WORKER"):  # each worker has one core, on which more threads would only spin
    os.environ.update(OPENBLAS_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    threadpool_limits(1)
# A shell's background jobs ignore Ctrl-C, and nohup's a hangup. Programs under test would inherit that, and
# they do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, phases=[Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos and third-party models that may lie beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("needs the photos and models in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def mobilenet_build(tmp_path_factory):
    """What `make mobilenet` writes: MobileNetV2 in float32 and int8, in both formats. Do not change it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if os.environ.get("PYTEST_XDIST_WORKER") else shared
    built = shared / "artifacts/mobilenet_v2"
    with FileLock(shared / "mobilenet.lock"):
        if not built.exists():
            make = ["make", "-f", ROOT / "Makefile", "-o", "install", f"BIN={Path(sys.executable).parent}"]
            (shared / "export").unlink(missing_ok=True)
            (shared / "export").symlink_to(ROOT / "export")
            subprocess.run([*make, "mobilenet"], cwd=shared, check=True)
    return built


@pytest.fixture
def simulator(tmp_path, monkeypatch):
    """A cache that holds the simulator and no counts."""
    peers.require()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    toolchain_folder().parent.mkdir()
    toolchain_folder().symlink_to(peers.SIMULATOR.root)


@pytest.fixture
def no_child():
    """Use this process's Keras and runtimes, which saves importing them again."""
    with in_this_process():
        yield


@pytest.fixture
def command(capsys):
    """Gives the exit status, stdout and stderr of `edgeproof ...`."""

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def colour_photos(tmp_path_factory):
    return colours.write_photos(tmp_path_factory.mktemp("photos"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("EDGEPROOF_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, though CI provides all that tests need: {report.longrepr[-1]}"
    return report
