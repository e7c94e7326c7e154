"""A table as it was opened, before its columns have roles, and the scan that gives its raw columns."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType, LongType

FILE, START, LINE = "_spark_rec_file", "_spark_rec_start", "_spark_rec_line"
POSITION = dict.fromkeys((FILE, START, LINE), LongType())
"""Columns that a reader of files adds: the file's number, the byte at which the task started to read it,
and the row's line from there."""
BROKEN = "_spark_rec_broken"
"""A column that a reader of text adds. It marks the lines that do not fit the table's columns."""

_UTC = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}
_BYTES_PER_TASK = 256 << 20

Part = TypeVar("Part")
Batches = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.Table]]


def column(name: str) -> Column:
    """Return the column with exactly this name, whatever dots or backticks it holds."""
    return F.col("`" + name.replace("`", "``") + "`")


def arrow_type(kind: DataType) -> pa.DataType:
    return to_arrow_type(kind, **_UTC)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Scan:
    """One pass over some columns of a table. Spark evaluates `frame`, and each task reads its part."""

    frame: DataFrame
    types: Mapping[str, DataType]
    """The columns that the tasks get, those that the reader adds included."""
    batches: Batches | None = None
    """Turns a task's rows of `frame` into those columns. None if `frame` has them already."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What the query needs of Spark."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: arrow_type(kind) for name, kind in self.types.items()})


def direct_scan(
    spark: SparkSession,
    types: Mapping[str, DataType],
    sizes: Mapping[Part, int],
    read: Callable[[list[Part]], Iterable[pa.Table]],
) -> Scan:
    """Return a scan whose tasks open files themselves. Each task reads a run of the parts in `sizes`."""
    total, done = sum(sizes.values()), 0
    count = max(spark.sparkContext.defaultParallelism, math.ceil(total / _BYTES_PER_TASK))
    runs: dict[int, list[Part]] = {}
    for part, size in sizes.items():
        runs.setdefault(int((done + size / 2) / total * count), []).append(part)
        done += size
    tasks = list(runs.values())

    def batches(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
        for batch in numbers:
            for task in batch[0].to_pylist():
                yield from read(tasks[task])

    return Scan(spark.range(len(tasks), numPartitions=max(len(tasks), 1)), types, batches)


def with_position(rows: pa.Table, file: int, start: int, lines: np.ndarray) -> pa.Table:
    for name, values in zip(
        POSITION, (np.full(len(rows), file), np.full(len(rows), start), lines), strict=True
    ):
        rows = rows.append_column(name, pa.array(values, pa.int64()))
    return rows


def positions(rows: pa.Table, marked: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Return the positions of the first marked rows, or none if the rows do not come from files."""
    if LINE not in rows.column_names:
        return []
    first = rows.select(list(POSITION)).take(np.flatnonzero(marked)[:most])
    return list(zip(*first.to_pydict().values(), strict=True))


@dataclass(frozen=True)
class Origin:
    """What messages and tasks need to know of a table."""

    key: str
    """The setting or the argument that names the table."""
    files: Sequence[str] = ()
    separator: str | None = None
    """Set for delimited text, in which a null cell is one that the line lacks."""
    is_text: bool = False

    def place(self, position: tuple[int, int, int]) -> str:
        """Say where a row is. Messages never show its text, which may hold anything."""
        file, start, line = position
        after = f" after byte {start:,}" if start else ""
        return f"{self.files[file]}, {'line' if self.is_text else 'row'} {line}{after}"

    def without_blanks(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Delimited text has no null but the empty field."""
        is_text = self.separator and pa.types.is_string(cells.type)
        return pc.if_else(pc.equal(cells, ""), None, cells) if is_text else cells

    def broken(self, rows: pa.Table, required: Iterable[str]) -> np.ndarray:
        """Mark the lines that cannot be trusted. Some writers leave out the empty fields at a line's end."""
        if not self.is_text:
            return np.zeros(len(rows), bool)
        missing = [rows[name].is_null().to_numpy() for name in required if self.separator]
        return np.logical_or.reduce([rows[BROKEN].to_numpy(), *missing])


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    types: dict[str, DataType]
    scan: Callable[[Sequence[str]], Scan]
    """Takes the distinct names of the columns to read."""
    origin: Origin
    header: bool = True
    head: Mapping[str, list[str]] = field(default_factory=dict)
    """The first non-empty values of each column of text files. They help to find the columns' roles."""

    @property
    def key(self) -> str:
        return self.origin.key
