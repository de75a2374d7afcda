"""The public functions. `functions.py` declares them, and the module of each one's name does its work."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["app", "bench", "build", "compare", "describe", "predict", "shrink", "train"]

if TYPE_CHECKING:
    from edgeproof.api import app, bench, build, compare, describe, predict, shrink, train
else:

    def __getattr__(name):
        """Those modules take a second to import, which only a call has to spend."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
