"""The metric of scores and values: of a whole output, of each channel, and of each channel's peaks."""

import numpy as np

from edgeproof.spec.figures import Distance
from edgeproof.spec.metrics import FLOAT32_TOLERANCE, Metric, Spread, part_name
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import Answers
from edgeproof.spec.tasks import Tally
from edgeproof.support.arrays import Array

VALUES_LIMIT = 0.1  # an error of a tenth of the spread costs a regressor one point of explained variance
SCORES_LIMIT = 0.2  # only the scores near a threshold turn, so this costs about one point of F1
NAMED_VALUES = 16  # an output up to this wide holds separate quantities, like an age and a weight
_CHANNEL_ROOM = 1.8  # the worst of many channels is about so many times as far off as the whole
# Times a channel's limit, for its peaks and for sparse scores: only those near a threshold turn.
_PEAK_ROOM = 1.4
_LEAST_SCORE_SPREAD = 0.003  # as when one answer in 100,000 is on
_PEAK_SHARE = 0.25  # of its height, that a peak is taken to vary by even if it is alike in all samples
_QUIET = 0.1  # of its siblings' reach. A channel that stays under it is background, which no app reads.


class RelativeError(Metric):
    """For scores and values: the RMS error over how much the output varies between samples.

    The mean answer has 1, and values a fifth too large have 0.2 or more. Each channel is also held to its own
    spread, and so are its peaks, which a mean over a map would hide.
    """

    name = "relative error"

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._peak_spread, self._peak_errors = Spread(), Tally()
        self._lowest: Array = np.array(np.inf)
        self._highest: Array = np.array(-np.inf)

    def add(self, original: Answers, actual: Answers) -> None:
        super().add(original, actual)
        peaks = original.as_read.max(2, keepdims=True)
        self._peak_spread.add(peaks)
        self._peak_errors.add(np.square(actual.as_read.max(2) - peaks[..., 0]))
        self._lowest = np.minimum(self._lowest, original.as_read.min((0, 2)))
        self._highest = np.maximum(self._highest, peaks.max((0, 2)))

    def distance(self) -> Distance:
        """The worst channel counts where it is further off than the whole."""
        pooled = self._pooled_error()
        of_values, of_peaks = self._channel_errors().swapaxes(0, 1)
        # A sample has just one peak, so the hardest sample would speak for them all.
        errors = np.sqrt(np.maximum(of_values.sum(0), of_peaks.sum(0) - of_peaks.max(0)) / len(of_values))
        worst = int(errors.argmax())
        if errors[worst] <= pooled * (1 + FLOAT32_TOLERANCE):
            return self._distance(pooled)
        return self._distance(float(errors[worst]), part=part_name(self.output, worst, len(errors)))

    def harms(self) -> Array:
        whole = self._by_sample(self._squared_errors).sum(1) / self._pooled_variance
        channels = self._channel_errors().reshape(len(whole), -1)
        if _holds_quantities(self.output):  # the worst one stands for the whole
            whole = max(whole, *channels.T, key=np.mean)
        squares = np.column_stack([whole, channels / channel_room(self.output) ** 2])
        return np.asarray(squares / error_limit(self.output) ** 2)

    def judged_variances(self) -> Array:
        """What each channel's errors are set against: its own variance, unless it is background."""
        variances = self._spread.variances
        usual, sizes = np.sqrt(np.median(variances)), np.sqrt(self._spread.mean_squares)
        if _holds_quantities(self.output):
            floors = np.where(self._is_rare, _QUIET * usual, 0)
        else:  # scores are held to one another, and not to the pixels beside them
            of_values = np.where(self._is_rare, usual, _QUIET * np.minimum(sizes, usual))
            floors = np.where(self._is_score, self._is_mostly_off * self._quiet_score, of_values)
        return np.asarray(np.maximum(variances, np.square(floors)))

    def _channel_errors(self) -> Array:
        """Squared, by sample: those of each channel's values, and those of its peak."""
        variances = self.judged_variances()
        heights = self._peak_spread.means - self._spread.means
        peak_variances = np.max([self._peak_spread.variances, variances, np.square(_PEAK_SHARE * heights)], 0)
        is_detection = self._is_mostly_off & (self.output.kind == "values" and not self.output.is_vector)
        of_values = (
            self._by_sample(self._squared_errors) / np.where(is_detection, _PEAK_ROOM**2, 1) / variances
        )
        return np.stack([of_values, self._by_sample(self._peak_errors) / _PEAK_ROOM**2 / peak_variances], 1)

    @property
    def _pooled_variance(self) -> float:
        """Where no score ever comes on, there is only background to be wrong about."""
        least = _LEAST_SCORE_SPREAD**2 if self.output.kind == "scores" else 0
        return float(np.maximum(self._spread.variances, least).sum())

    @property
    def _mean_sizes(self) -> Array:
        return np.asarray(self._sizes[0] / self._count)

    @property
    def _is_rare(self) -> Array:
        """As when three of a channel's values in four are zero."""
        return np.asarray(self._mean_sizes <= np.sqrt(self._spread.mean_squares) / 2)

    @property
    def _is_score(self) -> Array:
        return np.asarray((self._lowest >= 0) & (self._highest <= 1))

    @property
    def _quiet_score(self) -> float:
        reach = 1.0 if self.output.kind == "scores" else self._highest[self._is_score].max(initial=0)
        return float(_QUIET * reach)

    @property
    def _is_mostly_off(self) -> Array:
        """Of the scores."""
        return np.asarray(self._is_score & (self._is_rare | (self._mean_sizes < self._quiet_score)))


def error_limit(output: Output) -> float:
    """The relative error that one point allows."""
    return SCORES_LIMIT if output.kind == "scores" else VALUES_LIMIT


def channel_room(output: Output) -> float:
    """How many times that its worst channel may have."""
    return 1 if _holds_quantities(output) else _CHANNEL_ROOM


def _holds_quantities(output: Output) -> bool:
    return output.kind == "values" and output.size <= NAMED_VALUES
