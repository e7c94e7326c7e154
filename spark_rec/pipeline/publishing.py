"""A run that publishes: read, fit or load, answer, write, switch."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pyspark.sql import SparkSession

from spark_rec.config import Job
from spark_rec.data.sources import read_table
from spark_rec.data.table import Table
from spark_rec.engine.dataflow import Engine
from spark_rec.engine.history import History
from spark_rec.engine.runner import Runner
from spark_rec.jvm.checkpoints import durable_on_clusters
from spark_rec.models.fitted import Fitted
from spark_rec.progress import Timings, listening, stage
from spark_rec.recommend.output import Output
from spark_rec.start import Start, read_start
from spark_rec.storage.runs import Run
from spark_rec.storage.saved import describe, model_tables, write_description
from spark_rec.storage.tables import write_outputs

log = logging.getLogger(__name__)

Answer = Callable[[Fitted, History | None], Output]
"""Computes a command's table from a model and, for a saved model, the histories to fold in."""


@dataclass(frozen=True)
class Question:
    """The table that a command publishes."""

    name: str
    paths: dict[str, str | None]
    """The tables that it reads besides the input, by key."""
    prepare: Callable[[Runner, dict[str, Table], Start], Answer]
    """Takes those tables, by key, and what the job starts from."""
    asks: Literal["lists", "ratings"] = "lists"


def publish(spark: SparkSession, job: Job, question: Question | None) -> dict[str, Any]:
    """Publish the answer to `question`, and the model if one is trained. Returns the manifest."""
    assert job.output.path is not None
    started, timings = time.perf_counter(), Timings()
    paths = {**job.input.paths, **(question.paths if question else {})}
    given = {key: path for key, path in paths.items() if path is not None}
    names = ([question.name] if question else []) + ([] if job.model.path else ["model"])
    with ExitStack() as stack:
        stack.enter_context(listening(timings))
        run = stack.enter_context(Run(spark, job.output.path, given.values(), names))
        stack.enter_context(durable_on_clusters(run.scratch))
        runner = stack.enter_context(Runner(spark, job.engine))

        with stage("Reading"):
            tables = {key: read_table(spark, path, job.input, key) for key, path in given.items()}
            start = read_start(runner, job, tables, question.asks if question else None)
            asked = {question.name: question.prepare(runner, tables, start)} if question else {}
        layout = runner.lay_out(start.size, start.model.width)
        fitted, answers = runner.run(_program, start, asked)

        with stage("Writing"):
            model = model_tables(fitted) if "model" in names else {}
            outputs = [(output, run.location(name)) for name, output in answers.items()]
            write_outputs(
                runner, outputs + [(table, run.location("model") / name) for name, table in model.items()]
            )
            if model:
                write_description(run.location("model"), fitted, model)
        manifest = {
            "settings": job.model_dump(mode="json"),
            "model": describe(fitted),
            "notes": fitted.trained.shared.get("notes", {}),
            "input": start.history and start.history.summary,
            "extras": fitted.trained.extras.counts,
            **{name: output.summary for name, output in answers.items()},
            "engine": asdict(layout),
            "seconds": timings.seconds | {"Total": round(time.perf_counter() - started, 3)},
        }
        run.publish(manifest)
    for name in names:
        rows = f": {answers[name].summary['rows']:,} rows" if name in answers else ""
        log.info("Published %s%s", (run.output / name).shown, rows)
    return manifest


def _program(engine: Engine, start: Start, asked: dict[str, Answer]) -> tuple[Fitted, dict[str, Output]]:
    """One program for the whole job, so that a single task never hands its histories back."""
    fitted, new = start.fitted(engine)
    return replace(fitted, history=None), {name: answer(fitted, new) for name, answer in asked.items()}
