"""A pickle, read so that nothing that it names is imported or run."""

import pickle
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import IO, Any, ClassVar, Self, TypeAlias

Keys: TypeAlias = tuple[object, ...]  # that lead from the top of a pickle to a value in it
_DEEPEST = 8  # keys: more than any checkpoint nests, and a bound on what a long chain of lists costs


class Placeholder(dict[Any, Any]):
    """Stands for an object of any class, or for what any function returns.

    It takes all that a pickle may do to an object, and keeps only items: a dict of some library's own class
    may hold what is sought.
    """

    origin: ClassVar[str]  # the name of that class or function

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *_: object) -> Self:
        return type(self)()

    def _ignore(self, _: object) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


class InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")  # Python 2 stored arrays as text

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Placeholder", (Placeholder,), {"origin": f"{module}.{name}"})


def dicts_in(top: object) -> Iterator[tuple[Keys, dict[Any, Any]]]:
    """Placeholders too. The outermost come first, and each once, though a pickle may hold itself."""
    waiting: deque[tuple[Keys, object]] = deque([((), top)])
    seen = set()
    while waiting:
        keys, value = waiting.popleft()
        if not isinstance(value, dict | list | tuple) or id(value) in seen or len(keys) > _DEEPEST:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            yield keys, value
        items = value.items() if isinstance(value, dict) else enumerate(value)
        waiting.extend(((*keys, key), part) for key, part in items)
