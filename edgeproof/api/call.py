"""What all the functions do alike: check their keywords, and word their messages for the caller."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from edgeproof.api.declarations import as_path, checked, parameters_of
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import showing_log
from edgeproof.support.scratch import temporary_folder
from edgeproof.support.wording import Caller, called_by, for_caller

T = TypeVar("T")


class Call(dict[str, Any]):
    """The arguments, checked and converted. Those that are None are left out."""

    def __init__(self, arguments: Mapping[str, Any], scratch: Path) -> None:
        super().__init__({name: value for name, value in arguments.items() if value is not None})
        self._scratch = scratch
        if "labels" in self:
            self.set_labels(self["labels"])

    def make(self, record: Callable[..., T], **own: Any) -> T:
        return made_from(self | own, record)

    def all_of(self, keyword: str) -> list[Any]:
        """Of an option that may be repeated."""
        return self[keyword] if isinstance(self[keyword], list) else [self[keyword]]

    def folder_for(self, keyword: str) -> Path:
        """For an argument that is in memory. Messages name the argument in place of these files."""
        (folder := self._scratch / keyword).mkdir(exist_ok=True)
        return folder

    def report(self, result: object) -> None:
        if on_result := self.get("on_result"):
            on_result(result)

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


def made_from(arguments: Mapping[str, Any], record: Callable[..., T]) -> T:
    """`record`, from those of the arguments that it has a field for."""
    fields = inspect.signature(record).parameters
    return record(**{name: value for name, value in arguments.items() if name in fields})


@contextmanager
def calling(function: Callable[..., object], arguments: Mapping[str, Any]) -> Iterator[Call]:
    """`function` is the public one, which declares the arguments."""
    with temporary_folder() as folder, called_by(Caller(folder)):
        try:
            call = Call(checked(parameters_of(function), arguments), folder)
            with showing_log(call["verbose"]):
                yield call
        except EdgeproofError as error:
            raise error.reworded(for_caller(str(error))) from None
