"""Text files as blocks of whole lines in UTF-8, which a parser turns into raw columns.

Tasks read files on a mounted file system themselves. From any other storage, Spark hands them the lines.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql.types import BooleanType, DataType

from spark_rec.data.readers.files import File, file_numbers
from spark_rec.data.table import BROKEN
from spark_rec.errors import DataError
from spark_rec.spark.io.failures import unreadable
from spark_rec.spark.io.files import COMPRESSED
from spark_rec.spark.io.scan import POSITION, Scan, direct_scan, with_position
from spark_rec.spark.types import arrow_schema

HEAD_BYTES = 128 * 1024
"""How much of each file settles its layout. It is also the longest field that the csv module reads."""
BLOCK_BYTES = 8 << 20
"""How much is parsed at a time. It is also the longest row."""

_UNSPLIT = dict.fromkeys(
    ("spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"), str(1 << 42)
)
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_WIDE = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0{0,3}(?:[\t-~]\0{1,3}){4}")
# U+FFFD is common in valid text, so bytes that cannot be decoded become a character for private use.
_REPLACEMENT = "\U0010fffd"
codecs.register_error(__name__, lambda error: (_REPLACEMENT, getattr(error, "end", 0)))


class ParsedBlock(NamedTuple):
    rows: pa.Table
    """The wanted columns, then `BROKEN`."""
    lines: np.ndarray
    """The line of each row within the block, from 0."""
    length: int
    """The number of lines in the block, blank ones included."""


class TextLayout(Protocol):
    """How one file is laid out."""

    @property
    def skipped_lines(self) -> int:
        """The lines above the first row."""

    @property
    def spans_lines(self) -> bool:
        """Whether rows are known to hold line breaks, or end in a bare CR, so that one task must read it."""

    def parse(self, block: bytes, schema: pa.Schema) -> ParsedBlock:
        """Parse whole rows, the last with no line end, into the columns of `schema`."""


def decoded_head(head: bytes, encoding: str, separator: str | None, where: str) -> str:
    """Return the whole lines among a file's first bytes. `where` names the file in messages."""
    whole = len(head) < HEAD_BYTES
    if not _is_wide(encoding):
        if _WIDE.match(head):
            raise _wrong_encoding(where, encoding)
        if len(_CONTROLS.findall(head[:4096].replace((separator or ",").encode(), b""))) > max(
            0.02 * len(head[:4096]), 2
        ):
            raise DataError(
                f"{where} is not a text file, nor Parquet or ORC. Export it as CSV or Parquet, with one row "
                "for each user and item."
            )
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head, final=whole).replace("\ufeff", "")
    except UnicodeError as error:
        line = head.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _wrong_encoding(f"Line {line} of {where}", encoding) from None
    end = len(text) if whole else max(text.rfind("\n"), text.rfind("\r")) + 1
    if not end and not whole:
        raise DataError(
            f"The first line of {where} is longer than {HEAD_BYTES // 1024} KB. "
            "Expected a line per user and item, as CSV or JSON Lines."
        )
    return text[:end]


def _wrong_encoding(where: str, encoding: str) -> DataError:
    return DataError(
        f"{where} is not {encoding} text. Set input.encoding to the file's encoding, such as cp1252 or "
        "latin-1 for a Western European export, or utf-16 for Excel's Unicode text."
    )


def _is_wide(encoding: str) -> bool:
    """Return whether a line break is more than one byte, so that a file cannot be cut at one."""
    return "\n".encode(encoding).removeprefix(codecs.BOM_UTF8) != b"\n"


class _Piece(NamedTuple):
    """The lines that start within these bytes."""

    file: int
    start: int
    end: float


@dataclass(frozen=True)
class _Parser:
    names: Sequence[str]
    layouts: Sequence[TextLayout]
    encoding: str
    schema: pa.Schema

    def tables(self, file: int, start: int, data: Iterable[bytes]) -> Iterator[pa.Table]:
        """Parse the bytes of one file from the start of a line."""
        layout, name = self.layouts[file], self.names[file]
        line = 1 if start else layout.skipped_lines + 1
        for number, block in enumerate(self._blocks(data, layout.spans_lines, name)):
            if not (start or number) and layout.skipped_lines:
                block = b"".join(
                    re.split(rb"\r\n|\r|\n", block, maxsplit=layout.skipped_lines)[layout.skipped_lines :]
                )
            if not (block := block.removesuffix(b"\n").removesuffix(b"\r")):
                continue
            rows, lines, length = layout.parse(block, self.schema)
            if _REPLACEMENT.encode() in block and any(map(_is_garbled, rows.columns)):
                # Bytes that were replaced could merge two ids. In other columns they do no harm.
                raise _wrong_encoding(name, self.encoding)
            yield with_position(rows, file, start, lines + line)
            line += length

    def _blocks(self, data: Iterable[bytes], spans_lines: bool, name: str) -> Iterator[bytes]:
        decoder, rest = codecs.getincrementaldecoder(self.encoding)(__name__), b""
        for some in data:
            if len(rest) > BLOCK_BYTES:
                end = _last_row_end(rest, spans_lines)
                if not end:
                    raise DataError(
                        f"A row of {name} is longer than {BLOCK_BYTES >> 20} MB. Export it in rows."
                    )
                yield rest[:end]
                rest = rest[end:]
            rest += decoder.decode(some).replace("\ufeff", "").encode(errors="replace")
        yield rest


