"""`train`: from a folder of photos to a .keras file that `build --int8` needs no flags for."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from edgeproof.export.training.job import FOR_TRAINING, TrainingOptions, plan_job
from edgeproof.models.request import ModelRequest
from edgeproof.models.source import file_name
from edgeproof.models.trained import Training, training_of
from edgeproof.support.child import in_child
from edgeproof.support.environment import environment
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.overwriting import is_plain_file, is_taken, overwriting

_DEFAULTS = TrainingOptions()


@dataclass(frozen=True)
class Trained:
    path: Path
    training: Training


def train(
    model: str | ModelRequest, data: Path, out: Path | None = None, options: TrainingOptions = _DEFAULTS
) -> Trained:
    """If it is stopped, the same call goes on from its last checkpoint."""
    request = ModelRequest(model) if isinstance(model, str) else model
    stem = Path(request.model).stem if request.names_a_file else request.model
    path = out or Path(file_name(f"{stem}_{data.resolve().stem}") + ".keras")
    check_out(path, request)
    work = path.with_name(f".{path.name}.checkpoints")
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", blocking=False), environment(**FOR_TRAINING):
            training = in_child(f"Training {stem}", _run, request, data, options, work, work / path.name)
            check_out(path, request)  # again, since training took long
            (work / path.name).replace(path)
    except Timeout:
        raise EdgeproofError(
            f"Another run is training {path}. Wait for it, or choose another --out."
        ) from None
    except EdgeproofError:
        if not any(work.glob("*.npz")):
            shutil.rmtree(work)
        raise
    shutil.rmtree(work)
    return Trained(path, training)


def check_out(path: Path, request: ModelRequest) -> None:
    if path.suffix != ".keras":
        raise EdgeproofError(f"--out {path} does not end in .keras. Name a file that does.")
    is_input = request.names_a_file and path.resolve() == Path(request.model).expanduser().resolve()
    if is_input and path.exists():
        raise EdgeproofError(f"Training would overwrite {path}, which it starts from. Choose another --out.")
    if is_taken(path) and not _is_as_trained(path):
        raise overwriting("Training", [path])


def _is_as_trained(path: Path) -> bool:
    with suppress(EdgeproofError):  # it was changed since
        return is_plain_file(path) and training_of(path) is not None
    return False


def _run(request: ModelRequest, data: Path, options: TrainingOptions, work: Path, path: Path) -> Training:
    job = plan_job(request, data, options)
    from edgeproof.export.training.trainer import Trainer

    return Trainer(job, work).run(path)
