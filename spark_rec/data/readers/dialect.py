"""The separator, title rows and header of delimited text, settled from the head of the file."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from spark_rec.data.readers.header import (
    DIGITS,
    MAX_TITLE_ROWS,
    Row,
    find_start,
    first_full_row,
    resembles,
    roles_named,
    usual_width,
)
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError

ONE_COLUMN = "\x1f"
"""The separator of a file with one column: a control character that no line holds."""

PADDING = " \t\r\n\0"

ONE_PAIR_PER_ROW = (
    "It seems to hold a list of items for each user. Rewrite it with one row for each pair of user and item."
)
_INTERACTIONS = ("input.path", "evaluate.test")

# Commas come late because they also occur inside fields, as in `1;2;4,5`.
_SEPARATORS = ("::", "\t", ";", "|", ",", " ")


@dataclass(frozen=True)
class Dialect:
    separator: str
    titles: int
    """The number of rows above the table."""
    skipped_lines: int
    """The number of lines above the first row of data."""
    header: Row | None
    rows: list[Row]
    """The data rows in the head."""

    @property
    def names(self) -> list[str]:
        """A distinct name for each column. A column that has none is named by its position, from 1."""
        width = usual_width(self.rows)
        if self.header is None:
            return [str(position + 1) for position in range(width)]
        # Only the empty field after a trailing separator may lie beyond the header.
        surplus = any(any(row[len(self.header) :]) for row in self.rows if len(row) == width)
        cells = self.header + [""] * (0 if surplus else width - len(self.header))
        uses = Counter(cell.lower() for cell in cells)
        return [
            str(position) if not cell else cell if uses[cell.lower()] == 1 else f"{cell} ({position})"
            for position, cell in enumerate(cells, 1)
        ]


def sniff(
    text: str, settings: InputSettings, key: str = "input.path", first: Dialect | None = None
) -> Dialect:
    """Return the dialect of `text`, which is whole lines and not blank.

    `key` names the table in messages. `first` is the dialect of the table's first file, if this is another.
    """
    declared = {
        name.lower() for name in settings.columns.model_dump().values() if name and not name.isdigit()
    }
    separator = settings.separator or (first and first.separator)
    if not separator or (separator not in text and not (first and separator == ONE_COLUMN)):
        separator = _find_separator(text, declared)
    lines = _numbered_rows(text, separator, 200 if first else 2000)
    rows = list(lines.values())
    if key in _INTERACTIONS:
        _refuse_lists(text, separator, key)
    start, found = (first_full_row(rows), False) if settings.header is False else find_start(rows, declared)
    if first and first.header and rows[start:] and sorted(rows[start]) == sorted(first.header):
        found = True
    has_header = found if settings.header is None else settings.header
    if has_header is None and not first:
        raise _unclear_header(key)
    header, end = rows[start] if has_header else None, start + bool(has_header)
    # A row that may be data is never passed over. The scan then counts it, or a side table refuses it.
    may_have_titles = has_header or key in _INTERACTIONS
    if start and (not may_have_titles or any(resembles(row[:1], rows[end:]) for row in rows[:start])):
        return Dialect(separator, 0, 0, header, rows[:start] + rows[end:])
    return Dialect(separator, start, [0, *lines][end], header, rows[end:])


def _unclear_header(key: str) -> DataError:
    remedy = (
        "Set input.header to true or false."
        if key == "input.path"
        else "If it is a header, call the id columns `user` and `item`, or end their names in `_id`. "
        "If it is data, put such a header above it."
    )
    return DataError(f"Cannot tell whether the first row of {key} is a header or data. {remedy}")


def _refuse_lists(text: str, separator: str, key: str) -> None:
    """Lines of many different lengths hold a user and then all of that user's items."""
    for candidate in _SEPARATORS if separator == ONE_COLUMN else [separator]:
        widths = Counter(map(len, _parse(text, candidate, 200)))
        if len(widths) >= 4 and 2 * max(widths.values()) < widths.total():
            raise DataError(f"The lines of {key} differ in length. {ONE_PAIR_PER_ROW}")


def has_quoted_line_breaks(text: str, separator: str) -> bool | None:
    """Return None if the quotes break RFC 4180, as a stray one does, and so cannot be trusted."""
    found = False
    if '"' not in text:
        return found
    try:
        for row in csv.reader(*_lines(text, separator), strict=True):
            found = found or any("\n" in cell or "\r" in cell for cell in row)
    except csv.Error as error:
        # The head may end inside a quoted field.
        return True if found and "end of data" in str(error) else None
    return found


def _lines(text: str, separator: str) -> tuple[io.StringIO, type[csv.Dialect]]:
    # The csv module takes separators of one character only.
    mark = separator if len(separator) == 1 else ONE_COLUMN
    dialect = type("Head", (csv.excel,), {"delimiter": mark, "skipinitialspace": mark != " "})
    return io.StringIO(text.replace(separator, mark), newline=""), dialect


def _numbered_rows(text: str, separator: str, limit: int) -> dict[int, Row]:
    """Return the first rows that are not blank, by the number of their last line."""
    reader = csv.reader(*_lines(text, separator))
    rows = ((reader.line_num, [cell.strip(PADDING) for cell in row]) for row in reader)
    return dict(islice((numbered for numbered in rows if any(numbered[1])), limit))


def _parse(text: str, separator: str, limit: int) -> list[Row]:
    return list(_numbered_rows(text, separator, limit).values())


def _find_separator(text: str, declared: set[str]) -> str:
    parsed = {
        candidate: rows
        for candidate in _SEPARATORS
        if candidate in text and (rows := _parse(text, candidate, 200))
    }
    regular = {candidate: _regular_rows(rows) for candidate, rows in parsed.items()}
    for candidate, rows in parsed.items():
        is_named = any(roles_named(row, declared) >= 2 for row in rows[:MAX_TITLE_ROWS])
        if is_named and (candidate != " " or 2 * len(regular[candidate]) > len(rows)):
            return candidate
    first_line_splits = any(len(rows[0]) > 1 for candidate, rows in parsed.items() if candidate != " ")
    lone_name = not first_line_splits and any(
        roles_named(row, declared) for row in _parse(text, ONE_COLUMN, 1)
    )
    shares = {
        candidate: len(regular[candidate]) / len(rows)
        for candidate, rows in parsed.items()
        if candidate != " "
    }
    best = max(shares, key=shares.__getitem__, default=None)
    if best and shares[best] >= 0.5:
        return best
    # A list of titles has spaces too, but not numbers in the same places on every line.
    numeric = [row for row in regular.get(" ", []) if all(map(DIGITS.search, row[2:3] or row))]
    return " " if not lone_name and numeric and len(numeric) >= 0.8 * len(parsed[" "]) else ONE_COLUMN


def _regular_rows(rows: list[Row]) -> list[Row]:
    width = usual_width(rows)
    return [row for row in rows if len(row) == width > 1]
