"""What counting a file found, and the cache that keeps it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.targets.sim.boards import Board
from edgeproof.runtime_bench.targets.sim.cores import Core
from edgeproof.runtime_bench.targets.sim.install import toolchain_folder, toolchain_sha256
from edgeproof.spec.record import Document
from edgeproof.support.errors import EdgeproofError

_METHOD = 3  # goes up with any change to what is counted, or to how that becomes cycles


class Count(Document):
    """One inference."""

    format: int = 1
    runtime: str
    placement: Placement
    instructions: int
    cycles: int
    memory_bytes: int | None = None  # this and `memory_share`: on a board
    memory_share: float | None = None


def simulator_sha256(hardware: Board | Core) -> str:
    """Of all that decides a count, apart from the file. The toolchain's hash covers the runtimes."""
    recipe = _METHOD, toolchain_sha256(), hardware
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


class CountCache:
    """A file that is damaged or cannot be written only means counting again."""

    def __init__(self, hardware: Board | Core) -> None:
        name = f"{hardware.name}-{simulator_sha256(hardware)[:12]}"
        self._folder = toolchain_folder().with_name("counts") / name

    def get(self, model: Model) -> Count | None:
        with suppress(EdgeproofError):
            return Count.read(self.path_of(model))
        return None

    def put(self, model: Model, count: Count) -> None:
        with suppress(EdgeproofError, OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            count.write(self.path_of(model))

    def path_of(self, model: Model) -> Path:
        shapes = [list(tensor.shape) for tensor in model.inputs]  # which a file may leave open
        key = hashlib.sha256(f"{model.artifact.sha256} {shapes}".encode()).hexdigest()
        return self._folder / f"{key}.json"
