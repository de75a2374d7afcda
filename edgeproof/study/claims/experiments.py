"""The claims that need training. Within each comparison, every net gets the same photos, steps and seed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import keras
import numpy as np
from scipy.stats import ttest_ind

from edgeproof.data.photos import Photos
from edgeproof.export.training.classification import Examples, Hyperparameters, Scorer, fit
from edgeproof.export.training.trainables import KerasTrainable
from edgeproof.models.zoo import assemble
from edgeproof.spec.preprocess import Preprocess
from edgeproof.spec.significance import mcnemar_z
from edgeproof.study.claims.claim import SLACK, Verdict
from edgeproof.study.claims.nets import source_of
from edgeproof.study.claims.probes import gradient_gain, responses_of, shortcut_gain
from edgeproof.study.findings import Experiment
from edgeproof.support.arrays import Array

_SHUFFLENET, _MOBILENET = "shufflenet_v1 width=0.5 size=64", "mobilenet_v1 width=0.25 size=64"
_UNSHUFFLED = f"{_SHUFFLENET} shuffle=false"
_DEEP = {"post-activation": "resnet1202_cifar", "pre-activation": "preresnet110_cifar"}
# On 20,000 photos, each comparison takes about a quarter of an hour on two cores.
_MOBILE = Hyperparameters(epochs=6, batch=64, learning_rate=3e-3, mirror=True, seed=0)
_DEPTH = replace(_MOBILE, epochs=1, batch=32)
_WEAKER = ("resnet20", "plain20"), ("resnet56", "plain56"), ("resnet56", "resnet20")
_CLEAR = 2.0  # standard errors
_PROBE_PHOTOS = 8


class ExperimentRunner:
    def __init__(self, train: Photos, test: Photos, folder: Path, depth: int) -> None:
        """`folder` is for checkpoints. `depth` is that of the nets whose gradient is taken."""
        self._train, self._test, self._folder, self._depth = train, test, folder, depth
        self._labels = train.class_names()
        self._examples: dict[Preprocess, tuple[Examples, Examples]] = {}

    def run(self) -> tuple[Experiment, ...]:
        return (*self._mobile(), *self._plain_and_residual(), self._gradient())

    def _mobile(self) -> list[Experiment]:
        right = {}
        for net in (_SHUFFLENET, _MOBILENET, _UNSHUFFLED):
            trainable, (_, test) = self._trained(net, _MOBILE)
            right[net] = Scorer(trainable, test).right()

        def against(rival: str, says: str, source: str, published: str) -> Experiment:
            return Experiment(
                says=says,
                source=source,
                published=published,
                method=self._method(_MOBILE) + f" Error on {len(self._test):,} test photos.",
                figures={f"{net}, error %": _error(right[net]) for net in (_SHUFFLENET, rival)},
                verdict=_beats(right[_SHUFFLENET], right[rival]),
            )

        return [
            against(
                _MOBILENET,
                "ShuffleNet errs less than MobileNet at equal MACs",
                "ShuffleNet, Tables 2 and 5",
                "43.2% against 49.4% error on ImageNet",
            ),
            against(
                _UNSHUFFLED,
                "The channel shuffle lowers the error",
                "ShuffleNet, Table 3",
                "43.2% against 45.7% error on ImageNet",
            ),
        ]

    def _plain_and_residual(self) -> list[Experiment]:
        right, responses = {}, {}
        for net in ("plain20", "plain56", "resnet20", "resnet56"):
            trainable, (train, _) = self._trained(f"{net}_cifar", _DEPTH)
            seen = train.first(len(self._test))
            right[net], responses[net] = (
                Scorer(trainable, seen).right(),
                responses_of(trainable.model, next(seen.in_order())),
            )
        plain, residual = (
            _beats(right["plain20"], right["plain56"]),
            _beats(right["resnet20"], right["resnet56"]),
        )
        mean = {net: fmean(values) for net, values in responses.items()}
        weaker = {_weaker(responses[net], responses[other]) for net, other in _WEAKER}
        return [
            Experiment(
                says="Plain nets get worse with depth, in training error too. Residual ones do not",
                source="Deep Residual Learning, section 4.2",
                published="CIFAR-10, at 20 and 56 layers",
                method=self._method(_DEPTH) + f" Error on {len(seen):,} training photos.",
                figures={f"{net}, error %": _error(values) for net, values in right.items()},
                verdict="does not hold here" if residual == "holds" else plain,
            ),
            Experiment(
                says="Residual branches respond more weakly than plain layers, and more so in deeper nets",
                source="Deep Residual Learning, Figure 7",
                published="the standard deviation after each BN",
                method="The same four nets. The mean over their layers.",
                figures=mean,
                series=responses,
                verdict=next(one for one in ("does not hold here", "inconclusive", "holds") if one in weaker),
            ),
        ]

    def _gradient(self) -> Experiment:
        figures = {}
        for title, name in _DEEP.items():
            model, (train, _) = self._fresh(f"{name} depth={self._depth}")
            batch = train.take(np.arange(_PROBE_PHOTOS)), train.classes[:_PROBE_PHOTOS]
            figures[f"{title}, by all paths"] = gradient_gain(model, *batch)
            figures[f"{title}, by shortcuts"] = shortcut_gain(model, *batch)
        least = min(gain for title, gain in figures.items() if title.startswith("pre-activation"))
        return Experiment(
            says="With pre-activation the gradient reaches the first layer undiminished, even at 1001 layers",
            source="Identity Mappings in Deep Residual Networks, section 2",
            published="derived, not measured",
            method=f"Untrained nets of {self._depth} layers, on {_PROBE_PHOTOS} photos. The norm of the "
            "loss's gradient at the first convolution's output, over that at the last block's. "
            "'By shortcuts' is the same across the first stage, for the part that passes through no branch.",
            figures=figures,
            verdict="holds" if least >= SLACK else "does not hold here",
        )

    def _fresh(self, net: str) -> tuple[keras.Model, tuple[Examples, Examples]]:
        source = source_of(net).as_classifier(labels=self._labels)
        whole = source.preprocess.model_copy(update={"fraction": 1.0})
        if whole not in self._examples:
            train, test = (Examples.of(photos, whole, self._labels) for photos in (self._train, self._test))
            self._examples[whole] = train, test
        keras.utils.set_random_seed(0)
        return assemble(source), self._examples[whole]

    def _trained(
        self, net: str, settings: Hyperparameters
    ) -> tuple[KerasTrainable, tuple[Examples, Examples]]:
        model, (train, test) = self._fresh(net)
        trainable = KerasTrainable(model)
        glimpse = test.first(200)  # for the progress lines alone
        checkpoint = self._folder / f"{source_of(net).name}.{settings.epochs}x{settings.batch}.npz"
        fit(net, trainable, train, glimpse, settings, checkpoint)
        return trainable, (train, test)

    def _method(self, settings: Hyperparameters) -> str:
        photos = len(self._train)
        return (
            f"{settings.steps(photos):,} steps, each on {settings.batch} of {photos:,} photos, with one seed."
        )


def _error(right: Array) -> float:
    return 100 * float(1 - right.mean())


def _beats(right: Array, other_right: Array) -> Verdict:
    return _by_errors(mcnemar_z(right, other_right))


def _weaker(responses: Sequence[float], others: Sequence[float]) -> Verdict:
    """Each layer counts as one sample."""
    return _by_errors(ttest_ind(others, responses, equal_var=False).statistic)


def _by_errors(z: float) -> Verdict:
    return "holds" if z > _CLEAR else "does not hold here" if z < -_CLEAR else "inconclusive"
