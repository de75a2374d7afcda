"""The connection to a Ray cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edgeproof.support.environment import environment
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import quiet

RETRIES = 3  # of a task whose worker dies


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`."""
    try:
        import ray
    except ImportError:
        raise EdgeproofError('--ray needs Ray. Run `pip install ".[ray]"` here and on each node.') from None
    try:
        with quiet(), environment(RAY_USAGE_STATS_ENABLED="0"):
            ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise EdgeproofError(f"No Ray cluster answers at {address} ({cause}). Check `ray status`.") from None
    try:
        yield ray
    finally:
        ray.shutdown()
