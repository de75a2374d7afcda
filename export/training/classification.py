"""Train a classifier on labelled photos, in epochs, with a checkpoint and a held-out score after each."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgeproof.data.photos import Photos
from edgeproof.export.training.augmentation import Augmentation, Draw
from edgeproof.export.training.job import TrainingJob
from edgeproof.export.training.loop import CHECKPOINT_SECONDS, Batch, Loop, Loss, Schedule, in_background
from edgeproof.export.training.trainables import Trainable
from edgeproof.spec.labels import Labels
from edgeproof.spec.predictions import class_scores
from edgeproof.spec.preprocess import Preprocess
from edgeproof.spec.significance import balanced_mean, mcnemar_z
from edgeproof.support.arrays import Array, Pixels
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import note, track

_MEMORY = 10**9  # bytes of decoded photos. Beyond it, they are decoded again in each epoch.
_EVEN = 1.5  # times the smallest class, up to which the largest needs no balancing
_WARM_UP = 0.1  # of the steps
_LABEL_SMOOTHING = 0.1
_SOME = 32  # photos
AUGMENTATION = Augmentation(reach=0.08, zoom=(-0.15, 0.15), degrees=8)  # it leaves a digit whole


@dataclass(frozen=True)
class Examples:
    pixels: Sequence[Pixels]
    classes: Array
    preprocess: Preprocess

    @classmethod
    def of(cls, photos: Photos, preprocess: Preprocess, labels: Labels) -> "Examples":
        pixels = photos.pixels(preprocess)
        if len(photos) * math.prod(preprocess.shape) <= _MEMORY:
            pixels = list(track(pixels, "Decoding photos"))
        return cls(pixels, np.array(photos.classes(labels)), preprocess)

    def __len__(self) -> int:
        return len(self.classes)

    def first(self, count: int) -> "Examples":
        return replace(self, pixels=self.pixels[:count], classes=self.classes[:count])

    def subset(self, indices: Array) -> "Examples":
        return replace(
            self, pixels=Lazy(self.pixels.__getitem__, indices.tolist()), classes=self.classes[indices]
        )

    def epoch_order(self, random: np.random.Generator) -> Array:
        """Each example once or, where the classes are uneven, each class equally often."""
        classes, sizes = np.unique(self.classes, return_counts=True)
        if sizes.max() <= _EVEN * sizes.min():
            return random.permutation(len(self))
        share = math.ceil(len(self) / len(classes))
        turns = [np.resize(random.permutation(np.flatnonzero(self.classes == one)), share) for one in classes]
        return random.permutation(np.concatenate(turns))

    def drawn(self, count: int) -> Array:
        """The indices of up to so many. A fixed stride could keep to a few classes."""
        return np.random.default_rng(0).permutation(len(self))[:count]

    def take(self, indices: Array) -> Array:
        return np.array([self.pixels[index] for index in indices], np.float32)

    def some_images(self) -> Array:
        """A batch that shows what a network's layers read."""
        return self.take(self.drawn(_SOME))

    def in_order(self, batch: int = 64) -> Iterator[Array]:
        return map(self.take, np.array_split(np.arange(len(self)), math.ceil(len(self) / batch)))

    def augmented(self, indices: Array, augmentation: Augmentation, random: np.random.Generator) -> Batch:
        views = [augmentation.picture(self.pixels[one], self.preprocess, Draw.of(random)) for one in indices]
        return Batch([np.array(views)], [], self.classes[indices])


