"""Which backbone, depth and size serve the photos best within a budget, by cross-validated linear probes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeproof.export.training.augmentation import resized
from edgeproof.export.training.classification import Examples, mirror_keeps_classes
from edgeproof.export.training.probe import LinearProbe, cross_validated, features_of, folds_of, log_loss
from edgeproof.export.training.selection import ANY_MODEL
from edgeproof.export.training.selection.backbones import (
    FULL_SIZE,
    NARROW,
    USUAL,
    Backbone,
    Candidate,
    Net,
    source_of,
)
from edgeproof.export.training.selection.sizing import Sizer
from edgeproof.models import catalog
from edgeproof.models.request import ModelRequest
from edgeproof.spec.significance import balanced_mean
from edgeproof.spec.tradeoff import Probed
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import note, step

# A backbone that must shrink under this size is outdone by a faster one, and a slower one more so.
_CRAMPED = 128
_TINY = 96  # under which a network had perhaps better give up layers than more pixels
_TIMED = 200  # photos, beside which loading a network takes little
_NEARLY = 1.15  # times the least log loss
_FASTER = 2  # times, for a row that shows what a tighter budget would cost


class Backbones:
    """Each is loaded when it is first wanted. One whose weights cannot be had is left out."""

    def __init__(self, request: ModelRequest) -> None:
        self._request, self._loaded = request, dict[Net, Backbone | None]()
        is_named = request.model != ANY_MODEL
        self.named = Net(catalog.find(request.model).name, request.width or 1.0) if is_named else None

    def get(self, net: Net) -> Backbone | None:
        if net not in self._loaded:
            self._loaded[net] = self._load(net)
        return self._loaded[net]

    @property
    def left_out(self) -> tuple[str, ...]:
        return tuple(str(net) for net, backbone in self._loaded.items() if not backbone)

    def _load(self, net: Net) -> Backbone | None:
        request = self._request
        if net == self.named:
            return Backbone(net, source_of(net, request))
        resizing = {name: getattr(request, name) for name in ("resize", "crop", "resample", "pad_color")}
        try:
            source = source_of(net, ModelRequest(net.name, seed=request.seed, **resizing))
        except EdgeproofError as error:
            note(f"Leaving out {net}: {str(error).partition('. ')[0]}.")
            return None
        return Backbone(net, source)


class Prober:
    """Each candidate's features are computed once."""

    def __init__(self, examples: Examples) -> None:
        self._examples, self._features = examples, dict[Candidate, Array]()
        self.photos = len(examples)

    def seconds_a_photo(self, candidate: Candidate) -> float:
        """On all cores."""
        some, started = self._examples.pixels[:_TIMED], time.monotonic()
        _features(candidate, some)
        return (time.monotonic() - started) / len(some)

    def probe(self, candidate: Candidate) -> LinearProbe:
        return LinearProbe.fit(self._features_of(candidate), self._examples.classes)

    def scores(self, candidate: Candidate) -> tuple[float, float]:
        """Its balanced accuracy in percent, and its log loss."""
        classes = self._examples.classes
        logits = cross_validated(self._features_of(candidate), classes)
        return 100 * balanced_mean(logits.argmax(1) == classes, classes), log_loss(logits, classes)

    def mirror_keeps_classes(self, candidate: Candidate) -> bool:
        """On one fold."""
        features, classes = self._features_of(candidate), self._examples.classes
        is_unseen = folds_of(classes) == 0
        probe = LinearProbe.fit(features[~is_unseen], classes[~is_unseen])
        unseen = self._examples.subset(np.flatnonzero(is_unseen))

        def right(mirrored: bool) -> Array:
            own = _features(candidate, Lazy(np.fliplr, unseen.pixels)) if mirrored else features[is_unseen]
            return np.asarray(probe.logits(own).argmax(1) == unseen.classes)

        return mirror_keeps_classes(right, unseen.classes)

    def _features_of(self, candidate: Candidate) -> Array:
        if candidate not in self._features:
            self._features[candidate] = _features(candidate, self._examples.pixels)
        return self._features[candidate]


def _features(candidate: Candidate, pixels: Sequence[Array]) -> Array:
    return features_of(candidate.features, Lazy(partial(resized, preprocess=candidate.preprocess), pixels))


@dataclass
class Ranker:
    backbones: Backbones
    sizer: Sizer
    prober: Prober
    limits: Array
    size: int | None  # if the user has fixed it
    deadline: float  # by `time.monotonic`, after which the best so far stands

    def __post_init__(self) -> None:
        self.probed: dict[Candidate, Probed] = {}

    def best(self) -> Candidate | None:
        """Of those that fit. None if none does."""
        for backbone in self._worth_trying():
            with step(f"Fitting {backbone.net} to the budget"):
                for candidate in self._largest_of(backbone):
                    self.rank(candidate)
        return min(self.probed, key=lambda one: self.probed[one].log_loss, default=None)

    def best_student(self) -> Candidate:
        """The largest input among the nearly best: a teacher can make up for features, but not for pixels."""
        losses = {one: found.log_loss for one, found in self.probed.items() if found.fits}
        near = (one for one, loss in losses.items() if loss <= _NEARLY * min(losses.values()))
        return max(near, key=lambda one: (one.size, -losses[one]))

    def add_faster(self, best: Candidate) -> None:
        sizes = next(sizes for sizes in best.backbone.candidates(self.size) if best in sizes)
        self.rank(min(sizes, key=lambda one: abs(_FASTER * one.size**2 - best.size**2)))

    def rank(self, candidate: Candidate) -> Probed:
        if candidate not in self.probed:
            costs, net = self.sizer.costs(candidate), candidate.backbone.net
            accuracy, loss = self.prober.scores(candidate)
            self.probed[candidate] = Probed(
                backbone=net.name,
                width=net.width,
                depth=candidate.depth,
                cut_to=sum(op.is_layer for op in candidate.features.ops) if candidate.is_cut else None,
                size=candidate.size,
                costs=costs,
                fits=costs.fits(self.limits),
                accuracy=accuracy,
                log_loss=loss,
            )
        return self.probed[candidate]

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _worth_trying(self) -> Iterator[Backbone]:
        """Ever slower ones while there is room for them, and then narrow ones if there was little."""
        if named := self.backbones.named:
            yield from filter(None, [self.backbones.get(named)])
            return
        for backbone in filter(None, map(self.backbones.get, USUAL)):
            yield backbone
            # The first two are near in speed, and which of them wins depends on the photos.
            if backbone.net != USUAL[0] and not (self._has_room(backbone) and self.has_time):
                break
        if all(one.is_cut or one.size < _TINY for one in self.probed):
            yield from filter(None, map(self.backbones.get, NARROW))

    def _has_room(self, backbone: Backbone) -> bool:
        enough = min(_CRAMPED, self.size or FULL_SIZE)
        return any(one.backbone is backbone and one.size >= enough for one in self.probed)

    def _largest_of(self, backbone: Backbone) -> Iterator[Candidate]:
        by_depth = list(backbone.candidates(self.size))
        if not (deepest := self.sizer.largest(by_depth, self.limits)):
            return
        yield deepest
        if deepest.size < _TINY and not self.size:
            roomier = [[one for one in sizes if one.size >= _TINY] for sizes in by_depth]
            yield from filter(None, [self.sizer.largest(roomier, self.limits)])
