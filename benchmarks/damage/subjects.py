"""Trained networks of each kind, and what their real files answer on a population of unseen samples."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import expit
from skimage import data as sample_photos

from benchmarks.damage.boxes import COORDINATES, PICTURE, average_precision, candidates_in, truths_in
from edgeproof.export.pipeline import Options, build_model
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.runner import Runner
from edgeproof.spec.mean_ap import AveragePrecision
from edgeproof.spec.model import Output
from edgeproof.support.arrays import Array

RARE_SHARE = 1 / 6  # so that 300 samples hold 50
FILES = ("original", "int8", "dimmed", "student")

_SIDE, _MASK, _GRID = 32, 16, 8
_COLOURS = np.array([[210, 40, 220], [40, 200, 60], [50, 70, 230], [220, 200, 40]])
_CHANCES = RARE_SHARE, 0.3, 0.5, 0.8  # of each colour's patch
_SCORES = 20  # most of which never fire, as in a detector that meets few of its classes
_TRAINING, _POPULATION, _CALIBRATING, _MEMORIZED = 4000, 6000, 200, 80
_MEANS, _SPREADS = [16, 16, 100, 0.5], [8, 8, 40, 0.2]  # of the patches' centre and area, and the brightness
_DIMMING = 0.3
_BOX_POPULATION = 1500  # each strength of each damage costs one mAP over them


@dataclass(frozen=True)
class Subject:
    """Each array has the axes samples, parts and positions. Classes and tags are logits."""

    kind: str
    output: Output
    rare: int  # the part that damage is aimed at
    truth: Array | None
    original: Array
    int8: Array
    dimmed: Array  # int8, calibrated on darker photos
    student: Array  # trained to answer as the original does, on a few photos

    @property
    def has_boxes(self) -> bool:
        return self.output.kind == "boxes"

    @cached_property
    def original_precision(self) -> AveragePrecision:
        return self.precision_of(self.original)

    def precision_of(self, answers: Array) -> AveragePrecision:
        assert self.truth is not None
        return average_precision(candidates_in(answers), truths_in(self.truth))


def box_subject(answers: dict[str, Array]) -> Subject:
    """The same head as that of pixels and scores, with a decoder."""
    truth, *files = (answers[f"{name} pixels and scores"][:_BOX_POPULATION] for name in ("truth", *FILES))
    output = Output(name="detections", shape=(1, _SCORES), kind="boxes")
    return Subject("boxes", output, COORDINATES, truth, *map(_decoded, files))


def scene_subjects(answers: dict[str, Array]) -> Iterator[Subject]:
    """Of the small net that `scene_answers` trains."""
    for kind, output, rare in (
        ("two classes", Output(name="y", shape=(1, 2), kind="classes", logits=True), 1),
        ("tags", Output(name="y", shape=(1, len(_COLOURS)), kind="scores", logits=True), 0),
        ("mask", _channels_first((1, 1 + len(_COLOURS), _MASK, _MASK), kind="classes", logits=True), 1),
        ("quantities", Output(name="y", shape=(1, 4)), 3),
        ("pixels and scores", _channels_first((1, COORDINATES + _SCORES, _GRID**2)), COORDINATES),
    ):
        files = [answers[f"{file} {kind}"] for file in FILES]
        truth = answers[f"truth {kind}"]
        if kind == "pixels and scores":
            files = list(map(_decoded, files))
            truth = np.where(np.isnan(truth), files[0], truth)
        yield Subject(kind, output, rare, truth, *files)


def resnet_subjects(answers: dict[str, Array], seed: int) -> Iterator[Subject]:
    classes, rare = (
        answers["truth classifier"].ravel(),
        (3 + seed) % 10,
    )  # from cats on, which it is least sure of
    others = np.flatnonzero(classes != rare)
    count = round(np.sum(classes == rare) * (1 / RARE_SHARE - 1))
    chosen = np.union1d(
        np.flatnonzero(classes == rare), np.random.default_rng(0).choice(others, count, False)
    )
    logits = (np.log(np.maximum(answers[f"{file} classifier"][chosen], 1e-12)) for file in FILES)
    output = Output(name="y", shape=(1, 10), kind="classes", logits=True)
    yield Subject(
        "classifier", output, rare, classes[chosen], *(one - one.mean(1, keepdims=True) for one in logits)
    )
    features = [answers[f"{file} embedding"] for file in FILES]
    yield Subject("embedding", Output(name="y", shape=(1, features[0].shape[1])), seed, None, *features)


def scene_answers(seed: int) -> dict[str, Array]:
    """One net with five heads finds faint patches of colour on pieces of scikit-image's photos."""
    import tf_keras as keras
    from tf_keras import layers

    keras.utils.set_random_seed(seed)

    def block(x: Any, filters: int, stride: int = 1) -> Any:
        x = layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))

    photo = keras.Input((_SIDE, _SIDE, 3))
    fine = block(block(layers.Rescaling(1 / 255)(photo), 16, 2), 16)
    coarse = block(block(fine, 24, 2), 24)
    deep = block(coarse, 32, 2)
    pooled = layers.GlobalMaxPooling2D()(deep)
    heads = {
        "two classes": layers.Dense(2)(pooled),
        "tags": layers.Dense(len(_COLOURS))(pooled),
        "mask": layers.Conv2D(1 + len(_COLOURS), 3, padding="same")(fine),
        "quantities": layers.Rescaling(_SPREADS, _MEANS)(layers.Dense(4)(layers.Flatten()(deep))),
        "pixels and scores": layers.Conv2D(COORDINATES + _SCORES, 1)(coarse),
    }
    model = keras.Model(photo, list(heads.values()))
    one_class = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    losses = (
        one_class,
        keras.losses.BinaryCrossentropy(from_logits=True),
        one_class,
        _scaled_error,
        _cell_loss,
    )
    steps = 8 * _TRAINING // 32
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, steps)), list(losses))
    photos, truths = _scenes(_TRAINING, 2 * seed)
    model.fit(photos.astype(np.float32), truths, 32, epochs=8, verbose=0)

    unseen, truths = _scenes(_POPULATION, 2 * seed + 1)
    answers = _answers_of_files(model, list(heads), photos, unseen)
    cells = _by_part(truths[-1])
    is_object = cells[:, COORDINATES:].any(1, keepdims=True)
    cells[:, :COORDINATES] = np.where(is_object, _decoded(cells)[:, :COORDINATES], np.nan)
    return answers | {
        f"truth {kind}": truth for kind, truth in zip(heads, [*truths[:-1], cells], strict=True)
    }


