"""The driver's handle on the engine: read tables, run programs on them, and get DataFrames back."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from spark_rec.data.clean_text import CleanText
from spark_rec.engine.dataflow import Blocked, Source, T
from spark_rec.engine.resuming import ResumingEngine
from spark_rec.engine.rounds import RoundsEngine
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.single import run_single
from spark_rec.engine.sizing import Layout, Size, choose_layout
from spark_rec.engine.stores import parts_writer, rows_of
from spark_rec.errors import ConfigError
from spark_rec.jvm.files import Location
from spark_rec.jvm.machine import is_local, machine_memory

log = logging.getLogger(__name__)


class Runner:
    """Read the main input, call `lay_out` with its size, then run any number of programs.

    `scratch` is a folder that outlasts the driver. Where Spark has a checkpoint folder, rounds keep a
    journal there, from which a later runner with the same folder resumes.
    """

    def __init__(
        self, spark: SparkSession, settings: EngineSettings, scratch: Location | None = None
    ) -> None:
        self.spark = spark
        self.settings = settings
        self._local = is_local(spark)
        self._durable = spark.sparkContext.getCheckpointDir() is not None
        resumes = self._durable and settings.mode != "single"
        self._engine = (
            ResumingEngine(spark, scratch / "journal") if scratch and resumes else RoundsEngine(spark, 1, 0)
        )
        self._closed = False

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def read(
        self,
        rows: DataFrame,
        convert: Callable[[pa.Table], tuple[T, Any]],
        narrow: bool = False,
        clean: CleanText | None = None,
    ) -> tuple[Source[T], list[Any]]:
        """Evaluate `rows` once. `convert` makes some rows into a chunk and a note. The notes come back.

        `narrow` rows are all short, and `clean` is a faster way to them that may not get through.
        """
        return self._engine.read(rows, convert, narrow, clean)

    def read_table(self, rows: DataFrame) -> tuple[Source[pa.Table], int]:
        """`rows` as they are, and their number. There is always a chunk, which carries the types."""
        source, counts = self.read(rows, lambda table: (table, len(table)))
        if not counts:
            empty = to_arrow_schema(rows.schema).empty_table()
            source, _ = self.read(self.spark.range(1, numPartitions=1), lambda _: (empty, 0))
        return source, sum(counts)

    def lay_out(self, size: Size, rank: int) -> Layout:
        memory, cores = machine_memory() if self._local else None, self._engine.cores()
        self._threads = cores if self._local else int(self.spark.conf.get("spark.task.cpus", None) or 1)
        self.layout = layout = choose_layout(self.settings, size, rank, cores, memory)
        self._engine.blocks, self._engine.task_memory = layout.blocks, layout.task_memory
        log.info("Engine: %s, %d block%s", layout.mode, layout.blocks, "s" * (layout.blocks > 1))
        if not self._local and not self._durable:
            log.warning(
                "Spark has no checkpoint folder (spark.checkpoint.dir), so a lost executor fails the job."
            )
        return layout

    def run(self, program: Callable[..., T], *args: Any) -> T:
        """Return `program(engine, *args)`. The Blocked values in it can go into later programs."""
        self._refuse_if_closed()
        try:
            if self.layout.mode == "single":
                return run_single(self._engine, self._threads, self._local, program, *args)
            return self._engine.run(program, *args)
        finally:
            self._engine.sweep()

    def rows(
        self, value: Blocked[T], convert: Callable[[T], Iterable[pa.Table]], schema: StructType
    ) -> DataFrame:
        """A value as an ordinary DataFrame, readable until `close`."""
        self._refuse_if_closed()
        return rows_of(self._engine.export(value), convert, schema)

    def writer(
        self, value: Blocked[T], convert: Callable[[T], Iterable[pa.Table]], schema: StructType, folder: Path
    ) -> DataFrame:
        """A query that writes those rows, of plain types, into a folder that every executor has mounted."""
        self._refuse_if_closed()
        return parts_writer(self._engine.export(value), convert, to_arrow_schema(schema), folder)

    def close(self) -> None:
        self._closed = True
        self._engine.close()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise ConfigError("This model has been released. Fit or load it again.")
