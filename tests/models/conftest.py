import gc

import pytest

from edgeproof.cli.main import main
from edgeproof.models import description, request


@pytest.fixture(scope="package", autouse=True)
def _quick_collections():
    """Each full collection would walk TensorFlow's million objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def no_child(monkeypatch):
    """Use this process's Keras, which saves importing it again."""
    for module in (description, request):
        monkeypatch.setattr(module, "in_child", lambda _, function, *args: function(*args))


@pytest.fixture
def command(capsys):
    """Gives the exit status, stdout and stderr of `edgeproof ...`."""

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run
