"""Progress and notes, on stderr."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from edgeproof.support.wording import for_caller

T = TypeVar("T")

_SILENCE, _REPEAT = 4, 15  # seconds until a log hears of a loop, and until it hears of it again

# Markup is off because users' names and paths pass through here.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    stderr.print(for_caller(message))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """A log gets a line now and then in place of the bar."""
    due = time.monotonic() + _SILENCE
    with _bar() as bar:
        for done, item in enumerate(bar.track(items, total=total, description=for_caller(description))):
            if not stderr.is_terminal and time.monotonic() > due and done:
                due = time.monotonic() + _REPEAT
                note(f"{description}: {done} of {total or length_hint(items) or 'many'} ...")
            yield item


@contextmanager
def step(description: str) -> Iterator[None]:
    """A bar for work of unknown length."""
    with share_done(description):
        yield


@contextmanager
def share_done(description: str) -> Iterator[Callable[[float], None]]:
    """A bar, and the way to tell it how much is done. A log gets one line in its place."""
    if not stderr.is_terminal:
        note(f"{description} ...")
    with _bar() as bar:
        task = bar.add_task(for_caller(description), total=None)
        yield lambda done: bar.update(task, total=1, completed=done)


def _bar() -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)
