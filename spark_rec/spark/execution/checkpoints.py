"""Checkpoints that can be released, which the DataFrame API alone cannot do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_rec.spark.io.files import Location
from spark_rec.spark.session.machine import is_local


@dataclass(frozen=True)
class WeakCheckpoint:
    """A handle that can release a checkpoint but does not keep it alive, so Spark's cleaner can still free
    it.
    """

    spark: SparkSession
    rdd_id: int
    file: str | None

    def release(self) -> None:
        self.spark.sparkContext._jsc.sc().unpersistRDD(self.rdd_id, False)
        if self.file:
            Location(self.spark, self.file).delete()


class Checkpoint:
    """A lazy checkpoint. The first query that reads `frame` computes it, and later ones reuse the rows.

    If Spark has a checkpoint folder, the rows are also written there, and survive the loss of an executor.
    `partitioned` means the same as in `_detached`.
    """

    def __init__(self, rows: DataFrame, partitioned: bool = False) -> None:
        self._spark = spark = rows.sparkSession
        level = StorageLevel.MEMORY_AND_DISK_DESER
        durable = spark.sparkContext.getCheckpointDir() is not None
        marked = rows.checkpoint(eager=False) if durable else rows.localCheckpoint(eager=False)
        plan = marked._jdf.logicalPlan()
        self._rdd = plan.rdd()
        self._parent = self._rdd.dependencies().head().rdd()
        if durable:
            self._rdd.persist(spark.sparkContext._getJavaStorageLevel(level))
            # By default Spark frees only the cached copy of rows that nothing refers to, and not their files.
            if (cleaner := spark.sparkContext._jsc.sc().cleaner()).isDefined():
                cleaner.get().registerRDDCheckpointDataForCleanup(self._rdd, self._rdd.id())
        self.frame = _detached(spark, plan, partitioned)

    @property
    def file(self) -> str | None:
        """The path of the rows in the checkpoint folder, once they are computed."""
        file = self._rdd.getCheckpointFile()
        return file.get() if file.isDefined() else None

    def drop_shuffles(self) -> None:
        """Once the rows are computed, delete the shuffle files that led to them."""
        self._parent.cleanShuffleDependencies(False)
        self._parent = None

    def weak(self) -> WeakCheckpoint:
        return WeakCheckpoint(self._spark, self._rdd.id(), self.file)

    def release(self) -> None:
        self.weak().release()


def as_partitioned(rows: DataFrame) -> DataFrame:
    """Return the same rows, declared to be partitioned by their first column (see `_detached`)."""
    spark, frame = rows.sparkSession, rows._jdf
    bare = spark._jsparkSession.internalCreateDataFrame(frame.queryExecution().toRdd(), frame.schema(), False)
    return _detached(spark, bare.logicalPlan(), True)


def _detached(spark: SparkSession, plan: Any, partitioned: bool) -> DataFrame:
    """Return the DataFrame of a `LogicalRDD`, without its size estimate.

    A checkpoint's own DataFrame inherits its query's estimate, and every cogroup multiplies two estimates.
    Over many iterations they grow to millions of digits.

    With `partitioned`, the caller guarantees that each partition has one value of the first column, which
    Spark hashes to that partition. Grouping by that column then takes no shuffle and no sort.
    """

    def java(name: str) -> Any:
        return getattr(spark._jvm, f"org.apache.spark.sql.{name}")

    # The fields and arguments that follow those named here differ between Spark's versions.
    columns, rdd, layout, order, *fields = (
        plan.productElement(position) for position in range(plan.productArity())
    )
    extras = plan.otherCopyArgs()
    session, _, *rest = (extras.apply(position) for position in range(extras.size()))
    if partitioned:
        layout = java("catalyst.plans.physical.HashPartitioning")(columns.take(1), rdd.getNumPartitions())
        up, none = getattr(java("catalyst.expressions.Ascending$"), "MODULE$"), columns.take(0)
        first = java("catalyst.expressions.SortOrder")(columns.head(), up, up.defaultNullOrdering(), none)
        order = none.prepended(first)
    no_estimate = getattr(spark._jvm, "scala.Option").empty()
    bare = plan.copy(columns, rdd, layout, order, *fields, session, no_estimate, *rest)
    return DataFrame(java("classic.Dataset").ofRows(session, bare), spark)


def reopened(spark: SparkSession, file: str, schema: StructType) -> DataFrame:
    """Return the rows in a checkpoint's `file`, which another application may have written."""
    session, rows = spark._jsparkSession, spark.sparkContext._jsc.checkpointFile(file).rdd()
    return DataFrame(
        session.internalCreateDataFrame(rows, session.parseDataType(schema.json()), False), spark
    )


@contextmanager
def durable_on_clusters(folder: Location) -> Iterator[None]:
    """Use `folder` as Spark's checkpoint folder inside the `with` block, on a cluster that has none."""
    context: Any = folder.spark.sparkContext
    if is_local(folder.spark) or context.getCheckpointDir() is not None:
        yield
        return
    context.setCheckpointDir(str(folder))
    try:
        yield
    finally:
        context.setCheckpointDir(None)
