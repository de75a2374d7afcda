"""What the project says of where it installs agrees, and guards what it leans on."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SUPPORTED = runpy.run_path(str(ROOT / ".ci/supported.py"))


@pytest.mark.parametrize(
    ("machine", "told"),
    [
        (("3.11", "Linux", "x86_64", "2.28"), None),
        (("3.13", "Linux", "aarch64", "2.34"), None),
        (("3.11", "Linux", "aarch64", "2.33"), "2.34 or newer on ARM64"),
        (("3.12", "Darwin", "arm64", "14"), None),
        (("3.10", "Linux", "x86_64", "2.35"), "make PYTHON=python3.13"),
        (("3.14", "Darwin", "arm64", "15.1.1"), "this is 3.14"),
        (("3.12", "Darwin", "x86_64", "15.1"), "Darwin on x86_64"),
        (("3.12", "Darwin", "arm64", "13.6"), "macOS 13.6"),
        (("3.12", "Linux", "x86_64", "2.9"), "glibc 2.9"),
        (("3.12", "Linux", "x86_64", ""), "no glibc"),
        (("3.11", "Linux", "armv7l", "2.36"), "armv7l"),
    ],
)
def test_a_machine_without_wheels_is_told_why(machine, told):
    obstacle = SUPPORTED["obstacle"](*machine)
    assert told in obstacle if told else obstacle is None


def test_make_stops_before_it_installs_anything(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".ci"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "sitecustomize.py").write_text("import platform; platform.machine = lambda: 'riscv64'")
    python = f"PYTHON=PYTHONPATH=. {sys.executable}"
    made = subprocess.run(["make", python], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert made.returncode and "on riscv64" in made.stderr
    assert not (tmp_path / ".venv").exists()


def test_pip_make_and_the_readme_name_the_same_pythons():
    allowed = tuple(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(30)))
    assert allowed == SUPPORTED["PYTHONS"]
    assert f"Python {allowed[0]} to {allowed[-1]}" in (ROOT / "README.md").read_text()


def test_make_and_the_readme_name_the_systems_that_are_let_through():
    assert SUPPORTED["SYSTEMS"] in " ".join((ROOT / "README.md").read_text().split())
    named = re.findall(r"(\d+)\.?(\d*) or newer", SUPPORTED["SYSTEMS"])
    assert [(int(major), int(minor or 0)) for major, minor in named] == list(SUPPORTED["OLDEST"].values())


def test_each_dependency_is_pinned_within_its_bounds_and_private_modules_have_an_upper_one():
    pins = dict(re.findall(r"(?m)^([\w-]+)==(.+)$", (ROOT / "constraints.txt").read_text()))
    bounds = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}
    assert [name for name, specifier in bounds.items() if pins[name] not in specifier] == []
    folders = ("edgeproof", "export", "models", "quantize", "runtime_bench")
    source = "\n".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))
    private = set(re.findall(r"(?m)^ *(?:from|import) (\w+)(?:\.\w+)*?\.(?:python|src|_\w+)\b", source))
    assert "tensorflow" in private
    for module in private:
        assert "<" in str(bounds[module.replace("_", "-")]), module
