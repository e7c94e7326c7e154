"""The driver's interface to the engine, which reads tables, runs programs on them and returns DataFrames."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from spark_rec.engine.dataflow import Blocked, Source, T
from spark_rec.engine.reblocking import reblocked
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import EngineLayout, Size, choose_layout
from spark_rec.errors import ConfigError
from spark_rec.spark.execution.checkpoints import WeakCheckpoint
from spark_rec.spark.execution.resuming import ResumingEngine
from spark_rec.spark.execution.rounds import RoundsEngine
from spark_rec.spark.execution.single import run_single, with_values
from spark_rec.spark.execution.stores import parts_writer, rows_of
from spark_rec.spark.execution.workers import task_threads
from spark_rec.spark.io.files import Location
from spark_rec.spark.io.scan import Scan
from spark_rec.spark.session.machine import is_local, machine_memory
from spark_rec.spark.types import arrow_schema, spark_schema, types_of

log = logging.getLogger(__name__)


class Runner:
    """To use a runner, read the main input, call `lay_out` with its size, and then run any number of
    programs.

    `scratch` is a folder that survives the driver. If Spark has a checkpoint folder, rounds keep a journal in
    `scratch`, from which a later runner with the same folder resumes.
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
        self._size = Size(0, 0, 0)
        self._results: list[WeakCheckpoint] = []

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def read(
        self, scan: Scan, convert: Callable[[pa.Table], tuple[T, Any]], narrow: bool = False
    ) -> tuple[Source[T], list[Any]]:
        """Run `scan` once, and return its chunks as a source, with a small summary of each chunk.

        `convert` turns a batch of rows into a chunk and its summary. Even an empty table gives one chunk,
        which carries the types. `narrow` promises that every row is short, which allows a faster scan.
        """
        source, notes = self._engine.read(scan, convert, narrow)
        if notes:
            return source, notes
        empty = scan.schema.empty_table()
        return self._engine.read(
            Scan(self.spark.range(1, numPartitions=1), scan.types, lambda _: [empty]), convert, False
        )

    def read_rows(
        self, scan: Scan, convert: Callable[[pa.Table], pa.Table] = lambda rows: rows
    ) -> tuple[Source[pa.Table], int, int]:
        """Return the converted rows, how many were read, and how many of those `convert` has kept."""

        def counted(rows: pa.Table) -> tuple[pa.Table, tuple[int, int]]:
            return (kept := convert(rows)), (len(rows), len(kept))

        source, counts = self.read(scan, counted)
        read, kept = map(sum, zip(*counts, strict=True))
        self._size = self._size.at_least(Size(kept, 0, 0))
        return source, read, kept

    def lay_out(self, size: Size, rank: int) -> EngineLayout:
        """Choose the mode and the blocks for `size`, or for a longer table that `read_rows` has read."""
        layout = self._choose(size, rank)
        self._use(layout)
        _log_layout(layout)
        if not self._local and not self._durable:
            log.warning(
                "Spark has no checkpoint folder (spark.checkpoint.dir), so a lost executor fails the job."
            )
        return layout

    @contextmanager
    def branch(self) -> Iterator["Runner"]:
        """Yield a child runner for one more query on this runner's values, which it receives with
        `take_over`.

        What the child stores is released when the `with` block ends, except for its `rows`. Those last as
        long as any DataFrame refers to them, or until this runner is closed.
        """
        self._refuse_if_closed()
        self._engine.release_unused()
        with Runner(self.spark, self.settings) as branch:
            branch._engine, branch._size, branch.layout = self._engine.branch(), self._size, self.layout
            yield branch
            self._results += branch._engine.disown_exports()

    def take_over(self, holder: T, size: Size | None, rank: int) -> T:
        """In a branch, choose a layout that also fits `size`, and return `holder` with its values in it.

        The Blocked values in `holder` are tables and blocks of the parent runner, where they stay unchanged.
        """
        before, layout = self.layout, self._choose(size or self._size, rank)
        self._use(replace(layout, blocks=max(layout.blocks, before.blocks)))
        if self.layout != before:
            _log_layout(self.layout)

        def taken(values: list[Blocked[Any]]) -> list[Blocked[Any]]:
            if self.layout.blocks == before.blocks:
                return [self._engine.hold(value.content) for value in values]
            # The stored parts of a value serve as the chunks of a source.
            return self.run(reblocked, [Source(value.content) for value in values])

        return with_values(holder, taken)

    def run(self, program: Callable[..., T], *args: Any) -> T:
        """Return `program(engine, *args)`. The Blocked values in it can go into later programs."""
        self._refuse_if_closed()
        try:
            if self.layout.mode == "single":
                return run_single(self._engine, self._threads, self._local, program, *args)
            return self._engine.run(program, *args)
        finally:
            self._engine.release_unused()

    def rows(
        self, value: Blocked[T], convert: Callable[[T], Iterable[pa.Table]], schema: pa.Schema
    ) -> DataFrame:
        """Return a value as an ordinary DataFrame, which is readable until `close`."""
        self._refuse_if_closed()
        return rows_of(self._engine.export(value), convert, spark_schema(schema))

    def writer(
        self, value: Blocked[T], convert: Callable[[T], Iterable[pa.Table]], schema: pa.Schema, folder: Path
    ) -> DataFrame:
        """Return a query that writes a value of plain types as Parquet, to a folder that executors mount."""
        self._refuse_if_closed()
        return parts_writer(
            self._engine.export(value), convert, arrow_schema(types_of(spark_schema(schema))), folder
        )

    def close(self) -> None:
        self._closed = True
        self._engine.close()
        while self._results:
            self._results.pop().release()

    def _choose(self, size: Size, rank: int) -> EngineLayout:
        self._size = self._size.at_least(size)
        memory, cores = machine_memory() if self._local else None, self._engine.cores()
        self._threads = cores if self._local else task_threads(self.spark)
        return choose_layout(self.settings, self._size, rank, cores, memory)

    def _use(self, layout: EngineLayout) -> None:
        self.layout = layout
        self._engine.blocks, self._engine.task_memory = layout.blocks, layout.task_memory

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise ConfigError("This model has been released. Fit or load it again.")


def _log_layout(layout: EngineLayout) -> None:
    log.info("Engine: %s, %d block%s", layout.mode, layout.blocks, "s" * (layout.blocks > 1))
