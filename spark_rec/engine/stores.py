"""Checkpointed frames of cells, and how a table is read into one."""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_rec.engine.cells import CELL_BYTES, DDL, Parcel, pack, unpack
from spark_rec.jvm import PANDAS_DOUBT
from spark_rec.jvm.checkpoints import Checkpoint
from spark_rec.jvm.conf import overriding
from spark_rec.jvm.workers import own_workers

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
# Spark 4 otherwise decodes only six encodings.
_ANY_ENCODING = {"spark.sql.legacy.javaCharsets": "true"}


class Store:
    """Computes a frame of cells once and keeps it. The same query fetches the slots asked for."""

    def __init__(self, cells: DataFrame, fetch: Collection[int]) -> None:
        self.checkpoint = Checkpoint(cells)
        self.sizes: defaultdict[int, int] = defaultdict(int)
        self._parcels: dict[int, list[Any]] = {}
        try:
            self.fetch(fetch)
        except BaseException:
            self.checkpoint.release()
            raise

    def cells(self, slots: Collection[int]) -> DataFrame:
        # The aliases give each use its own attributes, which Spark needs to cogroup a frame with itself.
        listed = ", ".join(map(str, slots))
        frame = self.checkpoint.frame.where(f"slot IN ({listed})")
        return frame.selectExpr(*(f"{name} AS {name}" for name in _COLUMNS))

    def fetch(self, slots: Collection[int]) -> dict[int, list[Any]]:
        """The parts of each slot, by block and then by sender."""
        if missing := set(slots) - set(self._parcels):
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
            self._parcels |= {slot: [] for slot in missing}
            for (slot, _, _), data in cells.items():
                self._parcels[slot].append(pickle.loads(data))
        return {slot: self._parcels[slot] for slot in slots}


_COLUMNS = [column.split()[0] for column in DDL.split(", ")]


@contextmanager
def _python_tasks(spark: SparkSession) -> Iterator[None]:
    with own_workers(spark), warnings.catch_warnings():
        warnings.filterwarnings("ignore", PANDAS_DOUBT)
        yield


@contextmanager
def engine_settings(spark: SparkSession, blocks: int = 1) -> Iterator[None]:
    """What the engine's queries need of Spark. The caller's own values come back afterwards."""
    settings = {
        # Adaptive execution merges small, CPU-heavy partitions and forgets a checkpoint's partitioning.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": str(blocks),
    }
    with overriding(spark, settings | _ARROW), _python_tasks(spark):
        yield


def read_chunks(
    rows: DataFrame, slot: int, convert: Callable[[pa.Table], tuple[Any, Any]], narrow: bool
) -> Store:
    """Evaluate `rows` once. `convert` turns some of them into a chunk to keep and a note for the driver."""

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        assert context is not None
        for number, table in enumerate(_regroup(batches), context.partitionId() << 32):
            chunk, note = convert(table)
            yield from pack([Parcel(0, slot, number, chunk), Parcel(0, NOTES, number, note)])

    # The query behind `rows` is the caller's, and keeps the caller's planner settings.
    with (
        overriding(rows.sparkSession, _ARROW | _ANY_ENCODING | (_UNMEASURED if narrow else {})),
        _python_tasks(rows.sparkSession),
    ):
        return Store(rows.mapInArrow(read, DDL), [NOTES])


def _regroup(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _CHUNK_ROWS or sum(each.nbytes for each in held) >= _CHUNK_BYTES:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)


def rows_of(cells: DataFrame, convert: Callable[[Any], Iterable[pa.Table]], schema: Any) -> DataFrame:
    """Stored parts as the rows of an ordinary DataFrame."""

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for parcel in unpack(batches):
            for table in convert(parcel.value):
                yield from table.combine_chunks().to_batches(1 << 16)

    with _python_tasks(cells.sparkSession):
        return cells.mapInArrow(write, schema)
