"""Each command: its examples, and what it prints. One that has a public function takes that one's options.

A command imports what it needs when it runs, so that the others start quickly.
"""

import inspect
import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from edgeproof import api
from edgeproof.api import functions, options
from edgeproof.api.declarations import PYTHON_ONLY, Argument, Option, Parameter, checked, parameters_of
from edgeproof.spec.choices import Format
from edgeproof.support.display import LOG_WIDTH
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.text import printable

if TYPE_CHECKING:
    from edgeproof.models.variant import Variant

_Runner: TypeAlias = Callable[..., int | None]  # it may give an exit status
_AsJson: TypeAlias = Annotated[bool, Option("Print JSON.")]

# Markup is off because users' names and labels pass through here. A pipe or a log is never wrapped.
stdout = Console(markup=False, highlight=False, emoji=False)
if not stdout.is_terminal:
    stdout.width = LOG_WIDTH


@dataclass(frozen=True)
class Command:
    runner: _Runner
    examples: tuple[str, ...]
    function: Callable[..., object] | None  # the public one, whose arguments the runner passes on

    @property
    def name(self) -> str:
        return self.runner.__name__.rstrip("_")

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function or self.runner) or "").partition("\n\n")[0]

    @property
    def remarks(self) -> str:
        return (inspect.getdoc(self.runner) or "").removeprefix(self.summary)

    @property
    def parameters(self) -> list[Parameter]:
        passed_on = parameters_of(self.function) if self.function else []
        return [one for one in passed_on + parameters_of(self.runner) if one.option.group != PYTHON_ONLY]

    def run(self, arguments: Mapping[str, Any]) -> int | None:
        return self.runner(**{**arguments, **checked(parameters_of(self.runner), arguments)})


COMMANDS: dict[str, Command] = {}


def command(*examples: str, of: Callable[..., object] | None = None) -> Callable[[_Runner], _Runner]:
    def add(runner: _Runner) -> _Runner:
        added = Command(runner, examples, of)
        COMMANDS[added.name] = added
        return runner

    return add


def show(parts: Iterable[RenderableType]) -> None:
    for part in parts:
        stdout.print(part, soft_wrap=isinstance(part, Text))


@command(
    "edgeproof build mobilenet --int8",
    "edgeproof build my_model.onnx --int8 --data photos/",
    "edgeproof build my_model.keras --for mcu --calibration samples.npy",
    of=functions.build,
)
def build(**arguments: Any) -> None:
    """If a file fails its check, none is written, and it exits with 1."""
    from edgeproof.export.summary import summary_of

    functions.build(**arguments, on_result=lambda built: show(summary_of(built)))


@command(
    "edgeproof train --data photos/ --max-ms 10 --target sim:raspberry-pi-4",
    "edgeproof train mobilenet_v3_small --data flowers/",
    of=functions.train,
)
def train(**arguments: Any) -> None:
    """Without a budget, it writes only a .keras file for `edgeproof build`."""
    from edgeproof.export.summary import next_steps

    trained = functions.train(**arguments)
    if isinstance(trained, api.train.BudgetResult):
        show([*trained.parts(), "", *next_steps(trained)])
        return
    precision = "--all-int8" if arguments["all_int8"] else "--int8"
    then = f"edgeproof build {shlex.quote(str(trained.path))} {precision}"
    show([*trained.parts(), "", "Next:", Text(f"  {printable(then)}")])


@command(
    "edgeproof shrink my_model.keras --data photos/ --faster 3",
    "edgeproof shrink my_model.keras --data photos/ --for mcu --max-ram-kb 100",
    of=functions.shrink,
)
def shrink(**arguments: Any) -> None:
    """It writes checked int8 files, as `edgeproof build` does."""
    from edgeproof.export.summary import next_steps

    shrunk = functions.shrink(**arguments)
    show([*shrunk.parts(), "", *next_steps(shrunk)])


@command(
    "edgeproof predict model.int8.tflite cat.jpg",
    "edgeproof predict detector.int8.tflite photos/ --draw boxes/",
    of=functions.predict,
)
def predict(
    json_: Annotated[bool, Option("Print one line of JSON for each sample.")] = False, **arguments: Any
) -> None:
    for prediction in api.predict.each_prediction(arguments):
        if json_:
            stdout.out(json.dumps(prediction.to_dict()))
        else:
            show(prediction.parts())


