"""One pass over some columns of a table, and the position that tells where each row came from."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DataType, LongType

from spark_rec.spark.types import arrow_schema

FILE, START, LINE = "_spark_rec_file", "_spark_rec_start", "_spark_rec_line"
POSITION = dict.fromkeys((FILE, START, LINE), LongType())
"""Columns that a reader of files adds: the file's number, the byte at which the task started to read it,
and the row's line from there."""
_BYTES_PER_TASK = 256 << 20
Part = TypeVar("Part")
Batches = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.Table]]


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
        return arrow_schema(self.types)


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
