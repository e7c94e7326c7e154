"""What the Python workers that run the engine's tasks are started with, and what they do once."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from pyspark import TaskContext
from pyspark.sql import SparkSession

from spark_rec.jvm.daemon import ALLOCATOR, ONE_BLAS_THREAD
from spark_rec.jvm.machine import is_local

# The last tells kernels/compile.py that SPARK_LOCAL_DIRS names folders of one executor alone.
_ENVIRONMENT = {**ONE_BLAS_THREAD, **ALLOCATOR, "SPARK_REC_WORKER": "1"}


@contextmanager
def own_workers(spark: SparkSession) -> Iterator[None]:
    """Give the functions defined inside workers of their own. `spark.executorEnv.*` wins over our values.

    In local mode this Python runs them, not the `python3` on the PATH.
    """
    context = spark.sparkContext
    python, environment = context.pythonExec, context.environment
    if is_local(spark) and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable
    context.environment = _ENVIRONMENT | environment
    try:
        yield
    finally:
        context.pythonExec, context.environment = python, environment


@cache
def settle_in() -> None:
    """Keep what outlives a task, which is modules and kernels, out of this worker's later collections.

    A worker collects garbage after every task, which takes a tenth of a second with all that in view.
    """

    def freeze(phase: str, details: dict[str, int]) -> None:
        if phase == "stop" and details["generation"] == 2 and TaskContext.get() is None:
            gc.freeze()

    gc.callbacks.append(freeze)
