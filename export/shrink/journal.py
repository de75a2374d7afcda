"""The candidates so far and the time that is spent, on disk, so that a search that was killed goes on."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.export.shrink.student import Student, plain
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.models.cost import macs
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.record import Document, Record
from edgeproof.spec.tradeoff import Costs, Loss, Stage, Tried
from edgeproof.support.atomic import replacing
from edgeproof.support.progress import note


@dataclass(frozen=True)
class Candidate:
    student: Student
    stage: Stage
    costs: Costs
    loss: Loss
    done: float = 1.0  # the share of its training

    @property
    def tried(self) -> Tried:
        graph, image = self.student.graph, self.student.spec.image
        size = (image.preprocess.height, image.preprocess.width) if image else None
        layers = sum(op.is_layer for op in graph.ops)
        return Tried(
            stage=self.stage, size=size, macs=macs(graph), layers=layers, costs=self.costs, loss=self.loss
        )


class _Entry(Record):
    spec: ModelSpec
    features: tuple[int, ...]
    tried: Tried
    done: float


class _Contents(Document):
    format: int = 1
    key: str
    seconds: float
    entries: tuple[_Entry, ...]


class Journal:
    def __init__(self, folder: Path, key: str, started: float, original: Candidate) -> None:
        """`key` stands for all that the candidates follow from. `started` is by the clock of `time.time`."""
        self._folder, self._key, self._started = folder, key, started
        self._index = folder / "journal.json"
        self.candidates = [original]
        if self._index.exists() and (stored := _Contents.read(self._index)).key == key:
            self._started -= stored.seconds
            # Times from another run count by their ratio to the original's.
            pace = original.costs.ms / stored.entries[0].tried.costs.ms
            self.candidates += [self._read(*entry, pace) for entry in list(enumerate(stored.entries))[1:]]
            note(f"Going on after {stored.seconds / 60:.1f} minutes, from the last candidate.")

    @property
    def seconds(self) -> float:
        return time.time() - self._started

    def add(self, candidate: Candidate) -> None:
        """It takes the place of one whose training was not done."""
        self.candidates = [*(one for one in self.candidates if one.done == 1), candidate]
        with replacing(self._graph_file(len(self.candidates) - 1)) as partial:
            partial.write_bytes(write_graph(candidate.student.graph))
        entries = (
            _Entry(
                spec=one.student.spec, features=one.student.features.tolist(), tried=one.tried, done=one.done
            )
            for one in self.candidates
        )
        _Contents(key=self._key, seconds=self.seconds, entries=tuple(entries)).write(self._index)

    def _read(self, place: int, entry: _Entry, pace: float) -> Candidate:
        graph, tried = plain(read_graph(self._graph_file(place).read_bytes())), entry.tried
        costs = tried.costs.model_copy(update={"ms": tried.costs.ms * pace})
        student = Student(graph, entry.spec, np.array(entry.features, int))
        return Candidate(student, tried.stage, costs, tried.loss, entry.done)

    def _graph_file(self, place: int) -> Path:
        return self._folder / f"{self._key[:16]}-{place}.graph"
