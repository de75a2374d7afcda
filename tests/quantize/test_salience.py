"""The quantizer's view of where a detector's objects are."""

import numpy as np
import pytest

from edgeproof.graph.graph import Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.salience import Salience
from edgeproof.quantize.statistics import measure_channel_ranges
from tests.quantize.glare import CELL, SIDE, SPEC, network, photos

MAP = Tensor("map", (1, SIDE // 2, SIDE // 2, 4))


def salience_of(samples):
    salience, runner = Salience(SPEC), Runner(network())
    for sample in samples:
        salience.add(runner.on_sample(sample))
    return salience


def test_the_weight_lies_on_the_object_and_the_background_keeps_some():
    samples = photos(4, seed=3)
    weights = salience_of(samples).by_pixel(MAP, 4).reshape(4, *MAP.shape[1:3])
    assert weights.mean() == pytest.approx(1) and weights.min() > 0
    for (photo,), own in zip(samples, weights, strict=True):
        is_object = photo[::2, ::2, 0] > 0
        assert is_object.sum() == (CELL // 2) ** 2 and own[is_object].sum() > own.sum() / 2


def test_photos_without_objects_weigh_evenly():
    assert np.ptp(salience_of(photos(3, 0, glare_in=range(3))).by_pixel(MAP, 3)) == 0


@pytest.mark.parametrize("shape", [(1, 16, 5), (1, 256, 3, 5), (16, 16, 4, 2)])
def test_a_table_is_no_map(shape):
    assert salience_of(photos(1, 0)).by_pixel(Tensor("table", shape), 1) is None


def test_loud_photos_are_left_out_only_if_the_objects_are_elsewhere():
    def outliers(samples):
        return measure_channel_ranges(network(), samples, Salience(SPEC))[1]

    fifth = range(0, 40, 5)
    assert outliers(photos(40, 0, glare_in=fifth)) == list(fifth)
    rare_objects = [(photo // (1 if index in fifth else 20),) for index, (photo,) in enumerate(photos(40, 0))]
    assert outliers(rare_objects) == []
