import inspect
import os
from typing import get_args

import pytest
import typer

import edgeproof
from edgeproof.cli.main import app
from edgeproof.models.request import HeadChoice
from edgeproof.runtime_bench.targets.base import Accelerator
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.preprocess import PIXEL_RANGES, Filter, Fit
from edgeproof.support.child import in_child
from edgeproof.support.progress import note, stderr
from edgeproof.support.wording import Caller, called_by, for_caller, with_keywords

FUNCTIONS = ("bench", "build", "compare", "describe", "predict", "shrink", "train")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Add --int8, or leave --calibration out.", "Add int8=True, or leave calibration= out."),
        ("--no-shuffle is for one net (see --pixels)", "shuffle=False is for one net (see pixels=)"),
        ("Build it with --for mcu.", 'Build it with for_="mcu".'),
        ("beyond --max-drop 0.5.", "beyond max_drop=0.5."),
        ("--calibration-images -1 is too few", "calibration_images=-1 is too few"),
        ("Pass --pixels -1..1, or --weights FILE.", 'Pass pixels="-1..1", or weights=FILE.'),
        ("--head keep leaves it; --head a=sigmoid", 'head="keep" leaves it; head="a=sigmoid"'),
        (
            "--target moon is unknown. Use --target ssh:HOST.",
            'target="moon" is unknown. Use target="ssh:HOST".',
        ),
        ("--out a/b.h5 will not do. --size sets another.", 'out="a/b.h5" will not do. size= sets another.'),
        (
            "Try `edgeproof train --qat`, or `edgeproof list`.",
            "Try edgeproof.train(qat=True), or `edgeproof list`.",
        ),
        (
            "pip: --no-deps, models--data, --data.npy, --use_gpu",
            "pip: --no-deps, models--data, --data.npy, --use_gpu",
        ),
    ],
)
def test_flags_become_keywords(written, shown):
    assert with_keywords(written) == shown


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_option_is_a_keyword_and_is_named_as_one(name):
    keywords = inspect.signature(getattr(edgeproof, name)).parameters
    command = typer.main.get_command(app).commands[name]
    for option in command.params:
        if option.param_type_name != "option" or option.name == "as_json":
            continue
        assert option.name in keywords
        assert with_keywords(option.opts[0]) == option.name + ("=True" if option.is_flag else "=")


def test_each_choice_is_taken_for_a_value():
    for choice in (
        *get_args(Accelerator),
        *get_args(Filter),
        *get_args(Fit),
        *get_args(HeadChoice),
        *FORMATS,
        *PIXEL_RANGES,
    ):
        assert with_keywords(f"--head {choice} does") == f'head="{choice}" does'


def test_an_argument_is_named_in_place_of_its_files(tmp_path):
    message = f"x in {tmp_path}/data/in-memory.npz. {tmp_path}/data/in-memory/images/000012.png, not --data."
    with called_by(Caller(tmp_path)):
        assert for_caller(message) == "x in data=. data[12], not data=."
    with called_by(Caller()), called_by(Caller(tmp_path)):
        assert for_caller(message) == message


def test_a_child_sends_a_notebook_plain_notes_with_keywords(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(stderr, "is_jupyter", True)
    with called_by(Caller(tmp_path)):
        in_child("Noting", note, "Add --int8.")
        assert in_child("Looking", os.getenv, "FORCE_COLOR") is None
    assert capfd.readouterr().err == "Add int8=True.\n"


def test_telemetry_is_off_in_a_child_alone(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    assert in_child("Looking", os.getenv, "HF_HUB_DISABLE_TELEMETRY") == "1"
    assert "HF_HUB_DISABLE_TELEMETRY" not in os.environ
