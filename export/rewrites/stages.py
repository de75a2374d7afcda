"""What a recipe is made of: rules in order, in stages, for one kind of file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import Flag, auto
from itertools import chain
from typing import TypeAlias

from edgeproof.graph.editor import Rule
from edgeproof.spec.manifest import Format, Precision


class Files(Flag):
    TFLITE_FLOAT = auto()
    TFLITE_INT8 = auto()
    ONNX_FLOAT = auto()
    ONNX_INT8 = auto()
    TFLITE_HALF = auto()  # which computes in float16
    TFLITE = TFLITE_FLOAT | TFLITE_HALF | TFLITE_INT8
    ONNX = ONNX_FLOAT | ONNX_INT8
    FLOAT = TFLITE_FLOAT | TFLITE_HALF | ONNX_FLOAT
    INT8 = TFLITE_INT8 | ONNX_INT8
    ALL = TFLITE | ONNX

    @classmethod
    def of(cls, format_: Format, precision: Precision, half_math: bool = False) -> "Files":
        if half_math and (format_, precision) == ("tflite", "float16"):
            return cls.TFLITE_HALF
        return cls[f"{format_.upper()}_{'INT8' if precision == 'int8' else 'FLOAT'}"]


@dataclass(frozen=True)
class Rewrite:
    """A rule, with the conditions that a recipe puts on it."""

    rule: Rule
    is_on: bool = True
    is_tunable: bool = False
    must_stay_small: bool = False
    follows_check: bool = False

    @property
    def name(self) -> str:
        return self.rule.__name__


Step: TypeAlias = Rule | Rewrite


def unless_slower(step: Step) -> Rewrite:
    """Applied, unless `--tune` finds the file faster without it."""
    return replace(_as_rewrite(step), is_tunable=True)


def if_faster(step: Step) -> Rewrite:
    """Applied only if `--tune` finds the file faster with it."""
    return replace(_as_rewrite(step), is_tunable=True, is_on=False)


def unless_inexact(step: Step) -> Rewrite:
    """Applied, unless the file fails its check with it."""
    return replace(_as_rewrite(step), follows_check=True)


def if_inexact(step: Step) -> Rewrite:
    """Applied only if the file fails its check without it."""
    return replace(_as_rewrite(step), follows_check=True, is_on=False)


def if_small(step: Step) -> Rewrite:
    """It trades bytes for time, so it is undone where the file would grow much."""
    return replace(_as_rewrite(step), must_stay_small=True)


@dataclass(frozen=True)
class Stages:
    open: Sequence[Step] = ()  # once each, since later rewrites may lead back to what these undo
    simplify: Sequence[Step] = ()  # repeated until none matches, since they open the way for one another
    prepare: Sequence[Step] = ()  # once each. Most make new tensors, for which the quantizer must find ranges
    legalize: Sequence[Step] = ()  # repeated until none matches: forms that a delegate takes
    lower: Sequence[Step] = ()  # once each, after the quantizer, so that both formats can share its work
    half: Sequence[Step] = ()  # once each, where an int8 file's float ops are to run in half precision
    finish: Sequence[Step] = ()  # once each: what would hide the patterns from those

    def __iter__(self) -> Iterator[Rewrite]:
        return as_rewrites(chain(*(getattr(self, stage.name) for stage in fields(self))))


def as_rewrites(steps: Iterable[Step]) -> Iterator[Rewrite]:
    return map(_as_rewrite, steps)


def _as_rewrite(step: Step) -> Rewrite:
    return step if isinstance(step, Rewrite) else Rewrite(step)
