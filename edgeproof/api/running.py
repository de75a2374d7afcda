"""Samples as `bench`, `compare` and `predict` read them: for a model file's inputs and outputs."""

from pathlib import Path

from edgeproof.api.call import Call
from edgeproof.api.samples import samples_path
from edgeproof.data import Dataset
from edgeproof.data.memory import Ends, Reader
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.scoring import open_data
from edgeproof.spec.artifact import artifacts_in


def file_ends(model: Model) -> Ends:
    ends = model.artifact.card.spec if model.artifact.card else model
    return Ends({end.name: end.shape[1:] for end in ends.inputs}, [end.name for end in ends.outputs])


def data_of(call: Call, files: Path) -> Dataset | None:
    """What `bench` and `compare` score on. Samples in memory are read as the first of `files` takes them."""
    reader = Reader("data=", lambda: file_ends(Model.open(artifacts_in(files)[0], call.make(Hints))))
    return open_data(samples_path(call, "data", reader), call.get("images"), call.get("seed", 0))
