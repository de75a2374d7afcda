"""The samples that a build calibrates on, and the others that it is checked on. Near copies go together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgeproof.data import Dataset, open_dataset
from edgeproof.data.samples import Samples
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, HELD_OUT_PHOTOS, stand_in_samples
from edgeproof.models.source import Source, ZooNet
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

_MOST_UNLABELLED_CHECKS = 200
_STAND_INS = 96, 48  # to calibrate on, and to check on
_UNTRAINED_STAND_INS = 16, 6  # such a file is only timed
_CALIBRATING_SHARE = 0.75
_CALIBRATING_SHARE_OF_DATA = 0.5  # accuracy needs more samples than a distance does
_SPARE = 4  # times as many as are wanted are looked at, since some may be near copies
_FEWEST_TO_CALIBRATE = 20


@dataclass(frozen=True)
class Sampling:
    data: Dataset | None
    calibration: Dataset | None
    calibrates: bool  # whether there is an int8 network to make
    most: int  # to calibrate on
    seed: int

    @classmethod
    def of(cls, data: Path | None, calibration: Path | None, calibrates: bool, most: int, seed: int) -> Self:
        """A data set with splits is scored on its val, and calibrated on its train."""
        scored = open_dataset(data) if data else None
        own = open_dataset(calibration, "train") if calibration else None
        if scored and calibrates and not own:
            own = scored.for_calibration()
        return cls(scored, own, calibrates, most, seed)

    def candidates(self) -> list[Dataset]:
        """All that may be used: of a large calibration set, only a sample. No photo is decoded yet."""
        own, data = self.calibration, self.data
        if own and data:
            own = own.without(data).sample(_SPARE * self.most, self.seed)
        elif own:
            own = own.sample(self.most + _MOST_UNLABELLED_CHECKS, self.seed)
        return list(filter(None, (data, own)))

    def choose(self, source: Source, folder: Path) -> tuple[Samples | None, Samples]:
        """To calibrate on, if any are needed, and to check on. Each is decoded once, into `folder`."""
        assert source.spec
        spec, trained = source.spec, source.weights.trained
        if self.data:
            self.data.note_unscored(spec)
        calibrating, checking = self._datasets(source)
        counts = _STAND_INS if trained else _UNTRAINED_STAND_INS
        if checking:
            labelled = trained and bool(self.data or source.calibration_has_classes)
            checked = checking.decoded(spec, folder / "checking", labelled)
        else:
            checked = stand_in_samples(spec, HELD_OUT_PHOTOS, counts[1], self.seed)
        if calibrating:
            return calibrating.decoded(spec, folder / "calibration"), checked
        if self.calibrates:
            return stand_in_samples(spec, CALIBRATION_PHOTOS, counts[0], self.seed), checked
        return None, checked

    def _datasets(self, source: Source) -> tuple[Dataset | None, Dataset | None]:
        """None where stand-ins serve."""
        data, own = self.data, self.calibration
        if not self.calibrates:
            return None, data or (own and own.sample(_MOST_UNLABELLED_CHECKS, self.seed))
        # The zoo's weights are known to do well on stand-ins. A user's do better on real photos.
        suit_stand_ins = source.imagenet and (isinstance(source.net, ZooNet) or not data)
        if not own and (suit_stand_ins or not source.weights.trained):
            return None, data
        pools = self.candidates()
        if not pools:
            raise _no_samples(source)
        if len(pools) == 2 and (apart := self._apart(pools[1], pools[0])):
            if apart.root == pools[0].root:
                note(f"Calibrating on {apart.origin()} of the train split, and checking on the val split.")
            return apart, data
        return self._split(pools[0], _CALIBRATING_SHARE_OF_DATA if data else _CALIBRATING_SHARE)

    def _apart(self, own: Dataset, data: Dataset) -> Dataset | None:
        """Those to calibrate on that have no near copy in `data`, unless that leaves too few."""
        assert self.calibration
        first = self.calibration.without(data).sample(self.most, self.seed)
        if len(apart := first.apart_from(data)) == len(first):
            return first
        if len(own) > len(first):
            apart = own.apart_from(data).sample(self.most, self.seed)
        scored = "its val split" if own.root == data.root else data.root
        note(f"Some {own.kind} of {own.root} are near-duplicates of those in {scored}, and are left out.")
        return apart if len(apart) >= min(_FEWEST_TO_CALIBRATE, len(first) / 2) else None

    def _split(self, pool: Dataset, share: float) -> tuple[Dataset, Dataset]:
        count = max(1, min(_SPARE * self.most, int(share * len(pool))))
        split = pool.split(count, self.seed, self.most)
        calibrating, rest = split.filled, split.rest
        if not rest:
            raise EdgeproofError(
                f"{pool.root} has too few different {pool.kind} to calibrate on some and check on others. "
                "Give it 20 or more."
            )
        note(f"Calibrating on {calibrating.origin()} from {pool.root}, and checking on {len(rest)} others.")
        return calibrating, rest


def _no_samples(source: Source) -> EdgeproofError:
    assert source.spec
    if source.spec.image:
        return EdgeproofError(
            f"int8 needs photos like those that {source.name} was trained on. "
            "Pass --calibration DIR, or --data DIR with a folder for each class."
        )
    names = some_of([end.name for end in source.spec.inputs])
    return EdgeproofError(
        f"int8 needs samples of {names} like those that {source.name} was trained on. "
        "Pass --calibration X.npy, or an .npz with an array for each input."
    )
