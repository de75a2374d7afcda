"""How often the check refuses damaged files, and good ones.

    python -m benchmarks.damage [--cifar DIR --resnet8 FILE] [--boxes] [--draws 100] [--seed 0] [--keep DIR]

Each kind of model is built as a real int8 file, and answers a population of unseen samples, on which any loss
is known. Each kind of damage is then scaled to the edge of each promise, and the check sees folders that are
drawn from the population. Exits 1 if a promise is broken by more than so few draws explain.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.damage.boxes import candidates_in, truths_in
from benchmarks.damage.damages import loss_of, scaled_files
from benchmarks.damage.subjects import (
    Subject,
    box_subject,
    resnet_answers,
    resnet_subjects,
    scene_answers,
    scene_subjects,
)
from benchmarks.in_process import in_this_process
from edgeproof.spec.check import worst_finding, worst_retrained_finding
from edgeproof.spec.evaluator import evaluate
from edgeproof.support.arrays import Array

SAMPLES = 300
SUBSETS = 25, 50, 100, SAMPLES
MOST_PASSED, MOST_REFUSED = 0.05, 0.02  # of damaged files in any pairing, and of all good ones
_BY_CHANCE = 0.001


@dataclass(frozen=True)
class Pairing:
    model: str
    damage: str
    refused: Array  # the share of the folders: with truths, and without


def refused(subject: Subject, answers: Array, count: int, draws: int, retrained: bool = False) -> Array:
    random, output, verdicts = np.random.default_rng(0), subject.output, []
    for _ in range(draws):
        drawn = random.choice(len(answers), count, replace=False)
        [check] = evaluate([output], *_rows(subject, answers, drawn)).result()
        rule = partial(worst_retrained_finding, samples=count) if retrained else worst_finding
        verdicts.append(
            [rule(output, one).exceeds(1) for one in (check, check.model_copy(update={"score": None}))]
        )
    return np.mean(verdicts, 0)


def _rows(subject: Subject, answers: Array, drawn: Array) -> list[list[list[Array | None]]]:
    """The file's, the original's and the truth's. Boxes come a sample at a time, and all else at once."""
    actual, original = answers[drawn], subject.original[drawn]
    truth = None if subject.truth is None else subject.truth[drawn]
    if not subject.has_boxes:
        return [[[actual]], [[original]], [[truth]]]
    columns = candidates_in(actual), candidates_in(original), truths_in(truth)
    return [[[one.packed()] for one in column] for column in columns]


@dataclass(frozen=True)
class Trial:
    """Of one subject."""

    as_built: Pairing
    good: list[Pairing]
    damaged: list[Pairing]
    # The share of folders of each size on which one that has memorized passes. None if it never loses enough.
    students: Array | None

    @classmethod
    def of(cls, subject: Subject, draws: int) -> "Trial":
        def pairing(damage: str, answers: Array, retrained: bool = False) -> Pairing:
            return Pairing(subject.kind, damage, refused(subject, answers, SAMPLES, draws, retrained))

        good, damaged, students = [], [], None
        for damage, harmless, harmful in scaled_files(subject):
            if harmless is not None:
                good.append(pairing(damage, harmless))
            if harmful is not None:
                damaged.append(pairing(damage, harmful, retrained=damage == "memorized"))
            if harmful is not None and damage == "memorized":
                students = 1 - np.array([refused(subject, harmful, size, draws, True) for size in SUBSETS])
        loss = loss_of(subject, subject.int8)
        built = pairing(f"{loss.overall:.1f} points, {loss.relative_error:.1%}", subject.int8)
        return cls(built, good, damaged, students)

    def row(self) -> str:
        def worst(side: int) -> str:
            one = min(self.damaged, key=lambda one: one.refused[side])
            return "100%" if one.refused[side] == 1 else f"{one.refused[side]:.1%}, {one.damage}"

        harmless = np.mean([one.refused for one in self.good], 0)
        cells = [
            self.as_built.model,
            str(len(self.damaged)),
            *map(worst, (0, 1)),
            _both(self.as_built.refused),
            f"{_both(harmless)} of {len(self.good)}",
            "not measured" if self.students is None else _listed(self.students.max(1)),
        ]
        return f"| {' | '.join(cells)} |"


def broken_promises(trials: Sequence[Trial], draws: int) -> Iterator[str]:
    def is_over(share: float, limit: float, count: int) -> bool:
        return bool(binom.sf(round(share * count) - 1, count, limit) < _BY_CHANCE)

    for one in (one for trial in trials for one in trial.damaged):
        if is_over(1 - one.refused.min(), MOST_PASSED, draws):
            yield f"{one.model}, {one.damage}: only {one.refused.min():.0%} are refused"
    good = [one.refused for trial in trials for one in (trial.as_built, *trial.good)]
    if is_over(share := np.mean(good, 0).max(), MOST_REFUSED, draws * len(good)):
        yield f"{share:.1%} of the good files are refused"
    for trial in trials:
        if trial.students is not None and is_over(share := trial.students.max(), MOST_PASSED, draws):
            yield f"{trial.as_built.model}: a memorizer passes on {share:.0%} of some folders"


def _listed(shares: Array) -> str:
    return ", ".join(f"{100 * share:.1f}" for share in shares) + "%"


def _both(shares: Array) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares) + "%"


def _kept(path: Path, make: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    if not path.exists():
        with in_this_process():
            np.savez(path, **make())
    return dict(np.load(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--cifar", type=Path, help="with train/ and test/, for the classifier and the embedding"
    )
    parser.add_argument("--resnet8", type=Path, help="MLPerf Tiny's .h5, for the same")
    parser.add_argument(
        "--boxes", action="store_true", help="the detector, alone: it takes a second a folder"
    )
    parser.add_argument("--draws", type=int, default=100, help="folders for each figure")
    parser.add_argument(
        "--keep", type=Path, help="keep the files' answers here, and take up an earlier run's"
    )
    parser.add_argument("--table", action="store_true", help="print every pairing too")
    parser.add_argument(
        "--seed", type=int, default=0, help="of the scenes, their net, and the class to damage"
    )
    arguments = parser.parse_args()
    seed = arguments.seed
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        scenes = _kept(folder / f"scenes-{seed}.npz", partial(scene_answers, seed))
        subjects = [box_subject(scenes)] if arguments.boxes else list(scene_subjects(scenes))
        if arguments.cifar and arguments.resnet8:
            make = partial(resnet_answers, arguments.resnet8, arguments.cifar)
            subjects += resnet_subjects(_kept(folder / "resnet8.npz", make), seed)
    print(
        "| Model | Damages | Refused, worst pairing, with truths | Without | int8 as built, refused "
        f"| Harmless damage, refused | A memorizer passes, on {', '.join(map(str, SUBSETS))} |"
    )
    print("|---|--:|---|---|--:|--:|--:|")
    trials = []
    for subject in subjects:
        trials.append(trial := Trial.of(subject, arguments.draws))
        print(trial.row(), flush=True)
    good = np.mean([one.refused for trial in trials for one in (trial.as_built, *trial.good)], 0)
    print(f"\nOf all good files, {_both(good)} are refused, with truths / without.")
    for trial in trials if arguments.table else ():
        for title, pairings in (
            ("as built", [trial.as_built]),
            ("harmless", trial.good),
            ("harmful", trial.damaged),
        ):
            for one in pairings:
                print(f"{one.model}, {title}, {one.damage}: {_both(one.refused)} refused")
    if broken := list(broken_promises(trials, arguments.draws)):
        sys.exit("\n".join(broken))


if __name__ == "__main__":
    main()
