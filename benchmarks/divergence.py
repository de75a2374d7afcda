"""The check's own KL, for arrays of probabilities."""

from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.model import Output
from edgeproof.support.arrays import Array


def mean_kl(expected: Array, actual: Array) -> float:
    output = Output(name="probabilities", shape=(1, expected.shape[-1]), kind="classes")
    return evaluate([output], [[actual]], [[expected]]).result()[0].distance.value
