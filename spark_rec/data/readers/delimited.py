"""Delimited text as raw columns. Each file is read by its own separator and header."""

import csv
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyspark.sql import SparkSession
from pyspark.sql.types import StringType

from spark_rec.data.readers.dialect import ONE_COLUMN, PADDING, Dialect, has_quoted_line_breaks, sniff
from spark_rec.data.readers.files import (
    File,
    all_columns,
    disagreement,
    for_each_file,
    head_rows,
    require_columns,
    spelled_as,
)
from spark_rec.data.readers.header import Row, resembles, usual_width
from spark_rec.data.readers.text import ParsedBlock, text_scan
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import BROKEN, InputTable, TableSource
from spark_rec.errors import DataError
from spark_rec.spark.io.scan import FILE, Scan

log = logging.getLogger(__name__)

_MAX_COLUMNS = 1000


@dataclass(frozen=True)
class DelimitedLayout:
    file: str
    separator: str
    names: tuple[str, ...]
    header: tuple[str, ...] | None
    width: int
    """The number of fields in most rows."""
    skipped_lines: int
    quotes_span_lines: bool
    """Whether a quoted field may hold a line break. Otherwise a quote that a line leaves open is a stray."""
    spans_lines: bool
    trusts_quotes: bool
    """Whether `input.multiline` says that whatever stands between quotes is one field."""

    def parse(self, block: bytes, schema: pa.Schema) -> ParsedBlock:
        places = [self.names.index(spelled_as(name, self.names) or name) for name in schema.names]
        mark = self._mark
        block = block.replace(self.separator.encode(), mark.encode()) if mark != self.separator else block
        has_quotes = b'"' in block
        exact = has_quotes and not self._is_regular(block)
        cells, broken = self._cells(self._requoted(block) if exact else block, places)
        if not exact and any(pad.encode() in block for pad in self._padding):
            trimmed = [pc.ascii_trim(column, self._padding) for column in cells]
            # Padding inside quotes is part of the value, and Arrow does not tell which fields had quotes.
            cells = (
                self._cells(self._requoted(block), places)[0] if has_quotes and trimmed != cells else trimmed
            )
        if has_quotes and not self.trusts_quotes and len(broken) <= block.count(b"\n"):
            self._refuse_swallowed_rows(block)
        if has_quotes and mark != self.separator:
            cells = [pc.replace_substring(column, mark, self.separator) for column in cells]
        rows = pa.table([*cells, broken], [*schema.names, BROKEN])
        is_data = ~self._blank_rows(self._requoted(block) if exact else block, cells, len(broken))
        if self.header and places and self.names[places[0]].encode() in block:
            is_data &= ~self._repeated_headers(cells, places)
        return ParsedBlock(
            rows if is_data.all() else rows.filter(is_data), np.flatnonzero(is_data), len(rows)
        )

    @property
    def _mark(self) -> str:
        """Arrow takes separators of one byte only."""
        return self.separator if len(self.separator.encode()) == 1 else ONE_COLUMN

    @property
    def _padding(self) -> str:
        return "".join(pad for pad in " \t\0" if pad != self.separator)

    def _patterns(self) -> tuple[str, str, str]:
        """Return the characters that end a field, those that pad one, and a pattern for a quoted field."""
        ends, padding = (
            "".join(f"\\x{ord(character):02x}" for character in some)
            for some in (f"{self._mark}\r\n", self._padding)
        )
        inside = '[^"]*' if self.quotes_span_lines else r'[^"\r\n]*'
        return ends, padding, f'"{inside}(?:""{inside})*"'

    def _is_regular(self, block: bytes) -> bool:
        """Return whether every quote that starts a field also ends it, with no padding around the quotes."""
        ends, padding, quoted = self._patterns()
        field = f'(?:{quoted}|[{padding}]*(?:[^"{ends}{padding}][^{ends}]*)?)'
        return bool(pc.match_substring_regex(pa.scalar(block), rf"\A{field}(?:[{ends}]{field})*\z").as_py())

    def _refuse_swallowed_rows(self, block: bytes) -> None:
        """Two stray quotes, as in `"great` and `a 12"`, would make one field of all the rows between them."""
        ends, mark = self._patterns()[0], f"\\x{ord(self._mark):02x}"
        # Prose has a space after a comma, and a row has none.
        row = f'[^"{ends}]*(?:{mark}(?:[^ "{ends}][^"{ends}]*)?){{{self.width - 1}}}'
        swallowing = rf'(?:^|[{ends}])"[^"]*\n{row}(?:\r?\n[^"]*)?"(?:[{ends}]|$)'
        if self.width > 1 and pc.match_substring_regex(pa.scalar(block), swallowing).as_py():
            raise DataError(
                f"A quoted field of {self.file} holds lines that look like rows. If its quotes are strays, "
                "set input.multiline=false. If it is one field, set input.multiline=true."
            )

    def _requoted(self, block: bytes) -> bytes:
        """Remove the padding around fields, and make a stray quote a character of its field."""
        ends, padding, quoted = self._patterns()
        odd = f'[{padding}"][^{ends}]*|[^{ends}]*[{padding}]'
        fields = f"(?<![^{ends}])(?:[{padding}]*({quoted})[{padding}]*|({odd}))(?![^{ends}])"
        pads = self._padding.encode()
        return re.sub(
            fields.encode(),
            lambda field: field[1] or b'"%b"' % field[2].strip(pads).replace(b'"', b'""'),
            block,
        )

    def _cells(self, block: bytes, places: list[int]) -> tuple[list[pa.Array], np.ndarray]:
        """Return the cells of every line, null where it has too few fields, and whether it has too many."""
        others: dict[int, list[str]] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            # Only the first characters are needed to tell that a field is there.
            others[row.number - 1] = next(
                csv.reader([row.text[: csv.field_size_limit()]], delimiter=self._mark), []
            )
            return "skip"

        names = list(map(str, range(max(self.width, *(place + 1 for place in places), 1))))
        wanted = dict.fromkeys([names[place] for place in places] or names[:1], pa.string())
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block + b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=len(block) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self._mark, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted), check_utf8=False),
        )
        cells = [table[names[place]].combine_chunks() for place in places]
        broken = np.zeros(len(table) + len(others), bool)
        if others:
            broken[list(others)] = True
            order = np.argsort(np.argsort(broken, kind="stable"))
            added = (
                [row[place] if place < len(row) else None for row in others.values()] for place in places
            )
            cells = [
                pa.concat_arrays([a, pa.array(b, pa.string())]).take(order)
                for a, b in zip(cells, added, strict=True)
            ]
            broken[list(others)] = [any(map(str.strip, row[len(self.names) :])) for row in others.values()]
        return cells, broken

    def _blank_rows(self, block: bytes, cells: list[pa.Array], count: int) -> np.ndarray:
        """A row is blank only if the columns that are not read are empty too."""

        def empty(columns: list[pa.Array]) -> np.ndarray:
            lengths = (pc.binary_length(column).fill_null(0).to_numpy() for column in columns)
            return reduce(np.logical_and, (length == 0 for length in lengths), np.ones(count, bool))

        if not (blank := empty(cells)).any():
            return blank
        every, too_long = self._cells(block, list(range(self.width)))
        return blank & ~too_long & empty([pc.ascii_trim(column, PADDING) for column in every])

    def _repeated_headers(self, cells: list[pa.Array], places: list[int]) -> np.ndarray:
        """Files that were concatenated repeat their header."""
        assert self.header is not None
        names = pa.array([name for name in self.header if name], pa.string())
        named = [
            (own, self.header[at])
            for own, at in zip(cells, places, strict=True)
            if any(self.header[at : at + 1])
        ]
        if not named:
            return np.zeros(len(cells[0]), bool)
        found = reduce(pc.and_, (pc.is_in(own, names) for own, _ in named))
        if any(pc.any(pc.not_equal(own.filter(found), name)).as_py() for own, name in named):
            raise DataError(
                f"{self.file} has a second header, with the columns in another order. Export it alike."
            )
        return found.to_numpy(zero_copy_only=False)


