"""Reads published Parquet tables, and writes new ones."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call

from pyspark.sql import DataFrame, SparkSession

from spark_rec.errors import DataError, GateError
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.files import Location, encrypts_parquet
from spark_rec.spark.io.parquet import finish_folder, is_plain
from spark_rec.spark.types import spark_schema
from spark_rec.storage.manifest import TABLES
from spark_rec.storage.names import follow, resolve_location


def read(spark: SparkSession, path: str | os.PathLike[str]) -> DataFrame:
    """Return a published table as a DataFrame, from any storage.

        lists = sr.read(spark, "hdfs:///out/recommendations")

    The DataFrame reads the run that is published at the time of the call, even while a job is switching to
    a new one. It keeps reading that run until the run is pruned.

    Args:
        spark: The session whose Hadoop configuration reaches `path`.
        path: A published table, a copy of one, or an output folder with exactly one table. It is never
            taken for a glob.

    Returns:
        The table's rows, in no particular order.

    Raises:
        DataError: `path` is a saved model, an output folder with several tables, or holds no table.
        ConfigError: `path` is malformed, or Spark has no connector for its file system.
    """
    return spark.read.parquet(_table_folder(Location(spark, path)).for_reader)


def _table_folder(path: Location) -> Location:
    folder = resolve_location(path)
    if (folder / "model.json").exists():
        raise DataError(f"{path.shown} is a saved model, not a table. Open it with spark_rec.load.")
    names = [name for name in TABLES if follow(folder / name).children()]
    if len(names) > 1:
        raise DataError(
            f"{path.shown} is an output folder with several tables: {', '.join(names)}. "
            f"Name one of them, such as {(path / names[0]).shown}."
        )
    table = follow(folder / names[0]) if names else folder
    if not table.children("*.parquet"):
        raise DataError(
            f"{path.shown} holds no published table. Check the path, or run a command that publishes one, "
            "such as recommend."
        )
    return table


def write_outputs(runner: Runner, outputs: Iterable[tuple[Output, Location]]) -> None:
    """Write each table to a new folder, and check the number of rows that reached the disk.

    The tables are written in parallel, because one alone would leave cores idle. The part files of each write
    have a new UUID in their names. An empty table has one part file, which holds the schema.
    """
    outputs = list(outputs)
    # A runner serves one thread at a time, so the writes are planned here and only run in threads.
    writes = [_plan_write(runner, output, location) for output, location in outputs]
    with ThreadPoolExecutor() as pool:
        list(pool.map(call, writes))
    for output, location in outputs:
        if (written := location.parquet_rows()) != (rows := output.summary["rows"]):
            raise GateError(
                f"{location.shown} holds {written:,} rows instead of {rows:,}, so nothing was published. "
                "Check that every executor writes to the same storage as the driver, then run the job again."
            )


def _plan_write(runner: Runner, output: Output, location: Location) -> Callable[[], None]:
    if not location.is_local or not is_plain(spark_schema(output.schema)) or encrypts_parquet(runner.spark):
        return partial(_write_by_spark, runner.rows(output.parts, output.as_rows, output.schema), location)
    query = runner.writer(output.parts, output.as_rows, output.schema, location.local_path)

    def write() -> None:
        location.make_folder()
        query.collect()
        finish_folder(location.local_path)

    return write


def _write_by_spark(frame: DataFrame, location: Location) -> None:
    # Nearly every float is distinct, so a dictionary of them is wasted work.
    floats = {f"parquet.enable.dictionary#{name}": False for name in ("factors.list.element", "score")}
    # The session's own codec may be one that only Hadoop reads.
    frame.write.options(**floats).parquet(str(location), compression="snappy")
