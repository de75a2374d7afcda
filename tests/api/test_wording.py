import os
from typing import get_args

import pytest

import edgeproof
from edgeproof.api.declarations import Argument, parameters_of
from edgeproof.cli.commands import COMMANDS
from edgeproof.models.request import HeadChoice
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.layouts import NO_DECODING
from edgeproof.spec.model import Output
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.support.child import in_child
from edgeproof.support.progress import note, stderr
from edgeproof.support.wording import Caller, called_by, for_caller, with_keywords

FUNCTIONS = [name for name, one in COMMANDS.items() if one.function]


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
def test_each_option_is_named_as_its_keyword(name):
    for one in parameters_of(getattr(edgeproof, name)):
        if not isinstance(one.option, Argument):
            assert with_keywords(one.flag) == one.name + ("=True" if one.is_switch else "=")


@pytest.mark.parametrize(
    ("keyword", "choices"),
    [
        ("head", get_args(HeadChoice)),
        ("format", FORMATS),
        ("pixels", PIXEL_RANGES),
        ("decode", [NO_DECODING]),
    ],
)
def test_each_choice_is_taken_for_a_value(keyword, choices):
    for choice in choices:
        assert with_keywords(f"--{keyword} {choice} does") == f'{keyword}="{choice}" does'


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("scores", "the output scores"),
        ("dense_1", "the output dense_1"),
        ("413", "the 1x10 output (413)"),
        ("StatefulPartitionedCall:0", "the 1x10 output (StatefulPartitionedCall:0)"),
        ("/head/Gemm_output_0", "the 1x10 output (/head/Gemm_output_0)"),
    ],
)
def test_an_output_with_a_made_up_name_is_called_by_its_shape(name, title):
    assert Output(name=name, shape=(1, 10)).title == title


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
