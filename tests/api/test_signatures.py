"""What `help()`, `inspect` and an editor are shown of the public functions."""

import ast
import inspect
import re
import typing

import pytest

import edgeproof
from edgeproof.api import functions
from edgeproof.api.declarations import checked, parameters_of
from edgeproof.cli.commands import COMMANDS
from edgeproof.export.options import Options
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.export.training.job import TrainingOptions
from edgeproof.models.request import ModelRequest
from edgeproof.runtime_bench import predict
from edgeproof.runtime_bench.bench import Plan
from edgeproof.runtime_bench.compare.comparison import Limits
from edgeproof.runtime_bench.compare.live import ComparePlan
from edgeproof.runtime_bench.model import Hints
from edgeproof.runtime_bench.targets import TargetOptions

FUNCTIONS = [name for name in edgeproof.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_keyword_is_in_the_source_with_its_type_and_in_the_help_with_its_meaning(name):
    function = getattr(edgeproof, name)
    shown = inspect.signature(function).parameters
    written = next(
        one for one in ast.parse(inspect.getsource(functions)).body if getattr(one, "name", "") == name
    )
    assert [one.arg for one in written.args.args + written.args.kwonlyargs] == list(shown)
    assert "return" in typing.get_type_hints(function)
    for keyword, parameter in shown.items():
        assert parameter.annotation is not typing.Any and "Option(" not in str(parameter)
        assert re.search(rf"^  {keyword}\s+\S", function.__doc__, re.M)
    assert "--" not in function.__doc__
    assert COMMANDS[name].function is function


def test_the_signature_shows_defaults_and_none_stands_for_them():
    assert str(inspect.signature(edgeproof.build).parameters["max_drop"]) == "max_drop: float = 1.0"
    for function in (getattr(edgeproof, name) for name in FUNCTIONS):
        defaults = {one.name: one.default for one in parameters_of(function)}
        assert checked(parameters_of(function), dict.fromkeys(defaults)) == defaults


@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("build", [Options, RamBudget, ModelRequest]),
        ("train", [TrainingOptions, ModelRequest]),
        ("shrink", [ShrinkOptions, ModelRequest]),
        ("bench", [Plan, Hints, TargetOptions]),
        ("compare", [ComparePlan, Limits, Hints, TargetOptions]),
        ("predict", [predict.predict, Hints, TargetOptions]),
    ],
)
def test_the_layer_below_has_the_same_defaults(name, records):
    declared = {one.name: one.default for one in parameters_of(getattr(edgeproof, name))}
    for record in records:
        for field in inspect.signature(record).parameters.values():
            if field.name in declared and field.default is not field.empty:
                default = declared[field.name]
                assert field.default in (default, (default,), default or None), (record, field.name)