@dataclass(frozen=True)
class Hyperparameters:
    epochs: int
    batch: int
    learning_rate: float
    mirror: bool | None  # None lets the held-out photos decide
    seed: int

    @classmethod
    def of(cls, job: TrainingJob) -> "Hyperparameters":
        return cls(job.epochs, job.batch, job.learning_rate, job.options.mirror, job.source.seed)

    def steps(self, examples: int) -> int:
        return self.epochs * max(1, examples // self.batch)


class Scorer:
    """Of a network whose first output is the classes' probabilities, as it is at each call."""

    def __init__(self, network: Callable[..., list[Any]], examples: Examples) -> None:
        self._examples, images = examples, tf.TensorSpec((None, *examples.preprocess.shape))
        self._infer = tf.function(lambda x: network([x], training=False)[0], [images], autograph=False)

    def right(self, mirrored: bool = False) -> Array:
        """For each example, whether it names its class."""
        batches = (batch[:, :, ::-1] if mirrored else batch for batch in self._examples.in_order())
        answers = np.concatenate(list(map(self._infer, batches)))
        return np.asarray(class_scores(answers).argmax(1) == self._examples.classes)

    def balanced_accuracy(self) -> float:
        return balanced_mean(self.right(), self._examples.classes)

    def mirror_keeps_classes(self) -> bool:
        return mirror_keeps_classes(self.right, self._examples.classes)


def mirror_keeps_classes(right: Callable[[bool], Array], truths: Array) -> bool:
    """It does for cats, and not for digits or arrows. Only a model that knows the classes can tell.

    `right` tells for each example, as it is or mirrored, whether such a model names its class.
    """
    plain, classes = right(False), np.unique(truths)
    if balanced_mean(plain, truths) < (1 + 1 / len(classes)) / 2:
        return False
    mirrored = right(True)
    parts = (np.ones(len(plain), bool), *(truths == one for one in classes))
    return not any(
        mcnemar_z(plain[part], mirrored[part]) > 2 and mirrored[part].sum() < 0.8 * plain[part].sum()
        for part in parts
    )


def cross_entropy(batch: Batch, outputs: list[Any], smoothing: float = _LABEL_SMOOTHING) -> Any:
    [probabilities] = outputs
    if probabilities.shape[1] == 1:
        truth, loss = tf.cast(batch.classes[:, None], tf.float32), keras.losses.binary_crossentropy
    else:
        truth, loss = tf.one_hot(batch.classes, probabilities.shape[1]), keras.losses.categorical_crossentropy
    return tf.reduce_mean(loss(truth, probabilities, label_smoothing=smoothing))


def fit(
    title: str,
    trainable: Trainable,
    examples: Examples,
    held_out: Examples,
    settings: Hyperparameters,
    checkpoint: Path,
    loss: Loss = cross_entropy,
) -> None:
    """Each batch follows from the seed and the step, so a resumed run ends where an unbroken one does."""
    steps = settings.steps(len(examples))
    per_epoch = steps // settings.epochs
    loop = Loop(trainable, loss, Schedule(steps, settings.learning_rate, math.ceil(_WARM_UP * steps)))
    scorer, mirror = Scorer(trainable, held_out), tf.Variable(bool(settings.mirror))

    def batch_at(step: int, order: Array, augmentation: Augmentation) -> Batch:
        chosen = order[step % per_epoch * settings.batch :][: settings.batch]
        random = np.random.default_rng([settings.seed, step // per_epoch, step])
        return examples.augmented(chosen, augmentation, random)

    if checkpoint.exists():
        loop.restore(checkpoint, [mirror])
        note(f"Resuming from step {loop.step} of {steps}.")
    saved = time.monotonic()
    for epoch in range(loop.step // per_epoch, settings.epochs):
        if settings.mirror is None and not mirror and loop.step % per_epoch == 0:
            mirror.assign(scorer.mirror_keeps_classes())
        order = examples.epoch_order(np.random.default_rng([settings.seed, epoch]))
        augmentation = replace(AUGMENTATION, mirror=bool(mirror))
        to_go = range(loop.step, (epoch + 1) * per_epoch)
        batches = in_background(partial(batch_at, order=order, augmentation=augmentation), to_go)
        heading, losses = f"{title}, epoch {epoch + 1} of {settings.epochs}", []
        for value in track(loop.run(batches), heading, len(to_go)):
            require_finite(value)
            losses.append(value)
            if loop.step == to_go.stop or time.monotonic() > saved + CHECKPOINT_SECONDS:
                loop.save(checkpoint, [mirror])
                saved = time.monotonic()
        score = scorer.balanced_accuracy()
        note(f"{heading}: loss {np.mean(losses):.3f}, held-out balanced accuracy {score:.1%}")
    trainable.finish()


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise EdgeproofError(f"The loss became {loss}. Train with a lower --learning-rate.")
