"""Near copies stay on one side of every split, and samples that only look alike do not stick together."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image, ImageDraw

from benchmarks.near_copies import CHANGES, resaved
from edgeproof.data import open_dataset
from edgeproof.data.near_copies import NoNearCopies
from edgeproof.data.sample_photos import sample_photo
from edgeproof.data.splitting import Splitter
from edgeproof.export.sampling import Sampling
from edgeproof.export.shrink.splits import Splits
from edgeproof.export.training.job import held_out_count, held_out_of
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.support.errors import EdgeproofError
from tests.colours import COLOURS

DRAW = random.Random(0)


def scene(number):
    return Image.fromarray(np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)).resize(
        (48, 48)
    )


def frame_of(image, number):
    random = np.random.default_rng(number)
    pixels = np.asarray(image) * random.uniform(0.9, 1) + random.normal(0, 2, (*image.size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def written(root, images):
    """Each is named CLASS/SCENE-FRAME."""
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / f"{name}.png", compress_level=0)
    return open_dataset(root)


def bursts(root, scenes, frames):
    pairs = ((number, frame) for number in scenes for frame in frames)
    return written(root, {f"{COLOURS[n % 3]}/{n}-{frame}": frame_of(scene(n), frame) for n, frame in pairs})


def scenes_in(data):
    return [path.stem.partition("-")[0] for path in data.paths]


def assert_apart(*sets):
    scenes = [set(scenes_in(one)) for one in sets]
    assert all(scenes) and sum(map(len, scenes)) == len(set().union(*scenes))


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return bursts(tmp_path_factory.mktemp("frames"), range(45), range(3))


@pytest.fixture(scope="module")
def trained():
    return resolve(ModelRequest(str(Path(__file__).parents[1] / "export/trained_format_1.keras")))


def as_trained_on(source, held_out, rest):
    figures = source.training.held_out.model_copy(update={"images": held_out.origin()})
    training = source.training.model_copy(update={"seed": 0, "photos": rest.origin(), "held_out": figures})
    return replace(source, training=training)


@pytest.mark.parametrize("change", CHANGES)
def test_an_augmented_copy_is_told_from_another_photo(tmp_path, change):
    names = "astronaut", "chelsea", "coffee", "camera", "motorcycle_left"
    *photos, other = (sample_photo(f"skimage/data/{name}.png").reduce(4) for name in names)
    data = written(tmp_path / "data", dict(zip(names, photos, strict=False)))
    draw = random.Random(0)
    copies = {f"{index}": change(photo, draw) for index, photo in enumerate(photos)}
    assert scenes_in(written(tmp_path / "own", copies | {"other": other}).apart_from(data)) == ["other"]


def test_roboflows_names_tell_copies_that_look_nothing_alike(tmp_path):
    data = written(tmp_path, {f"{n // 3}-photo_jpg.rf.{n:032x}": scene(n) for n in range(30)})
    split = data.split(9, seed=0)
    assert (len(split.distinct), len(split.rest)) == (3, 21)
    assert_apart(split.distinct, split.rest)


def test_a_drifting_video_is_one_chain(tmp_path):
    view = sample_photo("skimage/data/coffee.png").reduce(2)
    video = {f"pan-{step}": view.crop((4 * step, 60, 4 * step + 80, 140)) for step in range(50)}
    data = written(tmp_path / "data", video | {f"{n}": scene(n) for n in range(60)})
    first = written(tmp_path / "first", {"pan": resaved(video["pan-0"], DRAW)})
    assert sorted(scenes_in(data.apart_from(first)), key=int) == [f"{n}" for n in range(60)]


@pytest.mark.parametrize("ground", [scene(0), Image.new("RGB", (48, 48), "white")], ids=["camera", "white"])
def test_different_parts_on_one_background_are_not_one_group(tmp_path, ground):
    def part(number):
        image, random = ground.copy(), np.random.default_rng(number)
        ImageDraw.Draw(image).polygon(random.integers(6, 42, 10).tolist(), "black")
        return frame_of(image, number)

    split = written(tmp_path, {f"{n}": part(n) for n in range(80)}).split(20, seed=0)
    assert len(split.distinct) >= 16 and len(split.rest) >= 56


def test_a_class_of_one_scene_is_on_both_sides_and_counts_once(tmp_path, capsys):
    empty = {f"empty/0-{frame}": frame_of(scene(0), frame) for frame in range(30)}
    data = written(tmp_path, empty | {f"full/{n}": scene(n) for n in range(1, 31)})
    split = data.split(12, seed=0)
    assert sorted(split.distinct.strata()) == ["empty"] + ["full"] * 6
    assert (len(split.filled), split.rest.strata().count("empty")) == (12, 24)
    assert "Most photos of empty in" in capsys.readouterr().err
    assert "empty" not in split.rest.apart_from(split.distinct).strata()
    assert len(split.rest.apart_from(split.distinct, spare_classes=True)) == len(split.rest)


@pytest.mark.parametrize("shape", [(49, 10, 1), (20,), (3, 32, 32)])
def test_noisy_copies_of_arrays_go_together(tmp_path, shape):
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(30, *shape)), 4, 0) + random.normal(0, 0.05, (120, *shape))
    np.save(tmp_path / "x.npy", x + 3 * random.normal(size=shape))
    split = open_dataset(tmp_path / "x.npy").split(40, seed=0)
    assert (len(split.distinct), len(split.rest)) == (10, 80)
    assert not {row // 4 for row in split.distinct.rows} & {row // 4 for row in split.rest.rows}


@given(
    strategies.lists(strategies.tuples(strategies.integers(0, 2), strategies.integers(1, 9))),
    strategies.data(),
)
def test_only_a_class_that_is_told_has_a_group_on_both_sides(groups, data):
    strata = [name for name, size in groups for _ in range(size)]
    ends = np.cumsum([size for _, size in groups])
    known = [list(range(end - size, end)) for end, (_, size) in zip(ends, groups, strict=True)]
    order = data.draw(strategies.permutations(range(len(strata))))
    count = data.draw(strategies.integers(0, len(strata) // 2))
    aside = Splitter(strata, order, NoNearCopies(len(strata), known), count, count).set_aside()
    taken = {*aside.distinct, *aside.copies}
    assert len(taken) == len(aside.distinct) + len(aside.copies)
    assert {strata[index] for index in aside.distinct} == {strata[index] for index in order[:count]}
    for group in known:
        assert len(set(group) & set(aside.distinct)) <= 1
        assert strata[group[0]] in aside.divided or len(taken.intersection(group)) in (0, len(group))


def test_a_build_calibrates_on_no_scene_that_it_checks_on(frames, trained, tmp_path):
    assert_apart(*Sampling(frames, None, True, 200, 0)._datasets(trained))
    own = bursts(tmp_path, range(35, 70), [7])
    calibrating, checking = Sampling(frames, own, True, 200, 0)._datasets(trained)
    assert (len(calibrating), checking) == (25, frames)
    assert_apart(calibrating, checking)
    only_copies = own.take([index for index, name in enumerate(scenes_in(own)) if int(name) < 45])
    assert_apart(*Sampling(frames, only_copies, True, 200, 0)._datasets(trained))


def test_train_and_shrink_judge_on_one_frame_of_scenes_that_they_do_not_learn(frames, trained, tmp_path):
    held_out, rest = held_out_of(frames, 3, seed=0)
    assert_apart(held_out, rest)
    own = bursts(tmp_path, range(40, 50), [7, 8])
    for source, given_own, checked in (
        (trained, None, 6),
        (trained, own, 10),
        (as_trained_on(trained, held_out, rest), None, len(held_out)),
    ):
        splits = Splits.of(source, frames, given_own)
        assert_apart(splits.training, splits.choosing, splits.checking)
        assert len(splits.checking) == len(set(scenes_in(splits.checking))) == checked
        assert len(splits.choosing) == len(set(scenes_in(splits.choosing)))
    assert set(splits.checking.paths) == set(held_out.paths)


def test_no_photo_is_new_to_a_model_that_learnt_its_copy(frames, trained, tmp_path):
    def splits_after_a_plain_split(data):
        held_out = data.first_of_split(held_out_count(data, 3), seed=0)
        return held_out, Splits.of(as_trained_on(trained, held_out, data.without(held_out)), data, None)

    assert not splits_after_a_plain_split(frames)[1].chooses_on_seen
    bursts(tmp_path, range(15), [1])
    held_out, splits = splits_after_a_plain_split(bursts(tmp_path, range(105), [0]))
    new = [name for name in scenes_in(held_out) if int(name) >= 15]
    assert splits.chooses_on_seen and sorted(scenes_in(splits.checking)) == sorted(new) != sorted(
        scenes_in(held_out)
    )


def test_shrink_says_to_train_a_zoo_model_on_classes_that_it_does_not_know(frames):
    with pytest.raises(EdgeproofError, match=f"`edgeproof train --data {frames.root} --max-ms"):
        Splits.of(resolve(ModelRequest("mobilenet", "random")), frames, None)


def test_shrink_counts_scenes_and_not_frames(trained, tmp_path):
    with pytest.raises(
        EdgeproofError, match=r"The 72 photos .* are near-duplicates of under 30 different ones"
    ):
        Splits.of(trained, bursts(tmp_path, range(9), range(8)), None)
