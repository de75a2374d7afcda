"""edgeproof claims"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from edgeproof.cli import bench_options as options
from edgeproof.cli.console import stdout
from edgeproof.support.errors import EdgeproofError


def command(
    target: options.Targets = None,
    quick: Annotated[bool, Option("--quick", help="Only the headline claims.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = Path("claims"),
    own: Annotated[
        Path | None, Option("--claims", metavar="FILE", help="Your own claims, in place of the papers'.")
    ] = None,
    format: Annotated[
        Literal["tflite", "onnx"] | None,
        Option("--format", help="Only this runtime's files.", show_default="both"),
    ] = None,
    threads: options.Threads = 1,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="ImageNet photos, to score trained nets on.")
    ] = None,
    train: Annotated[
        Path | None,
        Option(metavar="DIR", help="Photos in train/ and test/, for the claims that need training."),
    ] = None,
    train_photos: Annotated[int, Option(metavar="N", min=8, help="The most of them to train on.")] = 20_000,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    ghz: options.Ghz = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    accelerator: options.Accelerator = "cpu",
    benchmark_binary: options.BenchmarkBinary = None,
    onnx_binary: options.OnnxBinary = None,
    libraries: options.Libraries = None,
) -> None:
    """Test the MobileNet and ShuffleNet papers' claims on your device."""
    from edgeproof.runtime_bench.tables import plain, table_of
    from edgeproof.runtime_bench.targets import TargetOptions, check_options, open_targets
    from edgeproof.spec.artifact import FORMATS
    from edgeproof.study.claims.claim import Catalog
    from edgeproof.study.claims.study import Study
    from edgeproof.study.claims.training import Experiments
    from edgeproof.study.report.views import caveats_of, traffic_rows, verdict_rows
    from edgeproof.study.report.writing import Report

    names = target or ["cpu"]
    access = TargetOptions(timeout, python, accelerator, benchmark_binary, onnx_binary, libraries, ghz)
    check_options(access, names)
    study = Study(Catalog.read(own), quick, threads, data, jobs, ray, (format,) if format else FORMATS)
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
            f"{len(findings.failures)} nets did not build, so their claims were not measured."
        )