@command(
    "edgeproof app artifacts/mobilenet_v2 --lang web --out site/",
    "edgeproof app artifacts/nanodet --lang python --decode nanodet.py --out pi/",
    of=functions.app,
)
def app(**arguments: Any) -> None:
    """Run again, it updates its own files, and overwrites none that you have edited."""
    show(functions.app(**arguments).parts())


@command(
    "edgeproof bench artifacts/mobilenet_v2",
    "edgeproof bench model.int8.tflite --target adb --threads 1 --threads 4",
    "edgeproof bench model.int8.tflite --target sim:raspberry-pi-4",
    of=functions.bench,
)
def bench(**arguments: Any) -> None:
    functions.bench(**arguments, on_result=lambda result: show(result.parts()))


@command("edgeproof push model.int8.tflite")
def push(
    file: Annotated[str, Argument("A .tflite file.", "FILE")],
    serial: Annotated[str | None, Option("Which phone, if adb lists several.", "SERIAL")] = None,
    labels: Annotated[
        Path | None, Option("The class names, one on each line.", "FILE", default="those in the file")
    ] = None,
    timeout: options.Timeout = 120,
) -> None:
    """Copy a .tflite and its labels to an Android phone, and verify the copy."""
    from edgeproof.runtime_bench.model import Hints, Model
    from edgeproof.runtime_bench.tables import plain
    from edgeproof.runtime_bench.targets.android import push as pushing

    model = Model.open(Path(file), Hints(labels=labels))
    pushed = pushing.push(model, serial or "", timeout)
    lines = [
        f"On {pushed.serial}:",
        f"  {pushed.model}{' (untrained)' * model.untrained}",
        *([f"  {pushed.labels}"] if pushed.labels else []),
        f"The phone's SHA-256 matches: {pushed.sha256}",
    ]
    show(map(plain, lines))


@command(
    "edgeproof compare old/ new/ --data photos/",
    "edgeproof compare old/ new/ --target sim:cortex-a53 --markdown comment.md",
    of=functions.compare,
)
def compare(**arguments: Any) -> int:
    """It also shows how their outputs differ. On a regression, it exits with 1."""
    comparison = functions.compare(**arguments, on_result=lambda result: show(result.parts()))
    return CheckFailedError.exit_code if comparison.regressed else 0


@command("edgeproof claims --quick", "edgeproof claims --target ssh:pi --format tflite")
def claims(
    target: options.Targets = "cpu",
    quick: Annotated[bool, Option("Test only the headline claims.")] = False,
    out: Annotated[Path, Option("The folder for the report.", "DIR")] = Path("claims"),
    claims: Annotated[Path | None, Option("Your own claims, in place of the papers'.", "FILE")] = None,
    format: Annotated[Format | None, Option("Measure only this format.", default="both")] = None,
    threads: options.Threads = 1,
    data: Annotated[Path | None, Option("ImageNet photos, to score the trained models on.", "DIR")] = None,
    train: Annotated[
        Path | None, Option("Photos in train/ and test/, for the claims that need training.", "DIR")
    ] = None,
    train_photos: Annotated[int, Option("The most of those to train on.", "N", within=(8, None))] = 20_000,
    ghz: options.Ghz = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    accelerator: options.Accelerator = "cpu",
    benchmark_binary: options.BenchmarkBinary = None,
    onnx_binary: options.OnnxBinary = None,
    libraries: options.Libraries = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
) -> None:
    """Test the MobileNet and ShuffleNet papers' claims on your device."""
    from edgeproof.api.call import made_from
    from edgeproof.runtime_bench.tables import plain, table_of
    from edgeproof.runtime_bench.targets import TargetOptions, check_options, open_targets
    from edgeproof.spec.artifact import FORMATS
    from edgeproof.study.claims.claim import Catalog
    from edgeproof.study.claims.study import Study
    from edgeproof.study.claims.training import Experiments
    from edgeproof.study.report.views import caveats_of, traffic_rows, verdict_rows
    from edgeproof.study.report.writing import Report

    names = target if isinstance(target, list) else [target]
    access = made_from(locals(), TargetOptions)
    check_options(access, names)
    study = Study(Catalog.read(claims), quick, threads, data, jobs, ray, (format,) if format else FORMATS)
    experiments = Experiments.on(train, train_photos) if train else None
    out.mkdir(parents=True, exist_ok=True)
    report = Report(out / "report.html", keeps_findings=True)
    with open_targets(names, access) as targets:
        findings = study.run(targets)
    report.write(findings)
    if experiments:
        report.write(findings := findings.model_copy(update={"experiments": experiments.run()}))
    for device in findings.devices:
        stdout.print(
            plain(f"{device.target}: {device.machine}"), "", table_of(verdict_rows(device)), "", sep="\n"
        )
        if traffic := traffic_rows(device):
            stdout.print(table_of(traffic), "", sep="\n")
        for caveat in caveats_of(device):
            stdout.print(plain(caveat))
    for one in findings.experiments:
        stdout.print(plain(f"{one.says}: {one.verdict}"))
    stdout.print(plain(f"Wrote {report.page}"))
    if findings.failures:
        raise EdgeproofError(
            f"{len(findings.failures)} models did not build, so their claims were not measured."
        )


