"""The `edgeproof` command."""

import sys
from importlib import import_module
from pathlib import Path

import typer

from edgeproof.core.errors import EdgeproofError
from edgeproof.core.progress import note

COMMANDS = ("build", "predict", "bench", "push", "compare", "devices", "list", "describe")

app = typer.Typer(
    help="Take a CNN to checked int8 TFLite and ONNX files, and measure them where they will run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for name in COMMANDS:
    if Path(__file__).with_name(f"{name}.py").exists():
        app.command(name)(import_module(f"edgeproof.cli.{name}").command)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="edgeproof")
    except EdgeproofError as error:
        note(f"error: {error}")
        sys.exit(error.exit_code)
