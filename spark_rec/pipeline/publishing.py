"""A run that publishes: read, fit or load, answer, write, switch."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any, Literal

from pyspark.sql import SparkSession

from spark_rec.config import Job, fields
from spark_rec.data.readers.sources import read_table
from spark_rec.data.table import InputTable
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.dataflow import Engine
from spark_rec.engine.sizing import list_width
from spark_rec.evaluation.job_file import job_text
from spark_rec.models import DEFAULT
from spark_rec.models.fitted import Fitted
from spark_rec.pipeline.evaluating import evaluate
from spark_rec.progress import Timings, listening, stage
from spark_rec.ranking.output import Output
from spark_rec.report.reporter import Reporter
from spark_rec.report.sample_data import ReportSample
from spark_rec.report.samples import UserSampler
from spark_rec.spark.execution.checkpoints import durable_on_clusters
from spark_rec.spark.execution.runner import Runner
from spark_rec.start import Start, read_start
from spark_rec.storage.gates import Gates, inspected
from spark_rec.storage.runs.records import Record
from spark_rec.storage.runs.run import Run
from spark_rec.storage.saved import describe, model_tables, write_description
from spark_rec.storage.tables import write_outputs

log = logging.getLogger(__name__)

_JOB = "job.toml"

Answer = Callable[[Fitted, History | None], Output]
"""Computes a command's table from a model and, for a saved model, the histories to fold in."""


@dataclass(frozen=True)
class Question:
    """The table that a command publishes."""

    name: str
    paths: dict[str, str | None]
    """The tables that it reads besides the input, by key."""
    prepare: Callable[[Runner, dict[str, InputTable], Start], Answer]
    """Takes those tables, by key, and what the job starts from."""
    asks: Literal["lists", "ratings"] = "lists"


def publish(spark: SparkSession, job: Job, question: Question | None) -> dict[str, Any]:
    """Publish the answer to `question`, and the model if one is trained.

    Returns the manifest, or nothing if a run of this id has finished before.
    """
    started, timings, gates = time.perf_counter(), Timings(), Gates(job.gates)
    paths = {**job.input.paths, **(question.paths if question else {})}
    given = {key: path for key, path in paths.items() if path is not None}
    names = ([question.name] if question else []) + ([] if job.model.path else ["model"])
    reporter = Reporter(spark, job.report, job.seed)
    with ExitStack() as stack:
        stack.enter_context(listening(timings))
        run = stack.enter_context(Run(spark, job.output, given.values(), names, _chosen(job)))
        if run.record:
            fate = {"backfill": "as a backfill", "rolled back": "and was rolled back"}.get(run.record.state)
            log.info("The run %s has already finished%s. Nothing to do.", run.id, f", {fate}" if fate else "")
            return {}
        stack.enter_context(durable_on_clusters(run.scratch))
        runner = stack.enter_context(Runner(spark, job.engine, run.scratch if job.output.run_id else None))

        with stage("Reading"):
            tables = {key: read_table(spark, path, job.input, key) for key, path in given.items()}
            start = read_start(runner, job, tables, question.asks if question else None)
            asked = {question.name: question.prepare(runner, tables, start)} if question else {}
        summary = _input_summary(start.history) if start.history else None
        gates.check_input_age(summary, run.as_of)
        _check_metrics(spark, job, gates)
        listed = list_width(job.recommend.top_n) if question and question.asks == "lists" else 0
        layout = runner.lay_out(start.size, max(start.model.width, listed))
        fitted, answers, sample_data = runner.run(_program, start, asked, reporter.sampler)
        manifest = {
            "settings": job.model_dump(mode="json"),
            "model": describe(fitted.trained),
            "notes": fitted.trained.shared.get("notes", {}),
            "input": summary,
            "extras": fitted.trained.extras.counts,
            **{name: output.summary for name, output in answers.items()},
            "engine": asdict(layout),
            "gates": gates.passed,
        }

        backfill = run.is_backfill()
        for name in answers:
            gates.check_rows(name, manifest)
        if not backfill:
            gates.check_drops(names, manifest, run.ledger)
        with stage("Writing"):
            _write(runner, run, job, fitted, answers)
        manifest["seconds"] = timings.seconds | {"Total": round(time.perf_counter() - started, 3)}
        shown = run.location(names[0]) if backfill else run.output / names[0]
        with reporter.publishing(run.location(names[0]), shown, manifest | {"run_id": run.id}, sample_data):
            record = run.publish(manifest, backfill)
        _announce(run, record, answers, chose=start.model.name == DEFAULT)
    return manifest


