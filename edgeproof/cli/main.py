"""The `edgeproof` command."""

import io
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from edgeproof import __version__
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import log_stream, showing_log
from edgeproof.support.progress import note
from edgeproof.support.text import first_line
from edgeproof.support.wording import Caller, called_by

COMMANDS = (
    "build",
    "train",
    "shrink",
    "predict",
    "bench",
    "push",
    "compare",
    "claims",
    "report",
    "devices",
    "list",
    "describe",
)
_INTERRUPTED, _CLOSED_PIPE = 130, 141  # as a shell tells SIGINT and SIGPIPE

app = typer.Typer(
    help="Take a CNN to checked int8 TFLite and ONNX files, and measure them where they will run.",
    epilog="With any command, --verbose shows the libraries' own logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    app.command(name)(import_module(f"edgeproof.cli.{name}").command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be in any script
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` tidies up as Ctrl-C does
    with called_by(Caller()), showing_log("--verbose" in arguments):
        _run([argument for argument in arguments if argument != "--verbose"])


def _run(arguments: list[str]) -> None:
    try:
        app(arguments, prog_name="edgeproof")
    except EdgeproofError as error:
        note(f"error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"error: {error}")
        sys.exit(EdgeproofError.exit_code)
    except Exception as error:  # Python's own exit status for it, 1, would pass for a failed check
        with suppress(OSError), log_stream() as log:
            log.write(traceback.format_exc().encode(errors="replace"))
        note(f"error: {first_line(error)}. For details, add --verbose.")
        sys.exit(EdgeproofError.exit_code)
    except SystemExit as exit_:
        if exit_.code == _INTERRUPTED:
            note("Interrupted.")
        if isinstance(exit_.__context__, BrokenPipeError):  # as after `| head`, where Click and Rich give 1
            sys.exit(_CLOSED_PIPE)
        raise
