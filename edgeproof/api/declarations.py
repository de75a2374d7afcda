"""A function's signature declares its options. The checks, `help()` and the command are read from it.

    def bench(files: ..., *, rounds: Annotated[int, Option("Processes to time in.", "N", within=(1, 9))] = 5)

A range that a record of the layer below has to check anyway, such as that of `max_drop`, is left to it.
"""

import inspect
import os
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, cast, get_args, get_origin, get_overloads

from edgeproof.support.errors import EdgeproofError
from edgeproof.support.wording import KEYWORDS, flag_of, named, with_keywords

F = TypeVar("F", bound=Callable[..., Any])
PathLike: TypeAlias = str | os.PathLike[str]

PYTHON_ONLY = "Only in Python"
_WIDTH = 80
_HELP_COLUMN = 26  # at most: a longer term gets a line of its own


@dataclass(frozen=True)
class Option:
    """What a parameter's type and default do not say. Its texts name other options by their flags."""

    help: str
    metavar: str = ""  # a switch and a Literal need none
    group: str = "Options"
    _: KW_ONLY
    within: tuple[float, float | None] | None = None
    default: str = ""  # in words, where the signature has None
    in_python: str = ""  # what else it takes there
    words: tuple[str, ...] = ()  # values that a message would otherwise take for English, as in --target cpu
    convert: Callable[[Any], object] | None = None  # in place of the check of its type; raises ValueError
    envvar: str | None = None  # read by the command alone


class Argument(Option):
    """The command takes it by its position."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any
    default: Any  # None if it is required
    is_required: bool
    option: Option

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def heading(self) -> str:
        return "Arguments" if isinstance(self.option, Argument) else self.option.group

    @property
    def types(self) -> tuple[Any, ...]:
        """The members of its union, without None."""
        members = get_args(self.type) if get_origin(self.type) in (Union, UnionType) else (self.type,)
        return tuple(member for member in members if member is not NoneType)

    @property
    def is_switch(self) -> bool:
        return self.types == (bool,)

    @property
    def repeats(self) -> bool:
        return not isinstance(self.option, Argument) and any(get_origin(one) is list for one in self.types)

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.types[0]) if get_origin(self.types[0]) is Literal else ()

    @property
    def default_note(self) -> str:
        if self.option.default:
            return f"Default: {self.option.default}."
        if self.default is None or self.default is False:
            return ""
        shown = "on" if self.default is True else self.default
        return f"Default: {shown:{'g' if isinstance(shown, float) else ''}}."

    def checked(self, value: object) -> Any:
        """The value to work with. None stands for the default, as does an empty list of a repeated option."""
        if value is None or (self.repeats and isinstance(value, list | tuple) and not value):
            return self.default
        try:
            converted = self._converted(value)
        except ValueError as error:
            raise self._refusal(value, str(error)) from None
        if self.option.within:
            least, most = self.option.within
            for one in converted if isinstance(converted, list) else [converted]:
                if not one >= least:  # nor is NaN
                    raise self._refusal(one, f"should be greater than or equal to {least}")
                if most is not None and one > most:
                    raise self._refusal(one, f"should be less than or equal to {most}")
        return converted

    def _converted(self, value: object) -> Any:
        if self.option.convert:
            return self.option.convert(value)
        if Any in self.types or isinstance(self.option, Argument):  # whoever reads it tells what is wrong
            return value
        if self.types == get_args(PathLike):
            return as_path(value)
        from pydantic import TypeAdapter, ValidationError  # which `--help` does without

        try:
            return TypeAdapter(self.type).validate_python(value)
        except ValidationError as error:
            # Where one value or a list will do, the fault to tell is not about which of them it is.
            fault = min(error.errors(), key=lambda one: one["type"].endswith("_type"))
            raise ValueError(fault["msg"].removeprefix("Input ")) from None

    def _refusal(self, value: object, demand: str) -> EdgeproofError:
        return EdgeproofError(f"{named(self.name)} is {_in_short.repr(value)}, and {demand}.")


_in_short = reprlib.Repr()
_in_short.maxstring = 200  # which leaves a path whole


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("should be a path")
    return Path(value).expanduser()


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    found = []
    for one in _declared_signature(function).parameters.values():
        if one.kind is not one.VAR_KEYWORD:
            type_, option = get_args(one.annotation)
            is_required = one.default is one.empty
            found.append(
                Parameter(one.name, type_, None if is_required else one.default, is_required, option)
            )
    return found


def checked(parameters: Iterable[Parameter], arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {one.name: one.checked(arguments.get(one.name)) for one in parameters}


def public(function: F) -> F:
    """Gives `help()` each keyword's meaning, and lets a message's flags be turned into these keywords."""
    parameters = {one.name: one for one in parameters_of(function)}
    for one in parameters.values():
        if not isinstance(one.option, Argument):
            KEYWORDS[one.name] = None if one.is_switch else {*one.choices, *one.option.words}

    @wraps(function)
    def with_known_keywords(*arguments: Any, **keywords: Any) -> Any:
        if unknown := next((name for name in keywords if name not in parameters), None):
            guesses = get_close_matches(unknown, parameters, n=1)
            raise TypeError(f"There is no keyword {unknown}=." + "".join(f" Use {one}=." for one in guesses))
        return function(*arguments, **keywords)

    declared = _declared_signature(function)
    plain = [one.replace(annotation=parameters[name].type) for name, one in declared.parameters.items()]
    vars(with_known_keywords)["__signature__"] = declared.replace(parameters=plain)  # without the Options
    with_known_keywords.__doc__ = _documented(function, parameters.values())
    return cast(F, with_known_keywords)


def sections(entries: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """Each entry is a heading, a term and its meaning. Headings come in the order of their first entry."""
    lines: dict[str, list[str]] = {}
    indent = " " * min(_HELP_COLUMN, max(len(f"  {term}  ") for _, term, _ in entries))
    for heading, term, meaning in entries:
        first, *rest = wrapped(meaning, indent).splitlines()
        term = f"  {term}  "
        start = [term + first[len(term) :]] if len(term) <= len(indent) else [term.rstrip(), first]
        lines.setdefault(heading, [f"{heading}:"]).extend([*start, *rest])
    return map("\n".join, lines.values())


def wrapped(text: str, indent: str = "") -> str:
    """A flag is never split at its hyphens."""
    words = " ".join(text.split())
    return textwrap.fill(
        words, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _declared_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Of a function with overloads, the first declares its options."""
    declaring, *_ = get_overloads(function) or [inspect.unwrap(function)]
    return inspect.signature(declaring)


def _documented(function: Callable[..., Any], parameters: Iterable[Parameter]) -> str:
    entries = [
        (
            "Arguments" if one.is_required else one.heading,
            one.name,
            with_keywords(f"{one.option.help} {one.option.in_python} {one.default_note}"),
        )
        for one in parameters
    ]
    return "\n\n".join([inspect.getdoc(function) or "", *sections(entries), "None stands for any default."])
