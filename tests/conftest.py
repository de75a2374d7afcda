import os
from pathlib import Path

import pytest
from hypothesis import settings

DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos and third-party models that may lie beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("needs the photos and models in ../shared/data")
    return DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("EDGEPROOF_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, though CI provides all that tests need: {report.longrepr[-1]}"
    return report
