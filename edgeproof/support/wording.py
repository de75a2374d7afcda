"""Messages are written once, with flags. For a caller in Python, `--max-drop 2` becomes `max_drop=2`."""

import re
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from keyword import iskeyword
from pathlib import Path
from typing import TypeAlias

import edgeproof

# Each keyword of the public functions, with the plain words that it takes as values. A switch has None.
Keywords: TypeAlias = Mapping[str, Set[str] | None]
KEYWORDS: dict[str, Set[str] | None] = {}  # filled as those functions are declared


@dataclass(frozen=True)
class Caller:
    """The command line, unless it has a folder: there, each argument in memory is written under its name."""

    arguments: Path | None = None
    keywords: Keywords = field(default_factory=KEYWORDS.copy)  # for a child process, which declares none


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)

# What follows a flag is a word, which may be English, or else surely a value.
_WORD, _VALUE = r"[a-z]+\b(?![:=./|]\S)(?! is unknown)", r"(?!--|\()[^\s`]*[^\s`.,:;)]"
_FLAG = re.compile(
    r"(?<![^\s(])--(?P<off>no-)?(?P<name>[a-z][a-z0-9-]*)(?![\w=/-]|\.\w)"
    rf"(?P<rest> (?P<word>{_WORD})| (?P<value>{_VALUE}))?"
)
_COMMAND = re.compile(rf"`edgeproof ({'|'.join(edgeproof.__all__)})\b ?([^`]*)`")
_BARE = re.compile(r"-?\d+(\.\d+)?(e[+-]\d+)?|nan|-?inf|[A-Z]+")  # a number, or a placeholder like FILE


@contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """The outermost one counts, since the commands call the Python functions."""
    token = CALLER.set(CALLER.get() or caller)
    try:
        yield
    finally:
        CALLER.reset(token)


def named(keyword: str) -> str:
    """An option, as the caller writes it."""
    caller = CALLER.get()
    return f"{keyword}=" if caller and caller.arguments else flag_of(keyword)


def flag_of(keyword: str) -> str:
    return f"--{keyword.rstrip('_').replace('_', '-')}"


def for_caller(message: str) -> str:
    caller = CALLER.get()
    if not (caller and caller.arguments):
        return message
    written = re.escape(str(caller.arguments)) + r"[/\\](\w+)(?:[/\\]([\w-]+)(?:\.\w+)*)*"
    return with_keywords(re.sub(written, _argument, message), caller.keywords)


def with_keywords(message: str, keywords: Keywords = KEYWORDS) -> str:
    return _COMMAND.sub(r"edgeproof.\1(\2)", _FLAG.sub(lambda flag: _keyword(flag, keywords), message))


def _keyword(flag: re.Match[str], keywords: Keywords) -> str:
    keyword = flag["name"].replace("-", "_") + "_" * iskeyword(flag["name"])
    if keyword not in keywords:  # a message may quote another program
        return flag[0]
    rest, words = flag["rest"] or "", keywords[keyword]
    if words is None:
        return f"{keyword}={not flag['off']}{rest}"
    if not (value := flag["word"] if flag["word"] in words else flag["value"]):
        return f"{keyword}={rest}"
    return f"{keyword}={value}" if _BARE.fullmatch(value) else f'{keyword}="{value}"'


def _argument(path: re.Match[str]) -> str:
    keyword, file = path.groups("")
    return f"{keyword}[{int(file)}]" if file.isdecimal() else f"{keyword}="
