"""A linear probe: the best linear classifier on a frozen network's features."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.spec.significance import balanced_mean
from edgeproof.support.arrays import Array
from edgeproof.support.parallel import core_count

_FOLDS = 5
_C = 10  # scikit-learn's inverse of the penalty, for features of a mean length of 1
_SHARPNESS = 0.1, 10  # the least and the most by which logits are multiplied


@dataclass(frozen=True)
class LinearProbe:
    kernel: Array  # a column for each class
    bias: Array

    @classmethod
    def fit(cls, features: Array, classes: Array) -> Self:
        """Each class must occur, and all count alike."""
        mean = features.mean(0)
        spread = np.linalg.norm(features - mean, axis=1).mean() or 1.0
        fit = LogisticRegression(C=_C, max_iter=300, class_weight="balanced")
        with threadpool_limits(1):  # on such small matrices, more threads only wait for each other
            fit.fit((features - mean) / spread, classes)
        kernel, bias = fit.coef_.T / spread, fit.intercept_
        if len(fit.classes_) == 2:  # scikit-learn then gives only the difference
            kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
        return cls(kernel, bias - mean @ kernel)

    def logits(self, features: Array) -> Array:
        return np.asarray(features @ self.kernel + self.bias)


def features_of(graph: Graph, images: Sequence[Array]) -> Array:
    """A row of the Graph's output for each image, on all cores."""
    share = math.ceil(len(images) / core_count())
    parts = [images[start : start + share] for start in range(0, len(images), share)]
    with ThreadPoolExecutor(len(parts)) as threads:  # LiteRT lets go of the GIL
        rows = list(threads.map(lambda part: Runner(graph)(part)[0], parts))
    return np.concatenate(rows).reshape(len(images), -1)


def folds_of(classes: Array) -> Array:
    """Each sample's fold: a run of its class, since a video's frames and a photo's copies stand together.

    In two folds, they would make every probe look perfect.
    """
    folds = np.empty(len(classes), int)
    for one in np.unique(classes):
        own = np.flatnonzero(classes == one)
        folds[own] = np.arange(len(own)) * _FOLDS // len(own)
    return folds


def cross_validated(features: Array, classes: Array) -> Array:
    """Each sample's logits, from a probe that was fitted without its fold."""
    folds, logits = folds_of(classes), np.empty((len(classes), classes.max() + 1))
    for fold in np.unique(folds):
        own = folds == fold
        logits[own] = LinearProbe.fit(features[~own], classes[~own]).logits(features[own])
    return logits


def log_loss(logits: Array, classes: Array) -> float:
    """At the best temperature, with all classes counting alike. It ranks more surely than accuracy does."""

    def at(sharpness: float) -> float:
        return -balanced_mean(log_softmax(sharpness * logits, 1)[np.arange(len(classes)), classes], classes)

    return float(minimize_scalar(at, bounds=_SHARPNESS).fun)