def resnet_answers(resnet8: Path, cifar: Path) -> dict[str, Array]:
    """MLPerf Tiny's ResNet-8, with its pooled features for an embedding."""
    import tf_keras as keras

    def read(split: str, count: int) -> Array:
        folders = sorted((cifar / split).iterdir())
        return np.array([[Image.open(path) for path in sorted(one.iterdir())[:count]] for one in folders])

    net = keras.models.load_model(resnet8, compile=False)
    model = keras.Model(net.input, [net.output, net.layers[-1].input])
    seen, unseen = read("train", _CALIBRATING // 10).swapaxes(0, 1), read("test", 500)
    photos = (one.reshape(-1, _SIDE, _SIDE, 3) for one in (seen, unseen))
    classes = np.repeat(np.arange(10), unseen.shape[1])
    return _answers_of_files(model, ["classifier", "embedding"], *photos) | {"truth classifier": classes}


def _answers_of_files(model: Any, kinds: Sequence[str], seen: Array, unseen: Array) -> dict[str, Array]:
    calibration = seen[:_CALIBRATING]
    original, int8 = _built(model, calibration, unseen, Options.max_drop)
    _, dimmed = _built(model, (_DIMMING * calibration).astype(np.uint8), unseen, max_drop=100)
    student = _memorizer(model, seen[:_MEMORIZED].astype(np.float32)).predict(unseen, 200, verbose=0)
    return {
        f"{file} {kind}": _by_part(values.reshape(student[index].shape))
        for file, outputs in zip(FILES, (original, int8, dimmed, student), strict=True)
        for index, (kind, values) in enumerate(zip(kinds, outputs, strict=True))
    }


def _built(model: Any, calibration: Array, unseen: Array, max_drop: float) -> list[list[Array]]:
    """What the float file and the int8 one answer."""
    with tempfile.TemporaryDirectory() as scratch:
        np.save(samples := Path(scratch, "photos.npy"), calibration)
        options = Options(int8=True, formats=("tflite",), calibration=samples, max_drop=max_drop)
        built = build_model(model, "net", replace(options, out=Path(scratch, "out")), "0..255", head="keep")
        return [Runner(read_graph(path.read_bytes()))(unseen) for path in built.paths]


def _memorizer(teacher: Any, photos: Array) -> Any:
    """The teacher with shaken weights, trained until it answers as before on these few photos."""
    import tf_keras as keras

    student, random = keras.models.clone_model(teacher), np.random.default_rng(0)
    shaken = (w + random.normal(0, 0.3 * w.std(), w.shape) * (w.ndim > 1) for w in teacher.get_weights())
    student.set_weights(list(shaken))
    for layer in student.layers:
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    answers = teacher.predict(photos, verbose=0)
    student.compile(
        keras.optimizers.Adam(1e-3), "mse", loss_weights=[1 / one.var(0).mean() for one in answers]
    )
    student.fit(photos, answers, 16, epochs=30, verbose=0)
    return student


def _scenes(count: int, seed: int) -> tuple[Array, list[Array]]:
    random = np.random.default_rng(seed)
    grounds = [
        load()[::2, ::2] for load in (sample_photos.astronaut, sample_photos.chelsea, sample_photos.coffee)
    ]
    photos, *truths = map(np.array, zip(*(_scene(grounds, random) for _ in range(count)), strict=True))
    return photos, truths


def _scene(grounds: Sequence[Array], random: np.random.Generator) -> tuple[Array, ...]:
    ground = grounds[random.integers(len(grounds))]
    top, left = random.integers(np.subtract(ground.shape[:2], _SIDE))
    photo, mask = ground[top : top + _SIDE, left : left + _SIDE].astype(float), np.zeros((_SIDE, _SIDE), int)
    cells = np.zeros((_GRID, _GRID, COORDINATES + _SCORES), np.float32)
    tags = random.random(len(_COLOURS)) < _CHANCES
    for kind in np.flatnonzero(tags)[::-1]:
        size = random.integers(5, 13, 2)
        start = random.integers(_SIDE - size + 1)
        patch = tuple(map(slice, start, start + size))
        photo[patch] += random.uniform(0.05, 0.7) * (_COLOURS[kind] - photo[patch])
        mask[patch] = 1 + kind
        cell, offset = np.divmod((start + size / 2) * _GRID / _SIDE, 1)
        cells[tuple(cell.astype(int))] = [*offset, *size / 8, *np.eye(_SCORES)[kind]]
    places = np.argwhere(mask)
    centre = places.mean(0) if len(places) else np.full(2, _SIDE / 2)
    quantities = np.array([*centre, len(places), photo.mean() / 255], np.float32)
    photo = np.clip(random.normal(photo, 6), 0, 255).astype(np.uint8)
    return photo, np.array(int(tags[0])), tags.astype(np.float32), mask[::2, ::2], quantities, cells


def _scaled_error(truth: Any, guess: Any) -> Any:
    return ((truth - guess) / _SPREADS) ** 2


def _cell_loss(truth: Any, guess: Any) -> Any:
    import tensorflow as tf

    is_object = tf.reduce_sum(truth[..., COORDINATES:], -1)
    scores = tf.nn.sigmoid_cross_entropy_with_logits(truth[..., COORDINATES:], guess[..., COORDINATES:])
    boxes = tf.reduce_sum((truth - guess)[..., :COORDINATES] ** 2, -1)
    return 10 * (tf.reduce_sum(scores, -1) + is_object * boxes)


def _decoded(cells: Array) -> Array:
    """As a YOLO export ends: centres and sizes in pixels, and scores from 0 to 1."""
    grid = np.stack([*np.divmod(np.arange(_GRID**2), _GRID), *np.zeros((2, _GRID**2))])
    boxes = (cells[:, :COORDINATES] + grid) * PICTURE / _GRID
    return np.concatenate([boxes, expit(cells[:, COORDINATES:])], 1)


def _by_part(values: Array) -> Array:
    return values.reshape(len(values), -1, values.shape[-1]).swapaxes(1, 2).astype(np.float32)


def _channels_first(shape: tuple[int, ...], **fields: Any) -> Output:
    return Output(name="y", shape=shape, channels_first=True, **fields)