def _last_row_end(text: bytes, spans_lines: bool) -> int:
    """A line end after an odd number of quotes lies inside a field, unless every line end does."""
    mark = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(mark) + 1
    quotes = text.count(b'"', 0, end) if spans_lines else 0
    while quotes % 2:
        earlier = text.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - text.count(b'"', earlier, end), earlier
    return end or last


def _is_garbled(cells: pa.ChunkedArray) -> bool:
    cells = pc.list_flatten(cells) if pa.types.is_list(cells.type) else cells
    return pa.types.is_string(cells.type) and bool(pc.any(pc.match_substring(cells, _REPLACEMENT)).as_py())


def text_scan(
    spark: SparkSession,
    files: Sequence[File],
    layouts: Sequence[TextLayout],
    encoding: str,
    types: Mapping[str, DataType],
) -> Scan:
    """Scan the columns in `types`, reading each file by its own layout."""
    parser = _Parser([file.location.shown for file in files], layouts, encoding, arrow_schema(types))
    types = {**types, BROKEN: BooleanType(), **POSITION}
    unsplit = [layout.spans_lines or _is_wide(encoding) for layout in layouts]
    if not all(map(_opens_directly, files)):
        # With LF as the only line end, the lines add up to the file's own bytes.
        rows = spark.read.text([f.location.for_reader for f in files], lineSep="\n", recursiveFileLookup=True)
        frame = rows.selectExpr("cast(value as binary)", "_metadata.file_path", "_metadata.file_block_start")
        lines = partial(_read_lines, parser, file_numbers(files))
        return Scan(frame, types, lines, _UNSPLIT if any(unsplit) else {})
    sizes = {}
    for number, file in enumerate(files):
        if unsplit[number] or file.name.endswith(".gz"):
            sizes[_Piece(number, 0, np.inf)] = file.size
        else:
            for start in range(0, file.size, BLOCK_BYTES):
                sizes[_Piece(number, start, start + BLOCK_BYTES)] = min(BLOCK_BYTES, file.size - start)
    paths = [(file.location.local_path, file.size) for file in files]
    return direct_scan(spark, types, sizes, partial(_read_pieces, parser, paths))


def _opens_directly(file: File) -> bool:
    """Only Spark has Hadoop's codecs, and can check a file against Hadoop's checksums of it."""
    if not file.location.is_local or file.name.removesuffix(".gz").endswith(COMPRESSED):
        return False
    return not file.location.local_path.with_name(f".{file.location.name}.crc").exists()


def _read_pieces(
    parser: _Parser, paths: Sequence[tuple[Path, int]], pieces: list[_Piece]
) -> Iterator[pa.Table]:
    for piece in pieces:
        yield from parser.tables(piece.file, piece.start, _bytes_of(piece, *paths[piece.file]))


def _bytes_of(piece: _Piece, path: Path, size: int) -> Iterator[bytes]:
    try:
        if path.stat().st_size < size:
            raise OSError("it has changed since the job started")
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            if piece.start:
                # The line that is under way belongs to the piece before.
                stream.seek(piece.start - 1)
                stream.readline()
            while (left := piece.end - stream.tell()) > 0 and (
                data := stream.read(int(min(left, BLOCK_BYTES)))
            ):
                ends_inside = len(data) == left and not data.endswith(b"\n")
                yield data + stream.readline() if ends_inside else data
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(str(path), error) from None


def _read_lines(
    parser: _Parser, number_of: Callable[[str], int], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.Table]:
    for (path, start), runs in groupby((run for batch in batches for run in _runs(batch)), itemgetter(0)):
        yield from parser.tables(number_of(path), start, map(itemgetter(1), runs))


def _runs(batch: pa.RecordBatch) -> Iterator[tuple[tuple[str, int], bytes]]:
    """Return the lines of each split of a file, joined again."""
    lines, paths, starts = batch.columns
    changes = pc.or_(pc.not_equal(paths[1:], paths[:-1]), pc.not_equal(starts[1:], starts[:-1]))
    bounds = [0, *(np.flatnonzero(changes) + 1), len(batch)] if len(batch) else [0]
    joined = pc.binary_join(pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), lines), b"\n")
    for first, data in zip(bounds, joined.to_pylist(), strict=False):
        yield (paths[first].as_py(), starts[first].as_py()), data + b"\n"
