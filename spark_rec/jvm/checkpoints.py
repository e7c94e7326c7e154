"""Checkpoints that can be released, which the DataFrame API alone cannot do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from spark_rec.jvm.files import Location
from spark_rec.jvm.machine import is_local


class Checkpoint:
    """`frame` is computed by the first query that reads it, and is never planned or computed again.

    Where Spark has a checkpoint folder, the rows go there too and outlast the loss of an executor.
    """

    def __init__(self, rows: DataFrame) -> None:
        self._spark = spark = rows.sparkSession
        jvm: Any = spark._jvm
        level = StorageLevel.MEMORY_AND_DISK_DESER
        durable = spark.sparkContext.getCheckpointDir() is not None
        marked = rows.checkpoint(eager=False) if durable else rows.localCheckpoint(eager=False)
        plan = marked._jdf.logicalPlan()
        self._rdd = plan.rdd()
        self._parent = self._rdd.dependencies().head().rdd()
        if durable:
            self._rdd.persist(spark.sparkContext._getJavaStorageLevel(level))

        # A checkpoint inherits the size estimate of its query, and every cogroup multiplies two of them.
        # Over many iterations the estimates grow to millions of digits, so this copy of the plan has none.
        fields = [plan.productElement(at) for at in range(plan.productArity())]
        extras = plan.otherCopyArgs()
        session, _, *rest = (extras.apply(at) for at in range(extras.size()))
        bare = plan.copy(*fields, session, jvm.scala.Option.empty(), *rest)
        self.frame = DataFrame(jvm.org.apache.spark.sql.classic.Dataset.ofRows(session, bare), spark)

    @property
    def file(self) -> str | None:
        """Where the rows are in the checkpoint folder, once they are computed."""
        file = self._rdd.getCheckpointFile()
        return file.get() if file.isDefined() else None

    def drop_shuffles(self) -> None:
        """Once the rows are computed, delete the shuffle files that led to them."""
        self._parent.cleanShuffleDependencies(False)
        self._parent = None

    def release(self) -> None:
        self._rdd.unpersist(False)
        if file := self.file:
            Location(self._spark, file).delete()


def reopened(spark: SparkSession, file: str, ddl: str) -> DataFrame:
    """The rows in a checkpoint's `file`, which another application on the same Spark may have written."""
    jvm: Any = spark._jvm
    rows = spark.sparkContext._jsc.checkpointFile(file).rdd()
    schema = jvm.org.apache.spark.sql.types.StructType.fromDDL(ddl)
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(rows, schema, False), spark)


@contextmanager
def durable_on_clusters(folder: Location) -> Iterator[None]:
    """Have a cluster that has no checkpoint folder use this one for a while."""
    context: Any = folder.spark.sparkContext
    if is_local(folder.spark) or context.getCheckpointDir() is not None:
        yield
        return
    context.setCheckpointDir(str(folder))
    try:
        yield
    finally:
        context.setCheckpointDir(None)