def delimited_table(
    spark: SparkSession,
    files: Sequence[File],
    head_of: Callable[[File], str],
    settings: InputSettings,
    key: str,
) -> InputTable:
    first = sniff(head_of(files[0]), settings, key)

    def inspect(file: File) -> tuple[DelimitedLayout, list[Row]]:
        text = head_of(file)
        dialect = first if file is files[0] else sniff(text, settings, key, first)
        if titles := dialect.titles:
            log.info("Passing over %d title row%s of %s", titles, "s" * (titles > 1), file.name)
        return _layout(file, text, dialect, settings), dialect.rows[: head_rows(files)]

    layouts, heads = map(list, zip(*for_each_file(inspect, files), strict=True))
    headed = next((at for at, own in enumerate(layouts) if own.header), None)
    main = layouts[headed or 0]
    for at, own in enumerate(layouts):
        if own.header is None and own is not main:
            # The parts of a file that was split have no header of their own.
            if own.width != main.width and own.width != len(main.names):
                raise disagreement(
                    key, f"{own.file} has {own.width} columns, and {main.file} {len(main.names)}"
                )
            if main.header and heads[at] and not resembles(heads[at][0], heads[at][1:] + heads[headed or 0]):
                raise disagreement(key, f"{own.file} does not start with the header of {main.file}")
            layouts[at] = DelimitedLayout(**vars(own) | {"names": main.names, "header": main.header})
    columns = [own.names for own in layouts]
    types = dict.fromkeys(all_columns(columns), StringType())
    if len(types) > _MAX_COLUMNS:
        raise DataError(
            f"{key} has {len(types):,} columns. Expected a row per user and item, not a column per item: "
            "unpivot a wide matrix first."
        )

    def scan(wanted: Sequence[str]) -> Scan:
        names = [name for name in wanted if name != FILE]
        require_columns(names, files, columns, key)
        return text_scan(spark, files, layouts, settings.encoding, dict.fromkeys(names, StringType()))

    head: dict[str, list[str]] = {name: [] for name in types}
    for own, rows in zip(layouts, heads, strict=True):
        for at, name in enumerate(own.names):
            head[spelled_as(name, head) or name] += [row[at] for row in rows if any(row[at : at + 1])]
    # With no header, a column that is always empty only follows a separator at the end of each line.
    head = {name: values for name, values in head.items() if values or headed is None}
    origin = TableSource(key, [file.name for file in files], main.separator, is_text=True)
    return InputTable(spark, dict(types), scan, origin, headed is not None, head)


def _layout(file: File, text: str, dialect: Dialect, settings: InputSettings) -> DelimitedLayout:
    breaks = settings.multiline
    if breaks is None:
        breaks = has_quoted_line_breaks(text, dialect.separator)
    names = dialect.names
    return DelimitedLayout(
        file.name,
        dialect.separator,
        tuple(names),
        None if dialect.header is None else tuple(dialect.header),
        min(usual_width(dialect.rows) or len(names), len(names)),
        dialect.skipped_lines,
        quotes_span_lines=breaks is not None and settings.multiline is not False,
        spans_lines=bool(breaks) or "\n" not in text,
        trusts_quotes=bool(settings.multiline),
    )
