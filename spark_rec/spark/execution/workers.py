"""Running functions in Spark's Python workers, with the interpreter and the environment that they need."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType
from pyspark.sql.udf import UserDefinedFunction
from pyspark.util import PythonEvalType

from spark_rec.spark.scala import copied
from spark_rec.spark.session.daemon import ALLOCATOR, ONE_BLAS_THREAD
from spark_rec.spark.session.machine import is_local

# The last tells kernels/compile.py that SPARK_LOCAL_DIRS names folders of one executor alone.
_ENVIRONMENT = {**ONE_BLAS_THREAD, **ALLOCATOR, "SPARK_REC_WORKER": "1"}


def map_in_arrow(
    frame: DataFrame,
    function: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    schema: StructType,
) -> DataFrame:
    """Do what `DataFrame.mapInArrow` does, in workers with the engine's environment."""
    call = _call(function, schema, PythonEvalType.SQL_MAP_ARROW_ITER_UDF, frame)
    return DataFrame(frame._jdf.mapInArrow(call, False, None), frame.sparkSession)


def cogroup_in_arrow(
    left: DataFrame,
    right: DataFrame,
    key: str,
    function: Callable[[pa.Table, pa.Table], pa.Table],
    schema: StructType,
) -> DataFrame:
    """Do what `applyInArrow` does on a cogroup by `key`, in workers with the engine's environment."""
    call = _call(function, schema, PythonEvalType.SQL_COGROUPED_MAP_ARROW_UDF, left, right)
    groups = left.groupBy(key)._jgd.flatMapCoGroupsInArrow(right.groupBy(key)._jgd, call)
    return DataFrame(groups, left.sparkSession)


def _call(function: Callable[..., Any], schema: StructType, kind: Any, *frames: DataFrame) -> Any:
    """Return the JVM's column that calls `function` on every column of `frames`.

    PySpark takes a function's interpreter and environment from the `SparkContext`, which the caller's threads
    share, so ours are put into the function itself. `spark.executorEnv.*` wins over our values. In local mode
    this Python runs the function, not the `python3` on the PATH.
    """
    spark = frames[0].sparkSession
    udf = UserDefinedFunction(function, schema, evalType=kind)
    task = udf._judf.func()
    for name, value in _ENVIRONMENT.items():
        task.envVars().putIfAbsent(name, value)
    if is_local(spark) and "PYSPARK_PYTHON" not in os.environ:
        udf._judf_placeholder = copied(udf._judf, func=copied(task, pythonExec=sys.executable))
    return udf(*(frame[name] for frame in frames for name in frame.columns))._jc


def task_threads(spark: SparkSession) -> int:
    """Return the threads that a task may use on a cluster, where `spark.task.cpus` may be a fraction."""
    return max(1, int(float(spark.conf.get("spark.task.cpus", None) or 1)))


@cache
def freeze_after_tasks() -> None:
    """Exempt the objects that outlive a task, which are modules and kernels, from later garbage collections.

    A worker collects garbage after every task, and scanning those objects takes a tenth of a second.
    """

    def freeze(phase: str, details: dict[str, int]) -> None:
        if phase == "stop" and details["generation"] == 2 and TaskContext.get() is None:
            gc.freeze()

    gc.callbacks.append(freeze)
