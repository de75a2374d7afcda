"""Checked, fast int8 TFLite and ONNX files from CNNs.

    built = edgeproof.build(model, int8=True, calibration=samples)
    print(edgeproof.bench(built))

Each name is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = [
    "CheckFailedError",
    "EdgeproofError",
    "app",
    "bench",
    "build",
    "compare",
    "describe",
    "predict",
    "shrink",
    "train",
]

if TYPE_CHECKING:
    from edgeproof.api.functions import app, bench, build, compare, describe, predict, shrink, train
    from edgeproof.support.errors import CheckFailedError, EdgeproofError
else:  # hidden from type checkers, so that they still report a misspelt name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "support.errors" if name.endswith("Error") else "api.functions"
        return getattr(import_module(f"{__name__}.{home}"), name)

    def __dir__():
        return [*__all__, "__version__"]