def _program(
    engine: Engine, start: Start, asked: dict[str, Answer], sampler: UserSampler | None
) -> tuple[Fitted, dict[str, Output], ReportSample | None]:
    """One program for the whole job, so that a single task never hands its histories back."""
    fitted, new = start.fitted(engine)
    served = fitted
    if "recommendations" in asked:
        # The lists and the report then share one folding in.
        served, new = replace(fitted.serving(new), given=SideData()), None
    answers = {name: inspected(name, answer(served, new)) for name, answer in asked.items()}
    return replace(fitted, history=None), answers, sampler.of_run(served, answers) if sampler else None


def _input_summary(history: History) -> dict[str, Any]:
    """A model's own count of items would hide a loss, since it may include all those of `input.items`."""
    return history.summary | {"estimated_items": round(history.size.items)}


def _chosen(job: Job) -> dict[str, Any]:
    """The settings that are not at their defaults, by key."""
    own = {f"model.{key}": value for key, value in job.hyperparameters.items()}
    values = ((key, attrgetter(key)(job), field.default) for key, field in fields())
    return {key: value for key, value, default in values if value != default} | own


def _check_metrics(spark: SparkSession, job: Job, gates: Gates) -> None:
    """The published model learns from every row, so a twin of it is measured on rows that it did not see."""
    if not (bounds := job.gates.bounds):
        return
    if job.model.path:
        log.warning("gates.metrics applies when a model is trained, so this run does not check it.")
        return
    metrics = list(dict.fromkeys(str(bound.metric) for bound in bounds))
    update = {
        "evaluate": job.evaluate.model_copy(update={"models": [], "metrics": metrics}),
        "report": job.report.model_copy(update={"enabled": False}),
    }
    values = next(iter(evaluate(spark, job.model_copy(update=update)).values()))
    gates.check_metrics(values)
    log.info("Passed gates.metrics: %s", ", ".join(f"{name} {values[name]:.4g}" for name in metrics))


def _write(runner: Runner, run: Run, job: Job, fitted: Fitted, answers: dict[str, Output]) -> None:
    folder = run.location("model")
    tables = model_tables(fitted.trained) if "model" in run.names else {}
    outputs = [(output, run.location(name)) for name, output in answers.items()]
    write_outputs(runner, outputs + [(table, folder / name) for name, table in tables.items()])
    if tables:
        write_description(folder, fitted.trained, tables)
        model, heading = fitted.trained.model, "The job behind this model, with the model's settings pinned."
        (folder / _JOB).write_text(job_text(job, model.name, model.model_dump(mode="json"), heading))


def _announce(run: Run, record: Record, answers: dict[str, Output], chose: bool) -> None:
    """`chose` tells whether the job picked its own model."""
    for name in run.names:
        rows = f": {answers[name].summary['rows']:,} rows" if name in answers else ""
        folder = run.ledger.names.folder(record.folder, name)
        if run.ledger.names.run_of(name) == record.folder:
            log.info("Published %s%s", (run.output / name).shown, rows)
        else:
            log.info("Wrote %s%s", folder.shown, rows)
        if name == "model" and chose:
            log.info("To train this model again with no search, use the job file %s", (folder / _JOB).shown)
    if record.state == "backfill":
        current = run.ledger.current(record.main)
        log.warning(
            "The run %s is a backfill, so no name moved%s. `spark-rec rollback --to` publishes it.",
            run.id,
            f"; the published table is as of {current.as_of}" if current and current.as_of else "",
        )
    elif record.tables:
        log.info("Published %s", ", ".join(record.tables.values()))
