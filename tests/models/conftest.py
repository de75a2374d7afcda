import gc

import pytest


@pytest.fixture(scope="package", autouse=True)
def _quick_collections():
    """Each full collection would walk TensorFlow's million objects."""
    gc.freeze()
    yield
    gc.unfreeze()
