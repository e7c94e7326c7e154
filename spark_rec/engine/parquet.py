"""Parquet on a mounted file system, read and written by the tasks with Arrow.

Spark would turn each value into a row and back, at several times the cost. It keeps every other storage, and
the types whose meaning depends on its settings, such as times and decimals.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema

from spark_rec.data.failures import unreadable
from spark_rec.jvm.files import encrypts_parquet
from spark_rec.jvm.scans import parquet_columns

_PLAIN = (T.IntegralType, T.FloatType, T.DoubleType, T.BooleanType, T.BinaryType)
_BYTES_PER_TASK = 256 << 20
# A footer does not tell how long the rows are once they are decoded.
_NARROW_ROWS, _WIDE_ROWS = 1 << 17, 1 << 11


def is_plain(kind: T.DataType) -> bool:
    """Whether Arrow and Spark store this type alike."""
    if isinstance(kind, T.StructType):
        return all(not isinstance(each.dataType, T.StructType) and is_plain(each.dataType) for each in kind)
    if isinstance(kind, T.ArrayType):
        return not isinstance(kind.elementType, T.StructType) and is_plain(kind.elementType)
    return isinstance(kind, _PLAIN) or kind == T.StringType()


class _RowGroup(NamedTuple):
    file: Path
    stamp: tuple[int, int]
    number: int
    bytes: int


@dataclass(frozen=True)
class ArrowScan:
    """A DataFrame's rows, straight from its files."""

    tasks: list[list[_RowGroup]]
    names: list[str]
    schema: pa.Schema
    rows_per_batch: int

    @classmethod
    def of(cls, frame: DataFrame, narrow: bool = False) -> Self | None:
        """None where only Spark can read the frame, or can say what is wrong with its files."""
        if not is_plain(frame.schema) or encrypts_parquet(frame.sparkSession):
            return None
        files, sources = parquet_columns(frame)
        found = [_row_groups(file, sources) for file in files]
        groups = [group for some in found for group in some or ()]
        if None in found or not groups:
            return None
        ends = np.cumsum([group.bytes for group in groups])
        count = max(frame.sparkSession.sparkContext.defaultParallelism, math.ceil(ends[-1] / _BYTES_PER_TASK))
        tasks: dict[int, list[_RowGroup]] = {}
        for group, end in zip(groups, ends, strict=True):
            tasks.setdefault(int((end - group.bytes / 2) / ends[-1] * count), []).append(group)
        names = [name for name, _ in sources]
        return cls(
            list(tasks.values()), names, to_arrow_schema(frame.schema), _NARROW_ROWS if narrow else _WIDE_ROWS
        )

    def batches(self, task: int) -> Iterator[pa.RecordBatch]:
        for (file, stamp), groups in groupby(self.tasks[task], lambda group: (group.file, group.stamp)):
            try:
                yield from self._read(file, [group.number for group in groups])
                if _stamp(file) != stamp:
                    raise OSError("it has changed since the job started")
            except (OSError, pa.ArrowException) as error:
                raise unreadable(str(file), error) from None

    def _read(self, file: Path, groups: list[int]) -> Iterator[pa.RecordBatch]:
        distinct = list(dict.fromkeys(self.names))
        with pa.OSFile(str(file)) as stream:
            reader = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            for batch in reader.iter_batches(self.rows_per_batch, groups, distinct, use_threads=False):
                columns = zip(self.names, self.schema.types, strict=True)
                yield pa.record_batch(
                    [batch[name].cast(kind, safe=False) for name, kind in columns], schema=self.schema
                )


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, int(status.st_mtime)


def _row_groups(file: Path, columns: list[tuple[str, str]]) -> list[_RowGroup] | None:
    """None unless the file has these very columns."""
    with suppress(OSError, KeyError, pa.ArrowException, PySparkTypeError), pa.OSFile(str(file)) as stream:
        stamp, footer = _stamp(file), pq.read_metadata(stream)
        schema = footer.schema.to_arrow_schema()
        if all(from_arrow_type(schema.field(name).type).simpleString() == kind for name, kind in columns):
            groups = map(footer.row_group, range(footer.num_row_groups))
            return [
                _RowGroup(file, stamp, number, max(group.total_byte_size, 1))
                for number, group in enumerate(groups)
                if group.num_rows
            ]
    return None


def write_part(file: Path, schema: pa.Schema, tables: Iterable[pa.Table], attempt: int) -> None:
    """Each table is a row group. The file appears whole, and a repeated task replaces it with its equal."""
    if not file.parent.is_dir():
        return  # The count of rows tells the driver that this executor has other storage.
    draft = file.with_name(f".{file.name}.{attempt}.draft")
    # Nearly every float is distinct, so a dictionary of them is wasted work.
    coded = [each.name for each in schema if not pa.types.is_floating(each.type)]
    try:
        with (
            pa.OSFile(str(draft), "w") as stream,
            pq.ParquetWriter(stream, schema, use_dictionary=coded, write_page_checksum=True) as writer,
        ):
            for table in tables:
                writer.write_table(table.rename_columns(schema.names).cast(schema))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def finish_folder(folder: Path) -> None:
    """Remove what killed tasks have left, and mark the folder as Spark does."""
    for draft in folder.glob(".*.draft"):
        draft.unlink(missing_ok=True)
    (folder / "_SUCCESS").touch()