@command("edgeproof report pi/findings.json phone/findings.json --html both.html")
def report(
    results: Annotated[
        list[str],
        Argument(
            "A findings.json of `claims`, the JSON of `bench`, or a manifest.json of `train` or `shrink`.",
            "FILE...",
        ),
    ],
    html: Annotated[Path, Option("The page to write. Markdown and CSV go beside it.", "FILE")] = Path(
        "report.html"
    ),
) -> None:
    """Merge the results from several devices into one web page."""
    from edgeproof.study.findings import Findings
    from edgeproof.study.report.writing import Report

    Report(html).write(Findings.merged([*map(Path, results)]))


@command("edgeproof devices", "edgeproof devices pi@raspberrypi.local")
def devices(
    hosts: Annotated[
        list[str] | None, Argument("Boards to check too, as you would name them to ssh.", "[HOST]...")
    ] = None,
    json_: _AsJson = False,
    python: options.Python = "python3",
    timeout: options.Timeout = 30,
) -> None:
    """List the targets that are usable now, and what the others lack."""
    from edgeproof.runtime_bench.tables import table_of
    from edgeproof.runtime_bench.targets import TargetOptions
    from edgeproof.runtime_bench.targets.discovery import discover

    findings = list(discover(hosts or [], TargetOptions(timeout, python)))
    if json_:
        stdout.out(json.dumps([asdict(finding) for finding in findings], indent=2))
        return
    rows = [
        {
            "target": finding.target,
            "status": "ready" if finding.usable else "not ready",
            "detail": ". ".join(filter(None, [finding.machine, " ".join(finding.missing)])),
        }
        for finding in findings
    ]
    stdout.print(table_of(rows))


@command("edgeproof list")
def list_(json_: _AsJson = False) -> None:
    """List the zoo: the built-in models and their published weights."""
    from edgeproof.models.catalog import FAMILIES, VARIANTS

    defaults = set(FAMILIES.values())
    if json_:
        stdout.out(json.dumps([_entry(one, one.name in defaults) for one in VARIANTS.values()], indent=2))
        return
    table = Table("Model", "Family", "Input", "Classes", "Weights", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for variant in VARIANTS.values():
        table.add_row(
            variant.name,
            variant.family + (" *" if variant.name in defaults else ""),
            "x".join(map(str, variant.task.preprocess.shape)),
            str(variant.task.classes),
            _weights(variant),
        )
    show(
        [
            table,
            "\n* The family's name stands for this model. Any model builds untrained with --weights random.",
        ]
    )


def _entry(variant: "Variant", is_default: bool) -> dict[str, object]:
    return {
        "name": variant.name,
        "family": variant.family,
        "family_default": is_default,
        "input_shape": variant.task.preprocess.shape,
        "classes": variant.task.classes,
        "paper": variant.paper,
        "ships_trained_on": variant.shipped or None,
        "weights": [
            {"source": each.source, "licence": each.licence, "width": each.width, "size": each.size}
            for each in variant.checkpoints
        ],
    }


def _weights(variant: "Variant") -> str:
    if variant.shipped:
        return f"ours, on {variant.shipped}"
    publishers = ", ".join(dict.fromkeys(each.publisher for each in variant.checkpoints)) or "none"
    widths = sorted({each.width for each in variant.checkpoints})
    return f"{publishers}; widths {' '.join(f'{width:g}' for width in widths)}" if widths[1:] else publishers


@command(
    "edgeproof describe mobilenet_v2 --width 0.5", "edgeproof describe my_model.onnx", of=functions.describe
)
def describe(json_: _AsJson = False, **arguments: Any) -> None:
    description = functions.describe(**arguments)
    if json_:
        stdout.out(description.model_dump_json(indent=2))
    else:
        show(description.parts())
