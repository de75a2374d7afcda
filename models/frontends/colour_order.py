"""Whether a model takes RGB or BGR, by how near each brings it to the ground truth of any kind of output."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.arrays import Arrays
from edgeproof.data.photos import Photos
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.network import Network
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.predictions import by_position, probabilities
from edgeproof.spec.significance import CLEAR_LEAD, balanced_mean, balanced_z, class_weights
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, track

_ROUNDS = 0, 50, 100, 200, 400, 800  # the samples seen so far
DOUBTFUL_LEAD = 2.0  # standard errors: too many to pass over, and too few to act on
_SUPPORTING_LEAD = 1.0  # in decisions, which are the noisier figure
LEAST_GAIN = 0.05  # of the squared error. A model that hardly uses colour is left as it is.
_SKILLED = 0.9  # of the squared error that the same answers have when they are shuffled


def in_order(spec: ModelSpec, bgr: bool) -> ModelSpec:
    inputs = (
        end.model_copy(update={"normalization": end.normalization.in_order(bgr)})
        if isinstance(end, ImageInput) and end.preprocess.channels == 3 and end.normalization
        else end
        for end in spec.inputs
    )
    return spec.model_copy(update={"inputs": tuple(inputs)})


def has_ground_truth(data: Dataset | None, spec: ModelSpec) -> bool:
    if isinstance(data, Arrays):
        return any(data.for_output(output.name, spec.outputs[0].name) for output in spec.outputs)
    if not isinstance(data, Photos) or data.splits:
        return False
    has_classes = any(output.kind != "values" for output in spec.outputs)
    return bool(data.headers or (has_classes and (data.names or data.has_masks)))


def order_wins(network: Network, spec: ModelSpec, data: Dataset, bgr: bool) -> bool:
    """Whether this order clearly beats the other one. If it is only likely to, the user is asked."""
    verdict = None
    for verdict in _rounds(network, spec, data, bgr):
        if verdict.is_lost or verdict.is_won:
            break
    if not verdict or not verdict.is_likely:
        return False
    other = "RGB" if bgr else "BGR"
    figures = f"on {verdict.count} {data.kind}, its squared error is {verdict.gain:.0%} lower than in {other}"
    take_order(network.name, bgr, figures, verdict.is_won)
    return True


def take_order(model: str, bgr: bool, figures: str, is_clear: bool) -> None:
    """Tells the user of the order that scores better or, unless it clearly does, asks them."""
    flag, order = ("--bgr", "BGR") if bgr else ("--no-bgr", "RGB")
    if not is_clear:
        raise EdgeproofError(
            f"{model} may take {order}: {figures}, but that could be chance. "
            "Pass --bgr if it was trained on BGR, as OpenCV reads photos, or else --no-bgr."
        )
    note(f"Using {flag}, which clearly scores better: {figures}. The files still take RGB.")


class _Errors:
    """Of one order's answers to one output, sample by sample."""

    def __init__(self) -> None:
        self.squared: list[float] = []  # of probabilities, that is the Brier score
        self.decided: list[float] = []  # the same for its decisions, which mere doubt does not improve
        self._sums: Array | float = 0.0  # of the answers and of the truths
        self._squares = 0.0

    def add(self, output: Output, values: Array, truth: Array) -> None:
        answers, targets = _paired(output, np.nan_to_num(values), truth)
        self.squared.append(np.square(answers - targets).sum())
        self.decided.append(np.square(_decided(output, answers) - targets).sum())
        self._sums += np.stack([answers, targets])
        self._squares += np.square(answers).sum() + np.square(targets).sum()

    @property
    def shows_skill(self) -> bool:
        """Of two ways to be wrong, one is always the better."""
        answers, targets = np.asarray(self._sums) / len(self.squared)
        if_shuffled = self._squares / len(self.squared) - 2 * np.vdot(answers, targets)
        return bool(np.mean(self.squared) < _SKILLED * if_shuffled)


@dataclass(frozen=True)
class _Verdict:
    """On one order against the other. Each class counts alike."""

    count: int
    gain: float  # as a share of the other's squared error
    gain_error: float  # its standard error
    lead: float  # in standard errors
    lead_in_decisions: float
    shows_skill: bool

    @classmethod
    def of(cls, own: _Errors, other: _Errors, classes: Array) -> "_Verdict":
        gains = np.subtract(other.squared, own.squared)
        shares = gains / (balanced_mean(np.array(other.squared), classes) or 1.0)
        return cls(
            count=len(classes),
            gain=balanced_mean(shares, classes),
            gain_error=float(np.linalg.norm(class_weights(classes) * shares)),
            lead=balanced_z(gains, classes),
            lead_in_decisions=balanced_z(np.subtract(other.decided, own.decided), classes),
            shows_skill=own.shows_skill,
        )

    @property
    def is_lost(self) -> bool:
        return self.gain + DOUBTFUL_LEAD * self.gain_error < LEAST_GAIN

    @property
    def is_likely(self) -> bool:
        is_better = self.shows_skill and self.gain >= LEAST_GAIN and self.lead_in_decisions > 0
        return is_better and self.lead >= DOUBTFUL_LEAD

    @property
    def is_won(self) -> bool:
        return self.is_likely and self.lead >= CLEAR_LEAD and self.lead_in_decisions >= _SUPPORTING_LEAD


def _rounds(network: Network, spec: ModelSpec, data: Dataset, bgr: bool) -> Iterator[_Verdict]:
    """On ever more samples, by the first output that has a ground truth."""
    runners = [Runner(Adapter(network, in_order(spec, order)).graph()) for order in (bgr, not bgr)]
    errors, classes = (_Errors(), _Errors()), []
    pool = data.sample(_ROUNDS[-1], seed=0, evenly=True)
    shuffled = random.Random(0).sample(range(len(pool)), len(pool))
    for start, stop in pairwise(_ROUNDS):
        if not (chosen := shuffled[start:stop]):
            return
        for sample, truths in track(pool.take(chosen).examples(spec), "Trying RGB and BGR", len(chosen)):
            known = [(index, truth) for index, truth in enumerate(truths) if truth is not None]
            if not known:
                return
            index, truth = known[0]
            for runner, own in zip(runners, errors, strict=True):
                own.add(spec.outputs[index], runner.on_sample(sample)[index], truth)
            classes.append(truth.item() if truth.size == 1 and truth.dtype.kind == "i" else 0)
        yield _Verdict.of(*errors, np.array(classes))


def _paired(output: Output, values: Array, truth: Array) -> tuple[Array, Array]:
    """By position, what the model answers and what it should. An unlabelled pixel is 0 in both."""
    answers = probabilities(output, values)
    if truth.dtype.kind != "i":
        return answers, by_position(output, truth)
    targets = truth.reshape(-1, 1) == np.arange(answers.shape[1])
    return answers * targets.any(1, keepdims=True), targets.astype(np.float64)


def _decided(output: Output, answers: Array) -> Array:
    if output.kind == "values":
        return answers
    least = answers.max(1, keepdims=True) if output.kind == "classes" else 0.5
    return np.asarray((answers >= least) & (answers > 0), np.float64)
