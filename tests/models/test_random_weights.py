import numpy as np
import pytest

from edgeproof.core.divergence import kl_per_point, mean_kl
from edgeproof.models.loading import load
from edgeproof.models.request import ModelRequest, resolve
from edgeproof.quantize.stand_ins import CALIBRATION_PHOTOS, HELD_OUT_PHOTOS, stand_ins
from tests.models import nets


def _logits(name, seed=0, miswired=None):
    source = resolve(ModelRequest(name, "random", seed=seed))
    assert not source.weights.trained
    model = load(source, stand_ins(CALIBRATION_PHOTOS, 16, source.preprocess, 0))
    if miswired:
        kernel = model.get_layer(miswired).kernel
        kernel.assign(np.roll(kernel, 1, axis=2))
    return nets.logits(model, stand_ins(HELD_OUT_PHOTOS, 12, source.preprocess, 0))


@pytest.mark.parametrize("name", ["lenet5", "nin_cifar", "plain20_cifar", "resnet20_cifar"])
def test_the_answer_depends_on_the_photo(name):
    """A net that answers the same for every photo would pass any check of its export."""
    assert 0.5 < _logits(name).std(axis=0).mean() < 6


@pytest.mark.parametrize(
    ("name", "layer"), [("plain20_cifar", "stage1.conv3"), ("resnet20_cifar", "stage2.conv1")]
)
def test_one_miswired_layer_would_fail_the_int8_check(name, layer):
    assert mean_kl(_logits(name), _logits(name, miswired=layer)) > kl_per_point(10)


def test_the_seed_decides_the_weights():
    np.testing.assert_array_equal(_logits("lenet5_modern", 1), _logits("lenet5_modern", 1))
    assert not np.allclose(_logits("lenet5_modern", 1), _logits("lenet5_modern", 2), atol=0.1)
