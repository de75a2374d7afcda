"""The one loop, over both kinds of network, and the views that it trains on."""

import itertools
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies

from edgeproof.export.shrink.teacher import DistilSettings, distil
from edgeproof.export.training import loop as looping
from edgeproof.export.training.augmentation import Augmentation, Draw
from edgeproof.export.training.loop import Batch, Loop, Schedule
from edgeproof.export.training.trainables import KerasTrainable, Parameter, Trainable
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.runner import Runner
from edgeproof.spec.preprocess import Preprocess
from tests.export.shrink.test_surgery import bottleneck, pooled
from tests.export.shrink.test_teaching import teacher_of

EMPTY = Batch([], [], np.zeros(1))


class Point(Trainable):
    def __init__(self, **how):
        self.parameters = [Parameter(tf.Variable([1.0, 1.0]), **how)]

    def __call__(self, inputs, training):
        return [self.parameters[0].variable]


def downhill(point, steps):
    return Loop(point, lambda _, outputs: tf.reduce_sum(outputs[0]), Schedule(steps, 0.01, warm_up=5))


def place_of(point):
    return point.parameters[0].variable.numpy()


def test_on_a_slope_each_step_is_the_schedules_rate_in_the_parameters_unit():
    loop = downhill(point := Point(unit=np.array([1, 0.1], np.float32)), 40)
    assert len(list(loop.run(itertools.repeat(EMPTY)))) == 40
    rates = np.array(list(map(loop.schedule.rate, range(40))))
    assert rates[0] == 0.002 and (rates[4:11] == 0.01).all() and rates[-1] < 1e-4
    np.testing.assert_allclose(1 - place_of(point), rates.sum() * np.array([1, 0.1]), rtol=1e-3)


def run_by_the_clock(monkeypatch, loop, deadline, seconds_of):
    now = [0.0]
    monkeypatch.setattr(looping, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def batches():
        for step in itertools.count():
            now[0] += seconds_of(step)
            yield EMPTY

    list(loop.run_until(deadline, batches()))


@pytest.mark.parametrize(("most", "steps"), [(1000, 91), (50, 50)])
def test_the_clock_sets_only_the_number_of_steps(monkeypatch, most, steps):
    loop = downhill(timed := Point(), most)
    run_by_the_clock(monkeypatch, loop, 100, lambda step: 1 if step else 10)
    list(downhill(counted := Point(), steps).run(itertools.repeat(EMPTY)))
    assert loop.step == steps
    np.testing.assert_array_equal(place_of(timed), place_of(counted))


def test_a_run_that_slows_down_late_is_cut_short_and_says_so(monkeypatch, capsys):
    run_by_the_clock(monkeypatch, loop := downhill(Point(), 1000), 100, lambda step: 1 if step < 50 else 2)
    assert (loop.step, loop.schedule.steps) == (78, 100) and "cut short at step 78" in capsys.readouterr().err


def distilled(views, seed):
    teacher = teacher_of(pooled([bottleneck]))
    *_, start = teacher.original.smaller()
    return teacher, start, distil(start, teacher, DistilSettings(views, seed))


def test_the_same_seed_and_number_of_steps_give_the_same_student():
    first, again, other = (write_graph(distilled(128, seed)[2].graph) for seed in (0, 0, 1))
    assert first == again != other


def test_a_smaller_cnn_learns_its_teachers_answers_with_the_shipped_settings():
    teacher, start, trained = distilled(2000, seed=0)
    unseen = teacher.batch(start, range(10**6, 10**6 + 64))
    before, after = (
        np.std(Runner(one.graph)(*unseen.inputs)[0][:, 0] - unseen.targets[0]) for one in (start, trained)
    )
    assert after < 0.7 * before


chances = strategies.builds(Draw, *[strategies.floats(0, 1, exclude_max=True)] * len(Draw._fields))
VARIED = Augmentation(reach=0.1, zoom=(-0.5, 0.2), stretch=0.2, degrees=10, mirror=True)


def ramp(height, width, channels):
    rows, columns = np.meshgrid(np.linspace(0, 120, height), np.linspace(0, 120, width), indexing="ij")
    return np.repeat((rows + columns)[..., None], channels, 2).astype(np.uint8)


@given(chances, strategies.sampled_from([1, 3]))
def test_a_view_shows_the_same_at_any_size(draw, channels):
    large, small = (Preprocess(height=48 // n, width=64 // n, channels=channels) for n in (1, 2))
    theirs, ours = (VARIED.picture(ramp(*large.shape), size, draw) for size in (large, small))
    assert np.abs(theirs.reshape(24, 2, 32, 2, channels).mean((1, 3)) - ours).mean() < 1


@given(chances)
def test_a_view_is_mirrored_only_where_that_is_allowed(draw):
    size = Preprocess(height=48, width=64)
    for mirror in (False, True):
        view = replace(VARIED, mirror=mirror).picture(ramp(*size.shape), size, draw)
        assert (view[:, 16].mean() > view[:, 48].mean()) == (mirror and draw.mirror < 0.5)


def test_a_narrow_strided_shortcut_trains_without_the_kernel_that_crashes():
    layers = [keras.layers.Conv2D(8, 1), keras.layers.Conv2D(8, 1, 2, "same", activation="relu")]
    model = keras.Sequential([keras.Input((56, 55, 8)), *layers])
    images = np.random.default_rng(0).normal(size=(8, 56, 55, 8)).astype(np.float32)
    expected, trainable = model(images), KerasTrainable(model)
    np.testing.assert_allclose(trainable([images], training=True)[0], expected, atol=1e-5)
    loop = Loop(trainable, lambda _, outputs: tf.reduce_mean(outputs[0]), Schedule(8, 0.01, warm_up=1))
    first, *_, last = loop.run(itertools.repeat(Batch([images], [], np.zeros(8))))
    assert last < first
