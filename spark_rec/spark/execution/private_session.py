"""Running a query with its own Spark settings, without changing those of the caller's session."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spark_rec.spark.scala import copied, items


class PrivateSession:
    """A clone of `spark` with other `settings`. It has the same views, functions, catalogs and cached data.

    The clone exists only in the JVM, because making a Python `SparkSession` points `RDD.toDF` at it.
    """

    def __init__(self, spark: SparkSession, settings: Mapping[str, str]) -> None:
        self._session = spark._jsparkSession.cloneSession()
        conf = self._session.conf()
        for key, value in settings.items():
            conf.set(key, value)
        self._reads_files = any(key.startswith("spark.sql.files.") for key in settings)

    def adopt(self, frame: DataFrame) -> DataFrame:
        """Return the same rows as a query of this session. Frames that are derived from it stay here too."""
        plan = frame._jdf.logicalPlan()
        return _frame(frame.sparkSession, self._session, self._own_files(plan) if self._reads_files else plan)

    def _own_files(self, plan: Any) -> Any:
        """Bind the plan's file scans to this session, because a scan's own session decides its splits."""
        if plan.nodeName() == "LogicalRelation":
            files = plan.relation()
            if files.getClass().getSimpleName() == "HadoopFsRelation":
                return copied(plan, relation=copied(files, self._session))
        if plan.children().isEmpty():
            return plan
        children = plan.children().take(0).toIndexedSeq()
        for child in items(plan.children()):
            children = children.appended(self._own_files(child))
        # `withNewChildren` would keep the old children, which compare as equal to these.
        return plan.withNewChildrenInternal(children)


def in_session(spark: SparkSession, frame: DataFrame) -> DataFrame:
    """Return the same rows as a query of `spark`, whichever session `frame` belongs to."""
    return _frame(spark, spark._jsparkSession, frame._jdf.logicalPlan())


def _frame(spark: SparkSession, session: Any, plan: Any) -> DataFrame:
    return DataFrame(getattr(spark._jvm, "org.apache.spark.sql.classic.Dataset").ofRows(session, plan), spark)
