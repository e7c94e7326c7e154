"""Stores, which are checkpointed DataFrames of cells, and the conversions between them and ordinary rows."""

import pickle
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from spark_rec.spark.execution.checkpoints import Checkpoint
from spark_rec.spark.execution.private_session import PrivateSession
from spark_rec.spark.execution.serialization import CELL_BYTES, SCHEMA, Message, pack, unpack
from spark_rec.spark.execution.workers import map_in_arrow
from spark_rec.spark.io.failures import in_task
from spark_rec.spark.io.parquet import write_part
from spark_rec.spark.io.scan import Scan

CELLS = from_arrow_schema(SCHEMA)
NOTES = -1
"""The slot of values that go straight to the driver."""

_CHUNK_ROWS, _CHUNK_BYTES = 1 << 20, 64 << 20
_ARROW = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": str(1 << 17),
    "spark.sql.execution.arrow.maxBytesPerBatch": str(16 << 20),
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
}
# At this limit Spark stops measuring the batch after every row, which is a third of the cost of a scan.
_UNMEASURED = {"spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1)}


class Store:
    """A store computes a DataFrame of cells once and keeps it. The same query collects the slots in `fetch`.

    `partitioned` cells are already in the partition of their block, and join later rounds with no shuffle.
    """

    def __init__(self, cells: DataFrame, fetch: Collection[int], partitioned: bool = False) -> None:
        self.checkpoint = Checkpoint(cells, partitioned)
        self.sizes: defaultdict[int, int] = defaultdict(int)
        self._fetched: dict[int, list[Any]] = {}
        try:
            self.fetch(fetch)
        except BaseException:
            self.checkpoint.release()
            raise

    def cells(self, slots: Collection[int]) -> DataFrame:
        # The aliases give each use its own attributes, which Spark needs to cogroup a frame with itself.
        return self.checkpoint.frame.where(F.col("slot").isin(*slots)).toDF(*SCHEMA.names)

    def fetch(self, slots: Collection[int]) -> dict[int, list[Any]]:
        """Return the values in each slot, ordered by block and then by sender."""
        if missing := set(slots) - set(self._fetched):
            asked, last = F.col("slot").isin(*missing), F.col("part") == F.col("parts") - 1
            # The last cell of a value tells its size, so the rows that come back do not grow with the data.
            labels = "slot", "block", "sender", "part", last, F.length("cell")
            frame = self.checkpoint.frame.where(asked | last)
            rows = frame.select(*labels, F.when(asked, F.col("cell"))).collect()
            cells: defaultdict[tuple[int, int, int], bytearray] = defaultdict(bytearray)
            self.sizes.clear()
            for slot, block, sender, part, ends, size, data in sorted(rows, key=lambda row: row[:4]):
                if ends:
                    self.sizes[slot] += part * CELL_BYTES + size
                if data is not None:
                    cells[slot, block, sender] += data
            self._fetched |= {slot: [] for slot in missing}
            for (slot, _, _), data in cells.items():
                self._fetched[slot].append(pickle.loads(data))
        return {slot: self._fetched[slot] for slot in slots}


def engine_session(spark: SparkSession, blocks: int) -> PrivateSession:
    """Return a session with the settings that the engine's queries need."""
    settings = {
        # Adaptive execution merges small, CPU-heavy partitions and forgets a checkpoint's partitioning.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": str(blocks),
        # A batch of cells that stays in the processor's cache is cheaper to copy.
        "spark.sql.execution.arrow.maxBytesPerBatch": str(2 << 20),
        # The rows are few and large, so planning costs more than anything that it could save.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.sql.exchange.reuse": "false",
        "spark.sql.ui.explainMode": "simple",
        # Spark would hash every cell in case a repeated task gives other rows, which ours never do.
        "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
        "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
    }
    return PrivateSession(spark, _ARROW | settings)


def read_chunks(scan: Scan, slot: int, convert: Callable[[pa.Table], tuple[Any, Any]], narrow: bool) -> Store:
    """Run `scan` once. `convert` turns a batch of rows into a chunk to store and a summary to collect."""
    tables_of = scan.batches or partial(map, pa.table)

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with in_task():
            for number, table in enumerate(_regroup(tables_of(batches)), _task().partitionId() << 32):
                chunk, note = convert(table)
                yield from pack([Message(0, slot, number, chunk), Message(0, NOTES, number, note)])

    # The query behind the scan is the caller's, and keeps the caller's planner settings.
    settings = {**_ARROW, **(_UNMEASURED if narrow and not scan.batches else {}), **scan.settings}
    session = PrivateSession(scan.frame.sparkSession, settings)
    return Store(map_in_arrow(session.adopt(scan.frame), read, CELLS), [NOTES])


def _task() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        held.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
            yield pa.concat_tables(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.concat_tables(held)


def rows_of(cells: DataFrame, convert: Callable[[Any], Iterable[pa.Table]], schema: Any) -> DataFrame:
    """Return stored values as the rows of an ordinary DataFrame."""

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for message in unpack(batches):
            for table in convert(message.value):
                yield from table.combine_chunks().to_batches(1 << 16)

    return map_in_arrow(cells, write, schema)


def parts_writer(
    cells: DataFrame, convert: Callable[[Any], Iterable[pa.Table]], schema: pa.Schema, folder: Path
) -> DataFrame:
    """Return a query that writes a Parquet file for the first block, and for each other one with rows."""
    name = uuid.uuid4()

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for message in unpack(batches):
            tables = _regroup(table for table in convert(message.value) if len(table))
            if (first := list(islice(tables, 1))) or message.block == 0:
                file = folder / f"part-{message.block:05d}-{name}.snappy.parquet"
                write_part(file, schema, chain(first, tables), _task().taskAttemptId())
        return iter(())

    return map_in_arrow(cells, write, CELLS)
