"""The work of edgeproof.build, and its result."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.call import Call, calling
from edgeproof.api.files import file_of
from edgeproof.api.models import is_held, is_keras, request_for, source_ends
from edgeproof.api.samples import samples_path
from edgeproof.data.memory import Reader
from edgeproof.export import pipeline
from edgeproof.export.options import Options
from edgeproof.export.pipeline import Build
from edgeproof.export.summary import report_of
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.models.frontends.resolving import resolve_held
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import HeldNet, SavedNet, Source, file_name
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Format, Precision
from edgeproof.study.jobs import BuildJob, Outcome, build_all
from edgeproof.support.display import Printable
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note

_KERAS_COUNTER = re.compile(r"^(functional|model|sequential)_\d+$")  # in the names that Keras makes up
_CANDIDATES = 5  # that are read for each one that calibrates: some check, and a rare class should show


class BuildResult(Printable, Build):
    def file(self, precision: Precision | None = None, format: Format | None = None) -> Path:
        """By default the smallest .tflite."""
        return file_of(self, precision, format)

    def parts(self) -> Iterable[RenderableType]:
        return report_of(self)


def run(arguments: Mapping[str, Any]) -> BuildResult | list[BuildResult]:
    model = arguments["model"]
    with calling(functions.build, arguments) as call:
        if "target" in call and not call["tune"]:
            raise EdgeproofError(
                "--target says where to tune. Add --tune, or measure with `edgeproof bench`."
            )
        options = call.make(
            Options,
            formats=(call["format"],) if "format" in call else FORMATS,
            tune=call.get("target", "cpu") if call["tune"] else None,
            ram=call.make(RamBudget),
            calibration=None,
            data=None,
        )
        models = list(dict.fromkeys(model)) if isinstance(model, list | tuple) else [model]
        if len(models) == 1 and "ray" not in call:
            if "out" in call and is_keras(models[0]):  # so that a notebook's cell can run again
                call.setdefault("name", _KERAS_COUNTER.sub(r"\1", models[0].name))
            source = _source_of(models[0], call)
            results = [_result(pipeline.build(source, _with_samples(options, source, call)), call)]
        else:
            results = _build_many(models, options, call)
        return results if isinstance(model, list | tuple) else results[0]


def _build_many(models: list[Any], options: Options, call: Call) -> list[BuildResult]:
    """One that fails does not stop the others."""
    sources, builds, errors = {}, {}, {}
    for model in models:
        try:
            source = _source_of(model, call, is_saved="ray" in call)
        except EdgeproofError as error:
            errors[str(model)] = error
            continue
        if source.name in sources:
            raise EdgeproofError(
                "Two of these models have one name. Build them into different --out folders."
            )
        sources[source.name] = source
    options = _with_samples(options, next(iter(sources.values())), call) if sources else options
    jobs = [
        BuildJob(source, replace(options, out=options.out / name) if options.out and models[1:] else options)
        for name, source in sources.items()
    ]
    for outcome in _outcomes(jobs, call):
        name = outcome.job.source.name
        if isinstance(outcome.result, EdgeproofError):
            errors[name] = outcome.result
        else:
            builds[name] = outcome.result
            note(f"{name} is {'up to date' if outcome.cached else 'built'}.")
    results = [_result(builds[name], call) for name in sources if name in builds]
    if errors:
        worst = max(errors.values(), key=lambda error: error.exit_code)
        raise worst.reworded("\nerror: ".join(f"{name}: {error}" for name, error in errors.items()))
    return results


def _outcomes(jobs: list[BuildJob], call: Call) -> Iterable[Outcome]:
    """A model in memory is built in this process."""
    held = [job for job in jobs if isinstance(job.source.net, HeldNet)]
    yield from build_all([job for job in jobs if job not in held], call.get("jobs"), call.get("ray"))
    for job in held:
        try:
            yield Outcome(job, pipeline.build(job.source, job.options))
        except EdgeproofError as error:
            yield Outcome(job, error)


def _source_of(model: Any, call: Call, is_saved: bool = False) -> Source:
    if is_held(model) and not is_saved:
        request = call.make(ModelRequest, model=call.get("name", model.name))
        return resolve_held(model, request, Labels.read(request.labels) if request.labels else None)
    source = resolve(request_for(model, call))
    return replace(source, name=file_name(call["name"])) if "name" in call else source


def _with_samples(options: Options, source: Source, call: Call) -> Options:
    is_slow = isinstance(source.net, SavedNet) and not source.spec
    reader = partial(Reader, find_ends=cache(lambda: source_ends(source)), is_slow=is_slow)
    enough = _CANDIDATES * max(options.calibration_images, Options.calibration_images)
    return replace(
        options,
        calibration=samples_path(call, "calibration", reader("calibration="), enough),
        data=samples_path(call, "data", reader("data=")),
    )


def _result(built: Build, call: Call) -> BuildResult:
    result = BuildResult(built.folder, built.manifest)
    call.report(result)
    return result
