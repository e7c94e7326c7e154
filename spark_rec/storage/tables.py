"""Parquet tables, checked against what reached the disk."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import DataFrame

from spark_rec.engine.parquet import is_plain
from spark_rec.engine.runner import Runner
from spark_rec.errors import GateError
from spark_rec.jvm.files import Location
from spark_rec.recommend.output import Output


def write_outputs(runner: Runner, outputs: Iterable[tuple[Output, Location]]) -> None:
    """Write each table to a new folder, side by side: each alone would leave cores idle.

    The part names of a write hold a fresh UUID, and an empty table has one part that holds the schema.
    """

    def write(output: Output, location: Location) -> None:
        if location.is_local and is_plain(output.schema):
            location.make_folder()
            runner.write(output.parts, output.as_rows, output.schema, location.local_path)
            (location / "_SUCCESS").write_text("")
        else:
            _write_by_spark(output.frame(runner), location)
        if (written := location.parquet_rows()) != (rows := output.summary["rows"]):
            raise GateError(
                f"{location.shown} holds {written:,} rows instead of {rows:,}, so nothing was published. "
                "Check that every executor writes to the same storage as the driver, then run the job again."
            )

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: write(*job), outputs))


def _write_by_spark(frame: DataFrame, location: Location) -> None:
    # Nearly every float is distinct, so a dictionary of them is wasted work.
    floats = {f"parquet.enable.dictionary#{name}": False for name in ("factors.list.element", "score")}
    # The session's own codec may be one that only Hadoop reads.
    frame.write.options(**floats).parquet(str(location), compression="snappy")
