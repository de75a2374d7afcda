"""Every command in the manual's code blocks is run, in a folder of tiny models."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from edgeproof.apps.web_runtime import cached_folder
from edgeproof.cli.main import main
from edgeproof.export.pipeline import build
from edgeproof.runtime_bench.targets import micro
from tests.backbones import tiny_backbones
from tests.manual.made_up import write_folder
from tests.manual.pages import PAGES, ROOT, blocks, prose

# Tiny models in place of the large ones that some commands would make, and the least time.
SMALLER = {
    "train --data": "train --epochs 0 --size 32 --data",
    "train mobilenet": "train model.keras --pixels 0..255 --epochs 1",
    "build mobilenet resnet18": "build tdnn lenet5_modern --weights random --format tflite --jobs 1",
    "build mobilenet_v2": "build mobilenet_v2.keras --calibration photos/",
    "claims --quick": "claims --quick --claims tiny.toml --format tflite --jobs 1",
    "--pixels 0..255 --int8": "--pixels 0..255 --int8 --format tflite",  # the builds that CI compares
    "edgeproof bench": "edgeproof bench --seconds 0.01 --rounds 1",
    "edgeproof compare old/": "edgeproof compare --seconds 0 old/",
}
# The fixture that a command with these words needs.
PEERS = {
    "ssh:": "board",
    "devices": "board",
    "adb": "phone",
    "push": "phone",
    "sim:": "simulator",
    "--target gpu": "software_gpu",
    "--target micro": "tflite_micro",
    "--target ethos": "vela",
    "--lang web": "web_runtime",
}
# Code that is no command, and the test that reads it from its page.
RUN_ELSEWHERE = {
    ("apps.md", "console"): "manual/test_examples.py",
    ("ci.md", "yaml"): "runtime_bench/compare/test_action.py",
    ("claims.md", "toml"): "manual/test_examples.py",
    ("detectors.md", "python"): "spec/test_decoding.py",
    ("models.md", "python"): "manual/test_examples.py",
    ("python.md", "python"): "api/test_manual.py",
}
NOT_RUN = ("text", "csv", "kotlin")  # the last is a few lines of an Android app, whose class tests/apps runs


def commands_of(page):
    typed = [line.split("#")[0].strip() for block in blocks(page, "sh") for line in block.splitlines()]
    in_workflows = re.findall(r"(?:-|build:) (edgeproof [^|\n]+)", "".join(blocks(page, "yaml")))
    return [line.strip().replace('"$OUT"', "out/") for line in typed + in_workflows if line]


COMMANDS = list(dict.fromkeys(line for page in PAGES for line in commands_of(page)))


def product_of(line):
    """The path that later commands may read."""
    if named := re.search(r"--(?:out|json) ([\w./]+)", line):
        return Path(named[1])
    if model := re.match(r"edgeproof build (\w+)", line):
        return Path("artifacts", model[1])
    return Path("claims") if line.startswith("edgeproof claims") else None


def peers_of(line):
    return [fixture for words, fixture in PEERS.items() if words in line]


class Reader:
    """Types commands, each only once and after those that write what it reads."""

    def __init__(self):
        self._done = set()

    def type(self, line, request):
        if line in self._done:
            return
        for word in map(Path, shlex.split(line)):
            if word != product_of(line) and not word.exists():
                self._provide(word, request)
        for fixture in peers_of(line):
            request.getfixturevalue(fixture)
        assert run(line, request) == 0
        assert not product_of(line) or product_of(line).exists()
        self._done.add(line)

    def _provide(self, path, request):
        if makers := [one for one in COMMANDS if product_of(one) and path.is_relative_to(product_of(one))]:
            self.type(makers[0], request)


def run(line, request):
    for written, smaller in SMALLER.items():
        line = line.replace(written, smaller)
    program, *arguments = shlex.split(line)
    assert program == "edgeproof", "Nothing here runs this program."
    if "adb" in arguments:
        arguments += ["--benchmark-binary", str(request.getfixturevalue("phone").classic)]
    with pytest.raises(SystemExit) as stop, tiny_backbones():
        main(arguments)
    return stop.value.code


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    write_folder(folder := tmp_path_factory.mktemp("reader"))
    with pytest.MonkeyPatch.context() as patches:
        patches.chdir(folder)
        patches.setattr("edgeproof.study.jobs.build_here", lambda job: build(job.source, job.options))
        yield Reader()


@pytest.fixture
def tflite_micro():
    if not micro.is_installed():
        pytest.skip("needs tflite-micro, which .ci/embedded installs")


@pytest.fixture
def web_runtime():
    if not cached_folder().is_dir():
        pytest.skip("needs onnxruntime-web, which .ci/apps fetches")


@pytest.fixture
def vela():
    if not find_spec("ethosu"):
        pytest.skip("needs ethos-u-vela, which .ci/embedded installs")


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, id=line, marks=[pytest.mark.peer] if peers_of(line) else [])
        for line in COMMANDS
        if not line.startswith("make ")
    ],
)
def test_the_command_runs(line, reader, request, no_child, clock, tmp_path, monkeypatch):
    if "claims" in line:  # whose builds would stay in the user's cache
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    reader.type(line, request)


def test_the_make_commands_are_those_that_the_tests_and_ci_run(mobilenet_build):
    assert [line for line in COMMANDS if line.startswith("make ")] == ["make mobilenet", "make test"]
    assert f"{mobilenet_build.relative_to(mobilenet_build.parents[1])}/" in (ROOT / "README.md").read_text()
    assert "\nmake test " in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_other_block_of_code_goes_unrun(page):
    openings = re.findall(r"(?m)^ *```(\w*)", page.read_text())[::2]
    for language in set(openings) - {"sh", *NOT_RUN}:
        assert page.name in (ROOT / "tests" / RUN_ELSEWHERE[page.name, language]).read_text()
    assert not re.search(r"(?m)^(\$ |edgeproof )", "".join(blocks(page, "text")))


def test_each_benchmark_that_is_named_exists_and_has_its_options():
    named = [
        found for page in PAGES for found in re.findall(r"`python -m (benchmarks[\w.]*)([^`]*)`", prose(page))
    ]
    assert named
    for module, arguments in named:
        path = ROOT / module.replace(".", "/")
        source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        assert [flag for flag in re.findall(r"--[\w-]+", arguments) if f'"{flag}"' not in source] == [], (
            module
        )


def test_the_manual_names_each_option_and_no_other(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    option = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
    pages = [page for page in PAGES if page.name not in ("CHANGELOG.md", "results.md", "zoo.md")]
    text = re.sub(r"pip install [^`\n]*", "", " ".join(page.read_text() for page in pages))
    names = set(re.findall(r"(?m)^(?:edgeproof )(\w+)", "\n".join(COMMANDS)))
    known = {flag for name in ("", *names) for flag in option.findall(command(f"{name} --help")[1])}
    named = set(option.findall(text))
    assert named - known == set()
    either_way = {flag.replace("--no-", "--") for flag in named} | {"--help", "--version"}
    assert {flag.replace("--no-", "--") for flag in known} - either_way == set()
