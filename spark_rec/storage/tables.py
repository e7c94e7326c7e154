"""Parquet tables, checked against what reached the disk."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call

from pyspark.sql import DataFrame

from spark_rec.errors import GateError
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.files import Location, encrypts_parquet
from spark_rec.spark.io.parquet import finish_folder, is_plain
from spark_rec.spark.types import spark_schema


def write_outputs(runner: Runner, outputs: Iterable[tuple[Output, Location]]) -> None:
    """Write each table to a new folder, side by side: each alone would leave cores idle.

    The part names of a write hold a fresh UUID, and an empty table has one part that holds the schema.
    """
    outputs = list(outputs)
    # A runner serves one thread at a time, so only the running goes to threads.
    writes = [_planned(runner, output, location) for output, location in outputs]
    with ThreadPoolExecutor() as pool:
        list(pool.map(call, writes))
    for output, location in outputs:
        if (written := location.parquet_rows()) != (rows := output.summary["rows"]):
            raise GateError(
                f"{location.shown} holds {written:,} rows instead of {rows:,}, so nothing was published. "
                "Check that every executor writes to the same storage as the driver, then run the job again."
            )


def _planned(runner: Runner, output: Output, location: Location) -> Callable[[], None]:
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
