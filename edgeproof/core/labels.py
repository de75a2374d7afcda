"""Class names, in the order of a model's outputs."""

from importlib.resources import files
from pathlib import Path

from edgeproof.core.errors import EdgeproofError
from edgeproof.core.record import Record


class Labels(Record):
    names: tuple[str, ...]
    ids: tuple[str, ...] = ()  # a second name that a folder may go by, such as ImageNet's WordNet id

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def imagenet(cls) -> "Labels":
        lines = files("edgeproof.core").joinpath("imagenet.tsv").read_text(encoding="utf-8").splitlines()
        ids, names = zip(*(line.split("\t") for line in lines if not line.startswith("#")), strict=True)
        return cls(names=names, ids=ids)

    @classmethod
    def numbered(cls, count: int) -> "Labels":
        return cls(names=tuple(map(str, range(count))))

    @classmethod
    def read(cls, path: Path) -> "Labels":
        """One name a line. Blank lines are skipped."""
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise EdgeproofError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise EdgeproofError(f"{path} is not UTF-8 text. Save it as UTF-8, one name a line.") from None
        names = tuple(filter(None, map(str.strip, text.splitlines())))
        if not names:
            raise EdgeproofError(f"{path} is empty. Write one class name a line.")
        return cls(names=names)

    def to_text(self) -> str:
        return "".join(f"{name}\n" for name in self.names)
