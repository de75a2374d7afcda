"""The base of everything that is stored as JSON."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from edgeproof.spec.migrations import Json
from edgeproof.support.atomic import replacing
from edgeproof.support.errors import EdgeproofError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Summarized(Record):
    """A record whose JSON repeats its main figures at the top, as computed fields."""

    @model_validator(mode="before")
    @classmethod
    def _without_computed_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if name not in cls.model_computed_fields}


class Extended(Record):
    """A record that gained fields within its format. An older release reads it while they are None."""

    newer: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, as_usual: SerializerFunctionWrapHandler) -> Any:
        fields = as_usual(self)
        return {name: value for name, value in fields.items() if value is not None or name not in self.newer}


class _Header(BaseModel):
    format: int


class Document(Record):
    """A record that is a file of its own. A subclass's default `format` is the newest that it reads."""

    migrations: ClassVar[tuple[Callable[[Json], Json], ...]] = ()  # from format 1 to 2, from 2 to 3, ...

    format: int

    @classmethod
    def parse(cls, text: str | bytes, origin: Path) -> Self:
        newest = cls.model_fields["format"].default
        try:
            found = _Header.model_validate_json(text).format
            if found > newest:
                raise EdgeproofError(
                    f"{origin} is in format {found}, and this version reads up to {newest}. "
                    "Upgrade edgeproof."
                )
            return cls.model_validate_json(text if found == newest else cls._migrated(text, found))
        except ValidationError as error:
            first = error.errors()[0]
            if "EOF while parsing" in first["msg"] and text[:1] in ("", "{", b"{"):
                raise EdgeproofError(f"{origin} is damaged, perhaps cut off. Write it again.") from None
            fault = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
        except (AttributeError, KeyError, TypeError) as error:
            fault = f"it is not as format {found} has it: {error}"
        raise EdgeproofError(
            f"{origin} was edited, or is another kind of file ({fault}). Name one as edgeproof wrote it."
        )

    @classmethod
    def _migrated(cls, text: str | bytes, found: int) -> str:
        stored = json.loads(text)
        for migrate in cls.migrations[found - 1 :]:
            stored = migrate(stored)
        return json.dumps(stored | {"format": len(cls.migrations) + 1})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = path.read_bytes()  # PowerShell's > saves it as UTF-16
            return cls.parse(stored.decode(json.detect_encoding(stored), errors="replace"), path)
        except OSError as error:
            raise EdgeproofError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

    def write(self, path: Path) -> None:
        try:
            with replacing(path) as partial:
                partial.write_text(self.to_json(), encoding="utf-8")
        except OSError as error:
            raise EdgeproofError(f"Cannot write {path}: {error.strerror}. Name another file.") from None

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"
