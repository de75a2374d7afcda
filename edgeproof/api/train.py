"""The work of edgeproof.train, and its result."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.build import BuildResult
from edgeproof.api.call import Call, calling
from edgeproof.api.declarations import as_path
from edgeproof.api.models import request_for
from edgeproof.api.options import CLUSTERS, SPARSITY
from edgeproof.api.samples import samples_path
from edgeproof.api.shrink import PAGE
from edgeproof.data.memory import Ends, Reader
from edgeproof.data.photos import Photos
from edgeproof.export import training
from edgeproof.export.budget import Budget
from edgeproof.export.summary import report_of
from edgeproof.export.training.job import TrainingOptions
from edgeproof.export.training.selection import ANY_MODEL, SelectionOptions, train_to_budget
from edgeproof.models.request import ModelRequest
from edgeproof.models.trained import Training, training_of
from edgeproof.runtime_bench.signature import USUAL_SIZE
from edgeproof.runtime_bench.tables import plain, table_of
from edgeproof.spec.tradeoff import Ranking, Selection
from edgeproof.study.findings import Findings
from edgeproof.study.report import selections
from edgeproof.study.report.writing import require_ours, write_page
from edgeproof.support.display import LOG_WIDTH, Printable
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, stderr
from edgeproof.support.wording import flag_of

_PICTURES = Ends({"x": (USUAL_SIZE, USUAL_SIZE, 3)})


class TrainResult(Printable, training.Trained):
    """It stands for its file wherever a path is taken."""

    def __fspath__(self) -> str:
        return str(self.path)

    def parts(self) -> Iterable[RenderableType]:
        return map(plain, (f"Wrote {self.path}", *self.training.summary()))


class BudgetResult(BuildResult):
    """The files of a build, and the trained float model beside them."""

    @property
    def path(self) -> Path:
        """Of the .keras file."""
        return self.folder / f"{self.manifest.name}.keras"

    @property
    def training(self) -> Training:
        record = training_of(self.path)
        assert record
        return record

    @property
    def selection(self) -> Selection:
        assert self.manifest.selection
        return self.manifest.selection

    def parts(self) -> Iterable[RenderableType]:
        yield from (*_ranking_parts(self.selection.ranking), "", *report_of(self), "")
        yield plain(f"{self.path.name} is the trained float model.")
        yield from map(plain, [*self.training.summary(), "", *selections.outcome_of(self.manifest)])


def run(arguments: Mapping[str, Any]) -> TrainResult | BudgetResult:
    model = arguments["model"]
    with calling(functions.train, arguments) as call:
        options = call.make(
            TrainingOptions,
            sparsity=call.get("sparsity", SPARSITY if call["prune"] else None),
            clusters=call.get("clusters", CLUSTERS if call["cluster"] else None),
        )
        if not (budget := call.make(Budget)):
            _require_plain_training(call)
        remembers_classes = isinstance(model, str | os.PathLike) and training_of(as_path(model))
        photos = _photos(call, needs_labels=not (remembers_classes or "labels" in call))
        request = request_for(ANY_MODEL if model is None else model, call)
        if budget:
            return _to_budget(
                request, call.make(SelectionOptions, data=photos, budget=budget, training=options)
            )
        trained = training.train(request, photos, call.get("out"), options)
        return TrainResult(trained.path, trained.training)


def _require_plain_training(call: Call) -> None:
    limits = "--max-ms, --max-kb or --max-ram-kb"
    if "model" not in call:
        raise EdgeproofError(f"Name a model, or give {limits} to have the best one within that chosen.")
    if idle := next((keyword for keyword in ("target", "for_", "minutes") if keyword in call), None):
        raise EdgeproofError(f"{flag_of(idle)} is for training to a budget. Give {limits}, or leave it out.")


def _to_budget(request: ModelRequest, options: SelectionOptions) -> BudgetResult:
    require_ours(page := options.folder / PAGE)
    built = train_to_budget(request, options, _show_early)
    write_page(page, Findings.of_search(built.manifest))
    return BudgetResult(built.folder, built.manifest)


def _show_early(ranking: Ranking) -> None:
    table, *remarks = _ranking_parts(ranking)
    if not stderr.is_terminal:
        stderr.width = LOG_WIDTH
    stderr.print("", table, "", sep="\n", soft_wrap=False)
    risks = selections.risk_of(ranking, ranking.probed[ranking.chosen].costs.ms)
    for line in (*remarks, *risks, "For another row, stop now and give its budget.", ""):
        note(str(line))


def _ranking_parts(ranking: Ranking) -> list[RenderableType]:
    return [table_of(selections.rows_of(ranking)), *map(plain, selections.remarks_on(ranking))]


def _photos(call: Call, needs_labels: bool) -> Path:
    path = samples_path(call, "data", Reader("data=", lambda: _PICTURES), as_classes=True)
    if not path:
        raise EdgeproofError("--data is missing. Give the photos to train on, with a folder for each class.")
    if needs_labels and path.is_relative_to(call.folder_for("data")):
        if not (names := Photos.open(path).names):
            raise EdgeproofError(
                "data= has no classes. Give (images, classes), or an iterable of such pairs."
            )
        if all(map(str.isdecimal, names)):  # which would be sorted as text: 0, 1, 10, 2
            call.set_labels(getattr(call["data"], "class_names", None) or range(max(map(int, names)) + 1))
    return path
