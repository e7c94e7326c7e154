"""The Spark session of a command: the one that `spark-submit` set up, or a local one that just works."""

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from spark_rec.environment import is_referenced
from spark_rec.progress import stage
from spark_rec.spark.session.compiler import LATE_COMPILATION, compile_lightly
from spark_rec.spark.session.daemon import ALLOCATOR, standby
from spark_rec.spark.session.launch import JVM_FLAGS, own_jvm
from spark_rec.spark.session.machine import is_local_master
from spark_rec.spark.session.stopping import stoppable
from spark_rec.spark.session.submitted import is_submitted

log = logging.getLogger(__name__)

_EVERYWHERE = {
    "spark.log.level": "WARN",
    "spark.ui.showConsoleProgress": "false",
    # pandas writes timestamps in nanoseconds, which Spark otherwise refuses to read.
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # Shuffled cells are mostly floats, which barely compress.
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    "spark.buffer.size": str(1 << 20),
    **{f"spark.executorEnv.{name}": value for name, value in ALLOCATOR.items()},
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
_LOCAL = {
    # On one machine, Spark's warnings are about its own set-up. On a cluster they tell of lost executors.
    "spark.log.level": "OFF",
    # No port is open beyond loopback, and the web UI, which has no password, stays off.
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.shuffle.checksum.enabled": "false",
}
# What spark-submit sets when it is told nothing. The job file may replace these.
_UNCHOSEN = {"spark.master": "local[*]"}
_REDACTION, _SPARKS_REDACTION = "spark.redaction.regex", "(?i)secret|password|token|access[.]?key|credential"
_TOO_LATE = re.compile(r"spark\.(driver\.(memory|extra)|jars\.packages)")


@contextmanager
def open_session(
    options: Mapping[str, str], workers: Mapping[str, str] | None = None
) -> Iterator[SparkSession]:
    """`options` are the job's `spark.*` keys. What `spark-submit` was given wins over them.

    `workers` are the settings of a `standby` that is already starting.
    """
    with ExitStack() as stack:
        with stage("Starting Spark"):
            workers = stack.enter_context(standby()) if workers is None else workers
            submitted = is_submitted()
            # PySpark would log a failed query's message, which may quote a row of the input.
            for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                PySparkLogger.getLogger(name).disabled = True
            # PySpark imports pandas before its first Arrow query. The wait for the JVM hides that.
            threading.Thread(target=import_module, args=["pandas"]).start()
            if submitted:
                SparkContext._ensure_initialized()
                given = SparkConf()
                if not (is_local_master(given.get("spark.master", "local")) or _has_flags(given, "driver")):
                    compile_lightly()
            else:
                stack.enter_context(own_jvm(options))
            spark = SparkSession.builder.config(conf=_settings(options, workers, submitted)).getOrCreate()
            if submitted:
                stack.callback(spark.stop)
            stack.enter_context(stoppable(spark))
        yield spark


def _settings(options: Mapping[str, str], workers: Mapping[str, str], submitted: bool) -> SparkConf:
    conf = SparkConf()
    for key, value in options.items():
        if submitted and conf.get(key) not in (None, value, _UNCHOSEN.get(key)):
            log.warning("The job's %s is ignored, because spark-submit has set it.", key)
        elif submitted and conf.get(key) != value and _TOO_LATE.match(key):
            log.warning("The job's %s is ignored, because the JVM has started. Give it to spark-submit.", key)
        else:
            conf.set(key, value)
    if secret_keys := [re.escape(key) for key, value in options.items() if is_referenced(key, value)]:
        # Spark's UI and event log hide only the keys whose names it suspects.
        conf.set(_REDACTION, "|".join([conf.get(_REDACTION, _SPARKS_REDACTION), *secret_keys]))
    defaults = dict(_EVERYWHERE)
    if is_local_master(conf.get("spark.master", "local[*]")):
        defaults |= {**_LOCAL, **workers}
        os.environ["PYSPARK_PYTHON"] = sys.executable
    elif not _has_flags(conf, "executor"):
        defaults["spark.executor.extraJavaOptions"] = " ".join([*JVM_FLAGS, *LATE_COMPILATION])
    jvm: Any = SparkContext._jvm
    if jvm.Thread.currentThread().getContextClassLoader().getResource("hive-site.xml"):
        defaults["spark.sql.catalogImplementation"] = "hive"
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    return conf if submitted else conf.setAppName(options.get("spark.app.name", "spark-rec"))


def _has_flags(conf: SparkConf, process: str) -> bool:
    """Whoever has set options for a JVM is left to tune it."""
    return any(conf.get(f"spark.{process}.{kind}JavaOptions") for kind in ("default", "extra"))
