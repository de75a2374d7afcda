"""Each command parses, prints and refuses. .ci/lowest runs this on the lowest click that is allowed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import edgeproof
from edgeproof.cli.commands import COMMANDS, Command

RESULTS = Path(__file__).parents[1] / "spec/stored/results-1-scores.json"


@pytest.fixture
def parsed(monkeypatch):
    """The arguments that each command was run with, in place of running it."""
    runs = []
    monkeypatch.setattr(Command, "run", lambda self, arguments: runs.append((self.name, arguments)))
    return runs


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_each_help_fits_a_terminal_and_has_examples_that_parse(command, parsed, name):
    status, printed, _ = command(f"{name} --help")
    assert status == 0 and printed.startswith(f"Usage: edgeproof {name}")
    assert max(map(len, printed.splitlines())) <= 80
    assert not re.search(r"<[\w\[\] ]+>|\b(TEXT|INTEGER|FLOAT|BOOLEAN|None)\b", printed)
    examples = re.findall(r"^  edgeproof (.*)", printed, re.M)
    assert examples
    for example in examples:
        assert command(example)[0] == 0
        ran, arguments = parsed.pop()
        assert ran == (name or shlex.split(example)[0])
        for parameter in COMMANDS[ran].parameters:
            parameter.checked(arguments[parameter.name])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_says_what_it_takes_and_few_come_first(name):
    parameters = COMMANDS[name].parameters
    assert COMMANDS[name].summary
    for one in parameters:
        assert one.option.help and (one.is_switch or one.choices or one.option.metavar), one.name
    assert sum(one.option.group == "Options" and not one.is_required for one in parameters) <= 9


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("build a", {"half_math": None, "int8": None, "pixels": None}),
        ("build a --half-math --no-tile", {"half_math": True, "tile": False}),
        ("build a --no-half-math b --for npu", {"half_math": False, "model": ["a", "b"], "for_": "npu"}),
        ("build a --pixels -1..1 --pixels b=0..1", {"pixels": ["-1..1", "b=0..1"]}),
        ("bench a --threads 1 --threads=4 --seconds 1", {"threads": [1, 4], "seconds": 1.0}),
        ("devices --json", {"hosts": None, "json_": True}),
    ],
)
def test_flags_become_arguments(command, parsed, line, expected):
    assert command(line)[0] == 0
    assert expected.items() <= parsed[0][1].items()


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("build", "Missing"),
        ("build lenet5 --for tpu", "tpu"),
        ("build lenet5 --int-8", "--int8"),
        ("build lenet5 --size 3x", "like 48x192"),
        ("bench . --threads many", "--threads"),
        ("bench . --onnx-binary absent", "a file that exists"),
        ("claims --train-photos 1", "--train-photos is 1"),
        ("train lenet5", "--data"),
        ("export", "export"),
    ],
)
def test_a_slip_in_the_options_is_named(command, line, told):
    status, _, errors = command(line)
    assert status == 2 and told in errors and "--verbose" not in errors


def test_options_reach_their_command(command, tmp_path):
    status, printed, _ = command(f"compare {RESULTS} {RESULTS} --max-ms 0.000001 --json {tmp_path}/all.json")
    assert status == 1 and "tasks.int8.tflite" in printed and (tmp_path / "all.json").is_file()


def test_the_version_is_printed_alone(command):
    assert command("--version") == (0, f"{edgeproof.__version__}\n", "")


def test_help_imports_no_library_that_does_the_work():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edgeproof", "build", "--help"],
        capture_output=True,
        text=True,
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "click" in imported and not imported & {"numpy", "pydantic", "PIL"}
