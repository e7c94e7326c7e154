"""Which of the first rows of delimited text, if any, names the columns."""

import re
from collections import Counter
from typing import NamedTuple

from spark_rec.data.names import is_attribute, is_id_label, is_plain_role, link_end, role_of

Row = list[str]

MAX_TITLE_ROWS = 20
DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?")
_MANY = 5  # so many values with digits, under a word with none, are no accident


class TableStart(NamedTuple):
    """The first row of the table, below any titles."""

    position: int
    is_header: bool | None
    """None if it may as well be data."""


def find_start(rows: list[Row], declared: set[str]) -> TableStart:
    """`declared` are the column names that the settings give, in lower case."""
    if not rows:
        return TableStart(0, False)
    first = first_full_row(rows)
    if first == 0 and any(re.search(r"\w@\w+\.", cell) for cell in rows[0]):
        # No header holds an address.
        return TableStart(0, False)
    counts = [roles_named(row, declared) for row in rows[:MAX_TITLE_ROWS]]
    # Group names may stand above some of the columns' own.
    grouped = not counts[first] and not all(rows[first]) and any(counts[first + 1 : first + 2])
    likeliest = counts.index(max(counts)) if max(counts) >= 2 else first + (grouped and all(rows[first + 1]))
    for position in filter(counts.__getitem__, dict.fromkeys([likeliest, first])):
        verdict = _names_columns(rows[position], rows[first:position], rows[position + 1 :], declared)
        if verdict is not False:
            return TableStart(position, verdict)
    row, *below = rows[first:]
    is_corner = (
        bool(below) and len(row) > 2 and not row[0] and all(row[1:]) and all(other[0] for other in below)
    )
    unknown_names = not any(map(_NUMBER.fullmatch, row)) and _word_above_numbers(row, below)
    return TableStart(first, len(row) > 1 and (is_corner or unknown_names))


def resembles(row: Row, others: list[Row]) -> bool:
    """Return whether a row is like the data in `others`: it has a number, or a cell of the same shape."""
    pairs = (pair for other in others for pair in zip(row, other, strict=False))
    same_shape = any(DIGITS.sub("0", a) == DIGITS.sub("0", b) != "" for a, b in pairs)
    return same_shape or any(map(_NUMBER.fullmatch, row))


def usual_width(rows: list[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def first_full_row(rows: list[Row]) -> int:
    """Return the position of the first row that is no title. A spreadsheet pads a title with empty cells."""
    width = usual_width(rows)
    for position, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if len(row) == width and (sum(map(bool, row)) >= min(width, 2) or (row[-1] and width == 2)):
            return position
    return 0


def roles_named(row: Row, declared: set[str]) -> int:
    """Return how many roles a row names. Ids such as `u1` or `item-7` name none."""
    if any(map(_NUMBER.fullmatch, row[:1])):
        return 0
    named = set(map(_role, _wordy(row))) - {None}
    return len(named | (declared & {cell.lower() for cell in row})) + (row[0].lower() == "id")


def _wordy(row: Row) -> Row:
    return [cell for cell in row if not DIGITS.search(cell) and len(cell) > 1]


def _role(cell: str) -> str | None:
    return role_of(cell) or (None if " " in cell else link_end(cell))


def _names_columns(row: Row, above: list[Row], below: list[Row], declared: set[str]) -> bool | None:
    """For a row that names a role. A word such as `book` may be an id, so the other rows have a say."""
    wordy = _wordy(row)
    plain = list(filter(is_plain_role, wordy))
    labeled = declared & {cell.lower() for cell in row} or any(map(is_id_label, wordy))
    if labeled or len(plain) >= 2 or row[0] in plain:
        return True
    # Files that were concatenated repeat their header.
    pairs = [pair for other in above + below if other != row for pair in zip(row, other, strict=False)]
    numbered = any(DIGITS.search(a) and DIGITS.sub("0", a) == DIGITS.sub("0", b) for a, b in pairs)
    over_numbers = _word_above_numbers(row, below)
    if below and not over_numbers:
        # Codes such as B00X4WHP5E share no pattern, but a header seldom starts with one.
        numbered |= all(DIGITS.search(other[0]) for other in (row, *below))
    known = [cell for cell in wordy if _role(cell) or is_attribute(cell)]
    like_names = over_numbers or (len(known) >= 2 and not numbered)
    like_data = numbered or any(a == b != "" for a, b in pairs) or any(map(all, above))
    if like_names != like_data:
        return like_names
    # A phrase such as `About Time` is an id, whatever its last word.
    return None if like_names or any(re.fullmatch(r"\w+", cell) for cell in known) else False


def _word_above_numbers(row: Row, below: list[Row]) -> bool:
    for position, cell in enumerate(row):
        values = [other[position] for other in below if any(other[position : position + 1])]
        numeric = DIGITS.search if len(values) >= _MANY else _NUMBER.fullmatch
        if cell and not DIGITS.search(cell) and sum(bool(numeric(x)) for x in values) > 0.9 * len(values):
            return True
    return False
