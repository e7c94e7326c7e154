"""The separator, title rows and header of delimited text, settled from the head of the file."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from spark_rec.data.names import link_end, role_of
from spark_rec.data.settings import InputSettings

Row = list[str]

ONE_COLUMN = "\x1f"
"""The separator of a file with one column: a control character that no line holds."""

PADDING = " \t\r\n\ufeff"

# Commas come late because they also occur inside fields, as in `1;2;4,5`.
_SEPARATORS = ("::", "\t", ";", "|", ",", " ")
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Dialect:
    separator: str
    titles: list[Row]
    """The rows above the table."""
    header: Row | None
    rows: list[Row]
    """The data rows in the head."""

    @property
    def names(self) -> list[str]:
        """A distinct name for each column. A column that has none is named by its position, from 1."""
        width = _usual_width(self.rows)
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


def sniff(text: str, settings: InputSettings) -> Dialect:
    """The dialect of `text`, which is whole lines and not blank."""
    declared = {
        name.lower() for name in settings.columns.model_dump().values() if name and not name.isdigit()
    }
    separator = settings.separator
    if separator is None or separator not in text:
        separator = _find_separator(text, declared)
    rows = _parse(text, separator)
    start = None if settings.header is False else _named_header(rows, declared)
    has_header = start is not None
    if start is None:
        start = _first_full_row(rows)
        has_header = _unlike_data(rows[start:]) if settings.header is None else settings.header
    return Dialect(separator, rows[:start], rows[start] if has_header else None, rows[start + has_header :])


def has_quoted_line_breaks(text: str, separator: str) -> bool | None:
    """None if the quotes break RFC 4180, as a stray one does, and so cannot be trusted to span lines."""
    found = False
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


def _parse(text: str, separator: str, limit: int = 2000) -> list[Row]:
    rows = ([cell.strip(PADDING) for cell in row] for row in csv.reader(*_lines(text, separator)))
    return list(islice(filter(any, rows), limit))


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _roles_named(row: Row, declared: set[str]) -> int:
    """How many roles a row names. Ids such as `u1` or `item-7` name none."""
    if any(map(_NUMBER.fullmatch, row[:1])):
        return 0
    plain = [cell for cell in row if not _DIGIT.search(cell) and len(cell) > 1]
    named = {role_of(cell) or (" " not in cell and link_end(cell)) or None for cell in plain} - {None}
    return len(named | (declared & {cell.lower() for cell in row})) + (row[0].lower() == "id")


def _named_header(rows: list[Row], declared: set[str]) -> int | None:
    """The position of the row that names the most roles."""
    if not rows:
        return None
    counts = [_roles_named(row, declared) for row in rows[:_MAX_TITLE_ROWS]]
    if max(counts) >= 2:
        return counts.index(max(counts))
    start = _first_full_row(rows)
    if (
        not counts[start]
        and not all(rows[start])
        and any(counts[start + 1 : start + 2])
        and all(rows[start + 1])
    ):
        # Group names stand above some of the columns' own.
        start += 1
    row = rows[start]
    if len(row) == 1:
        return start if counts[start] else None
    # One known word is a header only if it is no value of its column, as `view` or `book` may be.
    recurs = any(a == b for other in rows[start + 1 :] for a, b in zip(row, other, strict=False) if a)
    return start if counts[start] and not recurs else None


def _find_separator(text: str, declared: set[str]) -> str:
    parsed = {each: rows for each in _SEPARATORS if each in text and (rows := _parse(text, each, 200))}
    regular = {each: _regular_rows(rows) for each, rows in parsed.items()}
    for each, rows in parsed.items():
        is_named = any(_roles_named(row, declared) >= 2 for row in rows[:_MAX_TITLE_ROWS])
        if is_named and (each != " " or 2 * len(regular[each]) > len(rows)):
            return each
    first_line_splits = any(len(rows[0]) > 1 for each, rows in parsed.items() if each != " ")
    lone_name = not first_line_splits and _named_header(_parse(text, ONE_COLUMN, 1), declared) is not None
    shares = {each: len(regular[each]) / len(rows) for each, rows in parsed.items() if each != " "}
    best = max(shares, key=shares.__getitem__, default=None)
    if best and shares[best] >= 0.5:
        return best
    # A list of titles has spaces too, but not numbers in the same places on every line.
    numeric = [row for row in regular.get(" ", []) if all(map(_DIGIT.search, row[2:3] or row))]
    return " " if not lone_name and numeric and len(numeric) >= 0.8 * len(parsed[" "]) else ONE_COLUMN


def _regular_rows(rows: list[Row]) -> list[Row]:
    width = _usual_width(rows)
    return [row for row in rows if len(row) == width > 1]


def _first_full_row(rows: list[Row]) -> int:
    """The position of the first row that is no title. A spreadsheet pads a title with empty cells."""
    width = _usual_width(rows)
    for position, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if len(row) == width and sum(map(bool, row)) >= min(width, 2):
            return position
    return 0


def _unlike_data(rows: list[Row]) -> bool:
    """Whether the first row is a header of unknown names: words above numbers, or a matrix's empty corner."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    first, *rest = rows
    if not first[0] and all(first[1:]) and all(row[0] for row in rest):
        return True
    if any(map(_NUMBER.fullmatch, first)):
        return False
    for position, cell in enumerate(first):
        below = [row[position] for row in rest if position < len(row) and row[position]]
        if cell and not _DIGIT.search(cell) and sum(bool(_DIGIT.search(x)) for x in below) > 0.9 * len(below):
            return True
    return False
