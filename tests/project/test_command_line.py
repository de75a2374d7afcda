"""Each command parses, prints and refuses. .ci/lowest runs this on the lowest typer that is allowed."""

from pathlib import Path

import pytest

from edgeproof.cli.main import COMMANDS

RESULTS = Path(__file__).parents[1] / "spec/stored/results-1-scores.json"


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_each_command_prints_its_help(command, name):
    status, printed, _ = command(f"{name} --help")
    assert status == 0 and "Usage" in printed


@pytest.mark.parametrize(
    ("line", "told"),
    [("build", "Missing"), ("build lenet5 --for tpu", "tpu"), ("bench . --threads many", "--threads")],
)
def test_a_slip_in_the_options_is_named(command, line, told):
    status, _, errors = command(line)
    assert status == 2 and told in errors and "--verbose" not in errors


def test_options_reach_their_command(command, tmp_path):
    status, printed, _ = command(f"compare {RESULTS} {RESULTS} --max-ms 0.000001 --json {tmp_path}/all.json")
    assert status == 1 and "tasks.int8.tflite" in printed and (tmp_path / "all.json").is_file()
