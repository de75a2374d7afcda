import pytest

from tests.apps import cases, runners


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Of what the browser is served."""
    return tmp_path_factory.mktemp("apps")


@pytest.fixture(scope="session")
def made_up(root):
    (root / "models").mkdir()
    return cases.write_all(root / "models")


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    return runners.bare_python(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def browser(root):
    with runners.phone_browser(root) as started:
        yield started
