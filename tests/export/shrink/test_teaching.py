"""What a student is taught: the hints, the statistics at a smaller size, and the labels."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from edgeproof.data.samples import Samples
from edgeproof.export.shrink.checkpoint import Candidate, Checkpoint
from edgeproof.export.shrink.groups import Cut, dependency_groups
from edgeproof.export.shrink.importance import rank_channels
from edgeproof.export.shrink.reconstruction import Rescaler
from edgeproof.export.shrink.student import Student, centres, resampled
from edgeproof.export.shrink.teacher import DistilSettings, Teacher, distil
from edgeproof.export.training.distillation import Distillation
from edgeproof.graph.graph import Tensor, Window
from edgeproof.graph.runner import Runner
from edgeproof.spec.manifest import Origin
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.spec.tradeoff import Costs, Loss
from tests.blocks import Net
from tests.export.shrink.test_surgery import bottleneck, pooled
from tests.graphs import card_for, images_for


def student_of(graph):
    return Student.of(graph, card_for(graph).spec)


def teacher_of(graph, count=32):
    rows = [(image,) for image in images_for(graph, count)]
    return Teacher(student_of(graph), Samples(rows, Origin(source="noise", count=count, stand_in=False)), 0)


def widening(net, x):
    return net.layer(x, 48, activation="RELU6")


def halving(net, x):
    return net.layer(x, 40, 3, 2)


@pytest.mark.parametrize(
    ("stack", "shapes"),
    [
        ([bottleneck, widening], [48, (16, 16, 32)]),
        ([bottleneck, halving, bottleneck], [40, (8, 8, 40)]),
        ([halving, lambda net, x: bottleneck(net, x, width=8)], [40, (8, 8, 40)]),
    ],
)
def test_the_hints_are_the_features_and_the_last_narrow_map_that_nothing_goes_around(stack, shapes):
    student = student_of(pooled(stack))
    features, last_map = (hint.tensor for hint in student.hints)
    assert [features.size, last_map.shape[1:]] == shapes
    assert student.graph.producers[last_map].kind == "ADD"


@given(strategies.sampled_from([40, 44, 48, 56]), strategies.sampled_from([(1, 1), (0, 1)]))
@settings(max_examples=8)
def test_a_map_is_resampled_to_the_places_that_the_smaller_net_looks_at(side, pads):
    def blurred_ramp(side):
        net, pixels = Net(0), Tensor("pixels", (1, side, side, 1))
        x = pixels
        for _ in range(2):
            x = net.conv(x, np.full((1, 3, 3, 1), 1 / 9), None, (2, 2), (pads, pads))
        graph, ramp = net.graph(pixels, x), (np.arange(side) + 0.5) / side
        return Runner(graph).on_sample([ramp[:, None] + 2 * ramp])[0], centres(graph, x)

    (large, theirs), (small, ours) = blurred_ramp(64), blurred_ramp(side)
    inner = np.s_[:, 2:-2, 2:-2]
    np.testing.assert_allclose(resampled(large, theirs, ours)[inner], small[inner], atol=0.012)


def test_hints_follow_their_channels_through_a_cut_and_the_checkpoint(tmp_path):
    teacher = teacher_of(pooled([bottleneck, widening]))
    parent = next(teacher.original.smaller())
    groups = dependency_groups(parent.graph)
    kept = np.arange(groups.count) % 3 != 1
    student = Cut(parent, groups, kept).student()
    assert [hint.channels.tolist() for hint in student.hints] == [
        np.flatnonzero(kept[groups.of[hint.tensor]]).tolist() for hint in parent.hints
    ]

    original = Candidate(teacher.original, "original", Costs(ms=1, kb=1, ram_kb=1), Loss())
    Checkpoint(tmp_path, "key", 0, original).add(replace(original, student=student, stage="pruned"))
    again = Checkpoint(tmp_path, "key", 0, original).candidates[-1].student
    batches = [teacher.batch(one, [0, 1]) for one in (student, again)]
    np.testing.assert_equal(batches[0].targets, batches[1].targets)
    ends = [Runner(one.taught)(*batches[0].inputs) for one in (student, again)]
    for ours, theirs, expected in zip(*ends, batches[0].targets, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        assert ours[:, 0].shape == expected.shape


def test_a_feature_that_the_last_layer_ignores_still_counts():
    net, pixels = Net(0), Tensor("pixels", (1, 8, 8, 3))
    x = net.mean(net.pool("MAX_POOL_2D", net.layer(pixels, 32, 3, activation="RELU"), Window((2, 2))))
    weights = net.random.normal(size=(10, 32)) * (np.arange(32) < 16)
    teacher = teacher_of(net.graph(pixels, net.dense(x, weights)))
    student = teacher.original
    [with_hints], [without] = (
        rank_channels(one, dependency_groups(student.graph), teacher)
        for one in (student, replace(student, hints=()))
    )
    assert without.importances[:16].sum() < 0.01 * with_hints.importances[:16].sum()


def test_a_smaller_picture_gets_the_originals_statistics():
    teacher = teacher_of(pooled([bottleneck, halving]), count=256)
    original = teacher.original
    *_, resized = original.smaller()

    def moments(student):
        maps = Runner(student.taught)(*teacher.plain(student.spec, 256))[-1]
        return np.array([maps.mean((0, 1, 2, 3)), maps.std((0, 1, 2, 3))])

    wanted = moments(original)
    before, after = (
        np.abs(moments(one) - wanted) / wanted[1]
        for one in (resized, Rescaler(original, teacher).matched(resized))
    )
    assert after.max() < 0.1 < before.mean()


def test_the_front_layers_can_be_frozen():
    teacher = teacher_of(pooled([bottleneck]))
    start = next(teacher.original.smaller())
    trained = distil(start, teacher, DistilSettings(views=64, seed=0, frozen=0.2))
    pairs = zip(start.graph.ops, trained.graph.ops, strict=True)
    assert [np.array_equal(a.weights, b.weights) for a, b in pairs if a.has_weights] == [True] + [False] * 4


@pytest.mark.parametrize(
    ("scarcity", "label", "counts"), [(1, 0, False), (1, 1, True), (0, 0, True), (0, UNLABELLED, False)]
)
def test_a_few_labels_count_only_where_the_original_errs(scarcity, label, counts):
    [output] = card_for(pooled([])).spec.outputs
    answers = np.array([[0.55, *[0.05] * 9]], np.float32)
    loss = Distillation([output], [np.ones(1)], scarcity).loss([answers], [answers], np.array([label]))
    assert float(loss) == pytest.approx(-np.log(answers[0, label]) * counts, abs=1e-5)
