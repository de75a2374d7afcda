"""A CSV file of photos, each with its class, its labels or its numbers."""

import csv
import io
import os
from pathlib import Path

from edgeproof.data.images import SUFFIXES
from edgeproof.data.listing import Photo
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import plain_name, read_text

_LABEL_HEADERS = {"label", "labels", "class", "class name", "category", "target", "tags"}
_ROW_NUMBER_HEADERS = {"", "#", "id", "index", "unnamed: 0"}  # pandas leaves its index unnamed
_ROWS_TO_LOOK_AT = 50

Table = tuple[tuple[str, ...], tuple[Photo, ...]]  # the headers of the columns beside the paths, and the rows


def read_table(table: Path) -> Table:
    """Paths count from the table's folder. The header, and any title above it, may be left out."""
    text = read_text(table)
    delimiters = [one for one in sorted(",;\t|", key=text.count, reverse=True) if one in text]
    if not (found := next(filter(None, (_read_by(table, text, one) for one in delimiters)), None)):
        raise EdgeproofError(
            f"{table} names no photo that exists. Write a path and a label on each line, "
            f"with paths that count from {table.absolute().parent}."
        )
    return found


def _read_by(table: Path, text: str, delimiter: str) -> Table | None:
    def path_of(cell: str) -> Path:
        return table.parent / cell.replace("\\", "/")

    def is_file(cell: str) -> bool:
        return os.path.isfile(path_of(cell))  # noqa: PTH113 (Path.is_file raises on a long cell)

    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise EdgeproofError(f"{table}, line {reader.line_num}: {error}. Check its quotes.") from None
    first_rows = [row for _, row in rows[:_ROWS_TO_LOOK_AT]]
    paths = next((index for row in first_rows for index, cell in enumerate(row) if is_file(cell)), None)
    if paths is None:
        return None
    start = next(
        index
        for index, row in enumerate(first_rows)
        if len(row) > paths and (is_file(row[paths]) or row[paths].lower().endswith(SUFFIXES))
    )
    header = first_rows[start - 1] if start else []
    width = max(len(header), len(first_rows[start]))
    body = [(line, row) for line, row in rows[start:] if row != header]
    columns = _truth_columns(header, [row for _, row in body], paths, width)
    named = [index for index, title in columns.items() if plain_name(title) in _LABEL_HEADERS]
    labels = candidates[0] if len(candidates := named or list(columns)) == 1 else None

    photos = []
    for line, row in body:
        is_short = len(row) <= max(paths, *columns, 0)
        if is_short or not row[paths] or any(row[width:]) or any("\n" in row[index] for index in columns):
            truths = "one label" if len(columns) < 2 else f"{len(columns)} values"
            raise EdgeproofError(
                f"{table}, line {line}, is not one path and {truths}. "
                f"Fix it, and put a cell that holds {delimiter!r} in double quotes."
            )
        label = "" if labels is None else row[labels]
        photos.append(Photo(path_of(row[paths]), label, tuple(row[index] for index in columns)))
    return tuple(columns.values()), tuple(photos)


def _truth_columns(header: list[str], rows: list[list[str]], paths: int, width: int) -> dict[int, str]:
    """The title of each column that says something of the photos."""
    filled = {index for row in rows for index, cell in enumerate(row[:width]) if cell} - {paths}
    if len(header) <= max(paths, *filled, 0):  # a title, or nothing
        return dict.fromkeys(sorted(filled), "")
    titles = {index: header[index] for index in sorted(filled)}
    return {i: title for i, title in titles.items() if plain_name(title) not in _ROW_NUMBER_HEADERS} or titles
