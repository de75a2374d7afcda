"""Where a classifier does not say how its photos were read in training, labelled photos may."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.special import entr

from edgeproof.data.images import UnreadableImageError, read_image
from edgeproof.data.photos import Photos
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.inputs import PixelRanges
from edgeproof.models.frontends.network import Network
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.spec.predictions import probabilities
from edgeproof.spec.significance import CLEAR_LEAD, balanced_mean, balanced_z, has_skill
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, track
from edgeproof.support.text import some_of

_SURE_LEAD = 4.0  # standard errors in accuracy alone, against the log loss
_LAST_LEAD = 1.25  # once no photo is left, over a reading that does worse than guessing by the classes' sizes
_PROMISING_LEAD = 1.0  # a rival of the default with less is not tried on more photos
_PHOTOS_A_ROUND = 100
_MOST_PHOTOS = 2000
_LEAST_PROBABILITY = 1e-4  # so that no one photo decides a log loss

Reading = tuple[ImageInput, Labels]


class Trial:
    """Readings are scored by balanced accuracy and log loss, in rounds, until one is left."""

    def __init__(
        self, network: Network, spec: ModelSpec, photos: Photos, ranges: PixelRanges, orders: Sequence[Labels]
    ) -> None:
        self._network, self._spec, self._ranges, self._orders = network, spec, ranges, orders
        self._photos = photos.sample(_MOST_PHOTOS, seed=0, evenly=True)
        self._truths = {order: np.array(self._photos.classes(order)) for order in orders}
        self._answers: dict[ImageInput, dict[int, Array]] = defaultdict(dict)  # by the photo's index
        self._unreadable: set[int] = set()
        self._count = 0  # of the photos that the present round reaches
        self._images = {
            name: spec.inputs[0].model_copy(update={"normalization": one})
            for name, one in ranges.candidates.items()
        }

    def shows_skill(self) -> bool:
        """Whether any reading does clearly better than guessing."""
        readings = self._readings()
        for _ in self._rounds(readings):
            if any(self._is_skilled(reading) for reading in readings):
                return True
            if self._count >= 4 * _PHOTOS_A_ROUND:
                break
        return False

    @property
    def leader(self) -> Reading:
        """The winner, or one of those that tie."""
        return self._finalists[0]

    def clear_winner(self) -> Reading:
        """The pixel range and the order of the labels."""
        left, presumed = self._finalists, self._images.get(self._ranges.presumed or "")
        (image, order), model = left[0], self._network.name
        if len(dict(left)) > 1:
            raise self._ranges.undecided(len(self._photos), self._range_scores())
        if len(left) > 1:
            raise EdgeproofError(
                f"The classes of {model} may be in Keras's order ({some_of(list(order.names), 4)}) or in "
                f"that of their numbers, and {len(self._photos)} photos do not tell. Pass --labels FILE."
            )
        if image == presumed:
            self._ranges.without_photos()
        else:
            name = next(name for name, one in self._images.items() if one == image)
            note(f"Using --pixels {name}, which clearly {self._grounds(left[0])}.")
        return image, order

    def better_resizing(
        self, image: ImageInput, order: Labels, changes: Mapping[str, Mapping[str, Any]]
    ) -> ImageInput:
        """`image`, unless one of the changes to its preprocessing clearly scores better."""
        default = image, order
        options = {
            image.model_copy(update={"preprocess": image.preprocess.model_copy(update=change)}): option
            for option, change in changes.items()
        }
        left = [default, *((rival, order) for rival in options if rival != image)]
        for _ in self._rounds(left):
            best = max(left, key=self._accuracy)
            if self._lead(best, default) >= CLEAR_LEAD:
                note(
                    f"Using {options[best[0]]}, which clearly scores better: "
                    f"{self._accuracy(best):.0%} against {self._accuracy(default):.0%}."
                )
                return best[0]
            left[1:] = [one for one in left[1:] if self._is_promising(one, [default])]
            if len(left) == 1:
                break
        return image

    @cached_property
    def _finalists(self) -> list[Reading]:
        left, presumed = self._readings(), self._images.get(self._ranges.presumed or "")
        for _ in self._rounds(left) if len(left) > 1 else ():
            left[:] = [one for one in left if not any(self._beats(other, one) for other in left)] or left
            if defaults := [one for one in left if one[0] == presumed]:
                left[:] = [one for one in left if one in defaults or self._is_promising(one, defaults)]
            if len(left) == 1:
                break
        return [one for one in left if one[0] == presumed] or left

    def _readings(self) -> list[Reading]:
        return [
            (image, order)
            for image, order in product(self._images.values(), self._orders)
            if isinstance(image, ImageInput)
        ]

    def _rounds(self, left: list[Reading]) -> Iterator[None]:
        """Before each, the readings that are `left` have seen more photos, each decoded once for all."""
        for start in range(0, len(self._photos), _PHOTOS_A_ROUND):
            self._count = min(start + _PHOTOS_A_ROUND, len(self._photos))
            for index in track(
                range(start, self._count), f"Trying {len(left)} ways to preprocess the photos"
            ):
                try:
                    self._answer(index, [image for image in dict(left) if index not in self._answers[image]])
                except UnreadableImageError:  # the build tells of it
                    self._unreadable.add(index)
            if self._seen:
                yield

    def _answer(self, index: int, images: Sequence[ImageInput]) -> None:
        if not images:
            return
        photo, output = read_image(self._photos.photos[index].path), self._spec.outputs[0]
        pixels = {resize: resize.apply(photo) for resize in {image.preprocess for image in images}}
        as_given = output.model_copy(update={"logits": output.logits or bool(output.added)})
        for image in images:
            adapter = Adapter(self._network, self._spec.model_copy(update={"inputs": (image,)}))
            values = self._runner.on_sample(adapter.batches((pixels[image.preprocess],)))[0]
            self._answers[image][index] = np.nan_to_num(probabilities(as_given, values)[0]).astype(np.float32)

    @cached_property
    def _runner(self) -> Runner:
        """Several times as fast as the original."""
        return Runner(self._network.graph)

    @property
    def _seen(self) -> list[int]:
        return [index for index in range(self._count) if index not in self._unreadable]

    def _outcome(self, reading: Reading, seen: list[int] | None = None) -> tuple[Array, Array]:
        """Each photo's probabilities, and its class."""
        (image, order), seen = reading, seen or self._seen
        return np.array([self._answers[image][index] for index in seen]), self._truths[order][seen]

    def _hits(self, reading: Reading, seen: list[int] | None = None) -> Array:
        answers, classes = self._outcome(reading, seen)
        return np.asarray(answers.argmax(1) == classes, np.float64)

    def _log_losses(self, reading: Reading, seen: list[int] | None = None) -> Array:
        answers, classes = self._outcome(reading, seen)
        return np.asarray(-np.log(np.maximum(answers[np.arange(len(classes)), classes], _LEAST_PROBABILITY)))

    def _classes(self) -> Array:
        return self._truths[self._orders[0]][self._seen]

    def _accuracy(self, reading: Reading) -> float:
        return balanced_mean(self._hits(reading), self._classes())

    def _lead(self, reading: Reading, other: Reading) -> float:
        return balanced_z(self._hits(reading) - self._hits(other), self._classes())

    def _is_promising(self, rival: Reading, defaults: Sequence[Reading]) -> bool:
        return all(self._lead(rival, default) >= _PROMISING_LEAD for default in defaults)

    def _is_skilled(self, reading: Reading) -> bool:
        answers, classes = self._outcome(reading)
        return has_skill(answers.argmax(1), classes, answers.shape[1])

    def _beats(self, reading: Reading, other: Reading) -> bool:
        lead = self._lead(reading, other)
        lead_in_loss = balanced_z(self._log_losses(other) - self._log_losses(reading), self._classes())
        if lead >= (CLEAR_LEAD if lead_in_loss >= _PROMISING_LEAD else _SURE_LEAD):
            return True
        # Too wide a range often keeps a ReLU net's accuracy, but makes it sure of its mistakes.
        # Where it makes none it has the better loss, so being surer is not enough.
        errs_less = lead >= _PROMISING_LEAD or self._cost_of_mistakes(reading) < self._cost_of_mistakes(other)
        is_plausible = errs_less and lead > -CLEAR_LEAD and self._is_sound(reading)
        return is_plausible and lead_in_loss >= self._lead_needed_over(other)

    def _cost_of_mistakes(self, reading: Reading) -> float:
        return balanced_mean(self._log_losses(reading) * (1 - self._hits(reading)), self._classes())

    def _is_sound(self, reading: Reading) -> bool:
        even_guess = math.log(len(reading[1]))
        loss = balanced_mean(self._log_losses(reading), self._classes())
        return loss < even_guess and self._is_skilled(reading)

    def _lead_needed_over(self, reading: Reading) -> float:
        """A model that was trained on these uneven classes has a poor balanced loss in its own range."""
        shares = np.bincount(self._classes()) / len(self._seen)
        beats_guessing = self._log_losses(reading).mean() < entr(shares).sum()
        return CLEAR_LEAD if beats_guessing or self._count < len(self._photos) else _LAST_LEAD

    def _grounds(self, winner: Reading) -> str:
        """The figure by which it beat each other range, on the photos that both were tried on."""
        (image, order), losses = winner, []
        for name, other in self._images.items():
            assert isinstance(other, ImageInput)
            rival, seen = (other, order), list(self._answers[other])
            classes = self._truths[order][seen]
            lead = balanced_z(self._hits(winner, seen) - self._hits(rival, seen), classes)
            if other != image and lead < CLEAR_LEAD:
                own, theirs = (balanced_mean(self._log_losses(one, seen), classes) for one in (winner, rival))
                losses.append(f"{own:.3g} against {theirs:.3g} for {name}")
        if not losses:
            return f"scores best: {self._range_scores()}"
        return f"has a lower log loss: {', '.join(losses)}. Accuracy does not decide: {self._range_scores()}"

    def _range_scores(self) -> str:
        """Each range's balanced accuracy in its best order, on the photos that it was tried on."""
        scores = {}
        for name, image in self._images.items():
            assert isinstance(image, ImageInput)
            outcomes = (self._outcome((image, order), list(self._answers[image])) for order in self._orders)
            scores[name] = max(
                balanced_mean(answers.argmax(1) == classes, classes) for answers, classes in outcomes
            )
        return ", ".join(f"{name} {score:.0%}" for name, score in scores.items())
