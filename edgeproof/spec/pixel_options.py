"""What `--pixels`, `--mean`, `--std` and `--bgr` say that a model takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeproof.spec.choices import ChannelValues
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

EVERY_IMAGE = ""  # in place of an input's name
_UNITS = {
    "0..1": 255.0,
    "0..255": 1.0,
}  # the ranges that a mean and a std may be in, and their size in pixels
_LEAST_STD = 0.02  # photos vary by ten times that, and ncnn's factors, 1/58 to 1/255, are all below it
_SAME_MEAN = 2.0  # pixel values, by which the published versions of ImageNet's mean differ


@dataclass(frozen=True)
class PixelOptions:
    """A pixel is brought to its range, less the mean, over the std. Only then are its colours reordered."""

    ranges: Mapping[str, str]  # keys of PIXEL_RANGES, by the input's name
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool | None

    @classmethod
    def parse(
        cls, pixels: str | None, mean: ChannelValues | None, std: ChannelValues | None, bgr: bool | None
    ) -> Self:
        options = cls(_ranges_in(pixels), _by_channel("--mean", mean), _by_channel("--std", std), bgr)
        if options.mean and not _names_colours(mean):
            _refuse_blue_first(options.mean)
        if options._standardizes and not options.ranges:
            options._standardization(None)  # raises now, before a model is loaded
        return options

    @property
    def states_range(self) -> bool:
        return bool(self.ranges) or self._standardizes

    @property
    def flags(self) -> str:
        """Those that change what a model is fed, for a message."""
        given = {"--pixels": self.ranges, "--mean": self.mean, "--std": self.std, "--bgr": self.bgr}
        return " and ".join(flag for flag, value in given.items() if value)

    def covers(self, name: str) -> bool:
        """Whether they are about this input, should it be an image."""
        return name in self.ranges or EVERY_IMAGE in self.ranges or (bool(self.flags) and not self.ranges)

    def range_of(self, name: str) -> str | None:
        return self.ranges.get(name, self.ranges.get(EVERY_IMAGE))

    def normalization(self, name: str, channels: int) -> Normalization | None:
        """Of one image input, if its range is stated. A value for each colour passes a grey input by."""
        own_range = self.range_of(name)
        if self._standardizes and self._colours <= channels:
            return self.in_order(self._standardization(own_range), channels)
        if not own_range:
            return None
        if len(PIXEL_RANGES[own_range].mean) > channels:
            raise EdgeproofError(
                f"--pixels {own_range} is for colour, and the model takes grey. Use 0..255, 0..1 or -1..1."
            )
        return self.in_order(PIXEL_RANGES[own_range], channels)

    def in_order(self, normalization: Normalization, channels: int) -> Normalization:
        return normalization if self.bgr is None or channels == 1 else normalization.in_order(self.bgr)

    def require_colour(self, model: str) -> None:
        """For a model whose images are all grey."""
        if self.bgr:
            raise EdgeproofError(f"--bgr is for colour, and {model} takes grey. Leave --bgr out.")
        if self._colours > 1:
            raise EdgeproofError(f"{model} takes grey. Give --mean and --std one value each.")

    @property
    def _standardizes(self) -> bool:
        return bool(self.mean or self.std)

    @property
    def _colours(self) -> int:
        return max(len(self.mean or ()), len(self.std or ()))

    def _standardization(self, own_range: str | None) -> Normalization:
        mean, std = self.mean or (0.0,), self.std or (1.0,)
        unit = _UNITS[_unit_of(mean, std, own_range)]
        # Rounded, so that torchvision's numbers give just what `imagenet` does.
        means, stds = (np.broadcast_to(np.multiply(one, unit).round(9), self._colours) for one in (mean, std))
        return Normalization(mean=tuple(means), std=tuple(stds))


def _ranges_in(pixels: str | None) -> dict[str, str]:
    parts = [part.rpartition("=") for part in pixels.split(",")] if pixels else []
    ranges = {name.strip(): own_range.strip() for name, _, own_range in parts}
    for own_range in ranges.values():
        if own_range not in PIXEL_RANGES:
            raise EdgeproofError(
                f"--pixels {printable(own_range)} is unknown. Use one of {', '.join(PIXEL_RANGES)}, "
                "or state another with --mean and --std."
            )
    return ranges


def _names_colours(values: ChannelValues | None) -> bool:
    return isinstance(values, str) and "=" in values


def _by_channel(flag: str, values: ChannelValues | None) -> tuple[float, ...] | None:
    """One value, or red's, green's and blue's."""
    if values is None:
        return None
    text = values if isinstance(values, str) else ",".join(map(str, np.ravel(values)))
    parts = re.split(r"\s*,\s*|\s+", text.strip("()[] "))
    if _names_colours(text) and len(parts) == 3:
        by_colour = dict(part.upper().partition("=")[::2] for part in parts)
        parts = [by_colour.get(colour, "") for colour in "RGB"]
    try:
        numbers = tuple(map(float, parts))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not np.isfinite(numbers).all():
        raise EdgeproofError(f"{flag} {printable(text)} will not do. Give one number, or three as R,G,B.")
    return numbers if len(set(numbers)) > 1 else numbers[:1]


def _refuse_blue_first(mean: tuple[float, ...]) -> None:
    """A BGR model's own configuration lists blue first. PaddleOCR's truly take red's mean from blue."""
    blue_first = PIXEL_RANGES["imagenet"].mean[::-1]
    if any(np.allclose(np.multiply(mean, unit), blue_first, atol=_SAME_MEAN) for unit in _UNITS.values()):
        first, green, last = (f"{value:g}" for value in mean)
        raise EdgeproofError(
            f"--mean {first},{green},{last} is ImageNet's with blue first, and --mean and --std are R,G,B "
            f"even with --bgr. Reverse both, or name the colours of both: --mean B={first},G={green},R={last}"
        )


def _unit_of(mean: tuple[float, ...], std: tuple[float, ...], stated: str | None) -> str:
    """torchvision's numbers are in 0..1, and mmdet's in 0..255. Their size tells which."""
    if stated and stated not in _UNITS:
        raise EdgeproofError(f"--pixels {stated} has a mean and a std of its own. Give only one of the two.")
    if not 0 <= min(mean) <= max(mean) <= 255:
        raise EdgeproofError("--mean is taken from each pixel. Give it in 0..1, or in 0..255.")
    if min(std) < _LEAST_STD:
        raise EdgeproofError(
            f"Pixels are divided by --std, and {min(std):g} is too small for that. "
            "If the model multiplies by it, give its inverse."
        )
    by_mean = _unit_by_size(mean) if any(mean) else None
    by_std = _unit_by_size(std) if std != (1.0,) else None
    if by_mean and by_std and by_mean != by_std:
        raise EdgeproofError(f"--mean is in {by_mean}, and --std in {by_std}. Give both in one range.")
    shown = by_mean or by_std
    if shown and stated and shown != stated:
        raise EdgeproofError(
            f"--mean and --std apply to --pixels {stated}, and these are in {shown}. Use --pixels {shown}."
        )
    if not (unit := shown or stated):
        raise EdgeproofError(
            "A mean of 0 and a std of 1 fit any range. Add --pixels 0..1 or --pixels 0..255."
        )
    return unit


def _unit_by_size(values: tuple[float, ...]) -> str:
    return "0..255" if max(values) > 1 else "0..1"
