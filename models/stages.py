"""Layer names that are the same in every build: `stage2.conv3` is the third convolution made in stage2."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LAYER_NAME = re.compile(r"(?P<stage>[\w-]+)\.(?P<kind>[a-z]+)(?P<number>\d+)")

_current: ContextVar[tuple[str, Counter[str]] | None] = ContextVar("stage", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Layers made inside are named after the stage, and `describe` gives it a row."""
    token = _current.set((name, Counter()))
    try:
        yield
    finally:
        _current.reset(token)


def named(kind: str) -> str | None:
    """The next name for a layer of this kind. Outside a stage, Keras chooses."""
    if (current := _current.get()) is None:
        return None
    name, counts = current
    counts[kind] += 1
    return f"{name}.{kind}{counts[kind]}"
