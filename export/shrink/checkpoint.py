"""The candidates so far and the time that is spent, on disk, so that a search that was killed goes on."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeproof.export.shrink.student import Hint, Student
from edgeproof.export.training.executor import plain
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.models.cost import macs
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.record import Document, Record
from edgeproof.spec.tradeoff import Costs, Loss, Stage, Tried, Undistilled
from edgeproof.support.atomic import replacing
from edgeproof.support.progress import note


@dataclass(frozen=True)
class Candidate:
    student: Student
    stage: Stage
    costs: Costs
    loss: Loss
    done: float = 1.0  # the share of its training
    undistilled: Undistilled | None = None

    @property
    def tried(self) -> Tried:
        graph, image = self.student.graph, self.student.spec.image
        size = (image.preprocess.height, image.preprocess.width) if image else None
        layers = sum(op.is_layer for op in graph.ops)
        return Tried(
            stage=self.stage,
            size=size,
            macs=macs(graph),
            layers=layers,
            costs=self.costs,
            loss=self.loss,
            undistilled=self.undistilled,
        )


class _Entry(Record):
    spec: ModelSpec
    hints: dict[int, tuple[int, ...]]  # the channels of each, by number. They are the Graph's last outputs.
    tried: Tried
    done: float


class _Contents(Document):
    format: int = 1
    key: str
    seconds: float
    entries: tuple[_Entry, ...]


class Checkpoint:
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
            note(f"Resuming after {stored.seconds / 60:.1f} minutes, from the last candidate.")

    @property
    def seconds(self) -> float:
        return time.time() - self._started

    def add(self, candidate: Candidate) -> None:
        """It takes the place of one whose training was not done."""
        self.candidates = [*(one for one in self.candidates if one.done == 1), candidate]
        with replacing(self._graph_file(len(self.candidates) - 1)) as partial:
            partial.write_bytes(write_graph(candidate.student.taught))
        entries = (
            _Entry(
                spec=one.student.spec,
                hints={hint.number: hint.channels.tolist() for hint in one.student.hints},
                tried=one.tried,
                done=one.done,
            )
            for one in self.candidates
        )
        _Contents(key=self._key, seconds=self.seconds, entries=tuple(entries)).write(self._index)

    def _read(self, place: int, entry: _Entry, pace: float) -> Candidate:
        graph, tried = plain(read_graph(self._graph_file(place).read_bytes())), entry.tried
        costs = tried.costs.model_copy(update={"ms": tried.costs.ms * pace})
        count = len(entry.spec.outputs)
        hinted = zip(graph.outputs[count:], entry.hints.items(), strict=True)
        hints = tuple(Hint(x, number, np.array(channels)) for x, (number, channels) in hinted)
        # A stored detector has lost the right to run its code.
        spec = entry.spec.model_copy(update={"detector": self.candidates[0].student.spec.detector})
        student = Student(replace(graph, outputs=graph.outputs[:count]), spec, hints)
        return Candidate(student, tried.stage, costs, tried.loss, entry.done, tried.undistilled)

    def _graph_file(self, place: int) -> Path:
        return self._folder / f"{self._key[:16]}-{place}.graph"
