"""What all the functions do alike: check their keywords, and word their messages for the caller."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from edgeproof.api.keywords import as_path
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import showing_log
from edgeproof.support.scratch import temporary_folder
from edgeproof.support.wording import Caller, called_by, for_caller, named

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Call(dict[str, Any]):
    """The keywords that were given, checked and converted."""

    def __init__(self, keywords: Mapping[str, Any], scratch: Path) -> None:
        super().__init__(keywords)
        self._scratch = scratch
        if "labels" in self:
            self.set_labels(self["labels"])

    def make(self, record: Callable[..., T], **own: Any) -> T:
        """`record`, from the keywords that it has a field for. Its own defaults serve for the rest."""
        fields = inspect.signature(record).parameters
        return record(**{name: value for name, value in self.items() if name in fields} | own)

    def all_of(self, keyword: str, default: T) -> list[T]:
        """Of an option that may be repeated."""
        value = self.get(keyword, [])
        return (value or [default]) if isinstance(value, list) else [value]

    def folder_for(self, keyword: str) -> Path:
        """For an argument that is in memory. Messages name the argument in place of these files."""
        (folder := self._scratch / keyword).mkdir(exist_ok=True)
        return folder

    def report(self, result: object) -> None:
        if on_result := self.get("on_result"):
            on_result(result)

    def join_heads(self) -> None:
        """A head for each output, as the command takes them."""
        if isinstance(head := self.get("head"), Mapping):
            self["head"] = ",".join(map("=".join, head.items()))

    def set_labels(self, labels: Any) -> None:
        if isinstance(labels, str | os.PathLike):
            self["labels"] = as_path(labels)
            return
        is_ordered = isinstance(labels, Iterable) and not isinstance(labels, Mapping | Set)
        names = [str(name) for name in labels] if is_ordered else []
        if not names or any(len(name.strip().splitlines()) != 1 for name in names):
            raise EdgeproofError("--labels takes a file, or a list of names in order, each of one line.")
        self["labels"] = self.folder_for("labels") / "labels.txt"
        self["labels"].write_text("\n".join(names), encoding="utf-8")


@contextmanager
def calling(declared: type, keywords: Mapping[str, Any]) -> Iterator[Call]:
    """`declared` is the TypedDict of the function's keywords."""
    with temporary_folder() as folder, called_by(Caller(folder)):
        try:
            call = Call(_checked(declared, keywords), folder)
            with showing_log(call.get("verbose", False)):
                yield call
        except EdgeproofError as error:
            raise error.reworded(for_caller(str(error))) from None


def lists_keywords(function: F) -> F:
    """Shows help() and a notebook's completion what `**keywords: Unpack[...]` stands for."""
    *positional, rest = inspect.signature(function).parameters.values()
    [declared] = get_args(rest.annotation)
    shown = [one.replace(annotation=one.empty) for one in positional]
    shown += [inspect.Parameter(name, rest.KEYWORD_ONLY, default=None) for name in declared.__annotations__]
    function.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    return function


def _checked(declared: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """None stands for a keyword's default."""
    if unknown := next((name for name in keywords if name not in declared.__annotations__), None):
        guesses = get_close_matches(unknown, declared.__annotations__, n=1)
        raise TypeError(f"There is no keyword {unknown}=." + "".join(f" Use {one}=." for one in guesses))
    given = {name: value for name, value in keywords.items() if value is not None}
    try:
        return dict(TypeAdapter(declared).validate_python(given))
    except ValidationError as error:
        faults = error.errors()
    name = str(faults[0]["loc"][0])
    # Where one value or a list will do, the fault to tell is the one that is not about which of them it is.
    fault = min(
        (one for one in faults if one["loc"][0] == name), key=lambda one: one["type"].endswith("_type")
    )
    demand = fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
    raise EdgeproofError(f"{named(name)} is {reprlib.repr(fault['input'])}, and {demand}.")
