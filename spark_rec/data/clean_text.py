"""Ratings from delimited files that leave nothing to interpret, parsed by Arrow inside the tasks.

That is several times faster than Spark's parser. A quote, a gap, padding, a date or a bad line makes the
files `Unclean`, and Spark then reads them all, so every rule about such things stands in one place.
"""

import codecs
import csv
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spark_rec.data.dialect import PADDING
from spark_rec.data.failures import LONGEST_FIELD
from spark_rec.data.values import MILLISECONDS_FROM

_PIECE_BYTES, _TASK_BYTES, _PROBE_BYTES = 8 << 20, 256 << 20, 1 << 16
_MARKS = b'"', b"\0", codecs.BOM_UTF8
_ODD_ID = r"^$|^[\x00-\x20]|[\x00-\x20]$|\x{fffd}"
# Three digits after a period may be thousands.
_NUMBER = r"^-?\d{1,9}(\.(\d{1,2}|\d{4,20}))?$"


class Unclean(Exception):
    """The files need Spark's parser."""


class _Piece(NamedTuple):
    """The lines that start within these bytes."""

    file: Path
    start: int
    end: int


@dataclass(frozen=True)
class CleanText:
    files: list[Path]
    separator: str
    header: list[str] | None
    names: list[str]
    cores: int
    roles: Mapping[str, str] = field(default_factory=dict)
    """The name of the column behind each of `user`, `item`, `value` and `time`."""
    tasks: list[list[_Piece]] = field(default_factory=list)

    def of_roles(self, roles: Mapping[str, str]) -> Self | None:
        """Ready to scan, unless the first lines already show that the files are unclean."""
        # Only Spark can check a file against Hadoop's checksums of it.
        if any(file.with_name(f".{file.name}.crc").exists() for file in self.files):
            return None
        scan = replace(self, roles=roles)
        try:
            list(scan._read(_Piece(self.files[0], 0, _PROBE_BYTES)))
        except Unclean:
            return None
        sizes = {file: file.stat().st_size for file in self.files}
        pieces = [
            _Piece(file, start, min(start + _PIECE_BYTES, size))
            for file, size in sizes.items()
            for start in range(0, size, _PIECE_BYTES)
        ]
        count = min(len(pieces), max(self.cores, math.ceil(sum(sizes.values()) / _TASK_BYTES)))
        return replace(scan, tasks=[pieces[task::count] for task in range(count)])

    def batches(self, task: int) -> Iterator[pa.RecordBatch]:
        for piece in self.tasks[task]:
            yield from self._read(piece)

    def _read(self, piece: _Piece) -> Iterator[pa.RecordBatch]:
        try:
            if (text := self._lines(piece)).strip(b"\r\n"):
                table = self._parsed(text)
                columns = {role: self._column(role, table[name]) for role, name in self.roles.items()}
                yield from pa.table(columns).to_batches()
        except (OSError, UnicodeError, csv.Error, pa.ArrowInvalid):
            raise Unclean from None

    def _lines(self, piece: _Piece) -> bytes:
        with piece.file.open("rb") as stream:
            stream.seek(max(piece.start - 1, 0))
            # The line that is under way belongs to the piece before.
            first = stream.readline(LONGEST_FIELD)
            text = stream.read(max(piece.end - stream.tell(), 0))
            last = stream.readline(LONGEST_FIELD) if text and not text.endswith(b"\n") else b""
        if LONGEST_FIELD in (len(first), len(last)):
            raise Unclean
        first = first.removeprefix(codecs.BOM_UTF8)
        text = b"".join([b"" if piece.start or self._is_header(first) else first, text, last])
        if any(mark in text for mark in _MARKS):
            raise Unclean
        return text

    def _is_header(self, line: bytes) -> bool:
        cells = next(csv.reader([line.decode()], delimiter=self.separator), [])
        return [cell.strip(PADDING) for cell in cells] == self.header

    def _parsed(self, text: bytes) -> pa.Table:
        needed = dict.fromkeys(self.roles.values(), pa.string())
        return pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=self.names, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=needed, include_columns=list(needed)),
        )

    def _column(self, role: str, cells: pa.ChunkedArray) -> pa.ChunkedArray | np.ndarray:
        if role == "time":
            _require(pc.ascii_is_decimal(cells))
            counts = cells.cast(pa.float64()).to_numpy()
            return np.where(counts > MILLISECONDS_FROM, counts / 1000, counts)
        distinct = cells.unique()
        if role == "value":
            _require(pc.match_substring_regex(distinct, _NUMBER))
            return cells.cast(pa.float32())
        headings = pc.is_in(distinct, pa.array(self.header or [], pa.string()))
        _require(pc.invert(pc.or_(headings, pc.match_substring_regex(distinct, _ODD_ID))))
        return cells


def _require(conditions: pa.Array) -> None:
    if not pc.all(conditions, min_count=0).as_py():
        raise Unclean
