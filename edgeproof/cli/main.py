"""The `edgeproof` command: parsing, help, and what each outcome exits with."""

import io
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from edgeproof import __version__
from edgeproof.api.declarations import Argument, Parameter, sections, wrapped
from edgeproof.cli.commands import COMMANDS, Command
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import log_stream, showing_log
from edgeproof.support.progress import note
from edgeproof.support.text import first_line
from edgeproof.support.wording import Caller, called_by

_INTERRUPTED, _CLOSED_PIPE = 130, 141  # as a shell tells SIGINT and SIGPIPE
_ABOUT = "Take a CNN to checked int8 TFLite and ONNX files, and measure them where they will run."
_EXAMPLE = "edgeproof build mobilenet --int8"
_EXIT_STATUS = "It exits with 1 if a check fails or a file has regressed, and with 2 on any other error."


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be in any script
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` tidies up as Ctrl-C does
    with called_by(Caller()), showing_log("--verbose" in arguments):
        sys.exit(_status_of([argument for argument in arguments if argument != "--verbose"]))


def parser() -> click.Group:
    group = _Group(
        "edgeproof", no_args_is_help=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    for command in COMMANDS.values():
        group.add_command(_Subcommand(command))
    return click.version_option(__version__, message="%(version)s")(group)


def _status_of(arguments: list[str]) -> int:
    try:
        with (group := parser()).make_context("edgeproof", [*arguments] or ["--help"]) as context:
            return group.invoke(context) or 0
    except click.exceptions.Exit as exit_:  # after --help or --version
        return exit_.exit_code if arguments else EdgeproofError.exit_code
    except click.UsageError as error:
        note(f"error: {error.format_message()}")
        note(f"See `{error.ctx.command_path if error.ctx else 'edgeproof'} --help`.")
    except KeyboardInterrupt:
        note("Interrupted.")
        return _INTERRUPTED
    except SystemExit as exit_:
        if isinstance(exit_.__context__, BrokenPipeError):  # as after `| head`, where Rich exits with 1
            return _CLOSED_PIPE
        raise
    except EdgeproofError as error:
        note(f"error: {error}")
        return error.exit_code
    except BrokenPipeError:
        return _CLOSED_PIPE
    except OSError as error:
        note(f"error: {error}")
    except Exception as error:  # Python's own exit status for it, 1, would pass for a failed check
        with suppress(OSError), log_stream() as log:
            log.write(traceback.format_exc().encode(errors="replace"))
        note(f"error: {first_line(error)}. For details, add --verbose.")
    return EdgeproofError.exit_code


class _Group(click.Group):
    def get_help(self, ctx: click.Context) -> str:
        entries = [("Commands", name, command.summary) for name, command in COMMANDS.items()]
        entries += [
            ("Options", "--help", "After a command, show its options and examples."),
            ("Options", "--verbose", "With any command, show the libraries' own logs."),
            ("Options", "--version", "Print the version."),
        ]
        opening = ["Usage: edgeproof COMMAND [OPTIONS]", wrapped(_ABOUT), f"Example:\n  {_EXAMPLE}"]
        return "\n\n".join([*opening, *sections(entries), wrapped(_EXIT_STATUS)])


class _Subcommand(click.Command):
    def __init__(self, command: Command) -> None:
        super().__init__(command.name, params=[*map(_click_parameter, command.parameters)])
        self._command = command

    def invoke(self, ctx: click.Context) -> int | None:
        given = {
            name: list(one) or None if isinstance(one, tuple) else one for name, one in ctx.params.items()
        }
        return self._command.run(given)

    def get_help(self, ctx: click.Context) -> str:
        return "\n\n".join(_help_of(self._command))


def _click_parameter(one: Parameter) -> click.Parameter:
    """It gives None for what is left out, which stands for the default."""
    if isinstance(one.option, Argument):
        count = -1 if one.option.metavar.endswith("...") else 1
        return click.Argument([one.name], required=one.is_required, nargs=count, metavar=one.option.metavar)
    if one.is_switch:
        return click.Option(["/".join(_flags(one)), one.name], is_flag=True, default=None)
    kind: Any = str
    if one.choices:
        kind = click.Choice(one.choices)
    elif one.types[0] in (int, float) and not one.option.convert:
        kind = one.types[0]
    return click.Option(
        [one.flag, one.name],
        type=kind,
        required=one.is_required,
        multiple=one.repeats,
        envvar=one.option.envvar,
    )


def _flags(one: Parameter) -> list[str]:
    """A switch that is not simply off by default can be turned off."""
    can_be_turned_off = one.is_switch and one.default is not False
    return [one.flag, f"--no-{one.flag[2:]}"] if can_be_turned_off else [one.flag]


def _help_of(command: Command) -> Iterator[str]:
    needed = (_term(one) for one in command.parameters if one.is_required or isinstance(one.option, Argument))
    yield " ".join(["Usage: edgeproof", command.name, *needed, "[OPTIONS]"])
    yield wrapped(f"{command.summary} {command.remarks}")
    yield "\n  ".join(["Examples:" if command.examples[1:] else "Example:", *command.examples])
    yield from sections([(one.heading, _term(one), _meaning(one)) for one in command.parameters])


def _term(one: Parameter) -> str:
    if isinstance(one.option, Argument):
        return one.option.metavar
    return f"{', '.join(_flags(one))} {one.option.metavar or '|'.join(one.choices)}".rstrip()


def _meaning(one: Parameter) -> str:
    repeats = "May be repeated." if one.repeats else ""
    default = f"Default: ${one.option.envvar}." if one.option.envvar else one.default_note
    return f"{one.option.help} {repeats} {default}"
