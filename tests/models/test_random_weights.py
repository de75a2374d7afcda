import numpy as np
import pytest

from edgeproof.models.loading import load
from edgeproof.models.request import ModelRequest, resolve
from edgeproof.quantize.stand_ins import CALIBRATION_PHOTOS, HELD_OUT_PHOTOS, stand_ins
from tests.models import nets


def _logits(name, seed=0):
    source = resolve(ModelRequest(name, "random", seed=seed))
    assert not source.weights.trained
    model = load(source, stand_ins(CALIBRATION_PHOTOS, 16, source.preprocess, 0))
    return nets.logits(model, stand_ins(HELD_OUT_PHOTOS, 12, source.preprocess, 0))


@pytest.mark.parametrize("name", ["lenet5", "nin_cifar", "plain20_cifar", "resnet20_cifar"])
def test_the_answer_depends_on_the_photo(name):
    """A net that answers the same for every photo would pass any check of its export."""
    assert 0.5 < _logits(name).std(axis=0).mean() < 6


def test_the_seed_decides_the_weights():
    np.testing.assert_array_equal(_logits("lenet5_modern", 1), _logits("lenet5_modern", 1))
    assert not np.allclose(_logits("lenet5_modern", 1), _logits("lenet5_modern", 2), atol=0.1)
