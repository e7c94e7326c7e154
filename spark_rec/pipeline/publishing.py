"""A command's run: the API's job, with the gates, the report and the publishing around it."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from pyspark.sql import SparkSession

from spark_rec.api.arguments import Tables, open_paths
from spark_rec.api.jobs import EngineJob, check_agrees, read_saved_model_job, read_training_job
from spark_rec.api.queries import Query
from spark_rec.config import Job, fields
from spark_rec.dataset.history import History
from spark_rec.engine.dataflow import Engine
from spark_rec.evaluation.job_file import job_text
from spark_rec.models import DEFAULT
from spark_rec.models.base import TrainedModel
from spark_rec.pipeline.evaluation import evaluate
from spark_rec.progress import Timings, listening, stage
from spark_rec.ranking.output import Output
from spark_rec.report.reporter import Reporter
from spark_rec.report.sample_data import ReportSample
from spark_rec.report.samples import UserSampler
from spark_rec.spark.execution.checkpoints import durable_on_clusters
from spark_rec.spark.execution.runner import Runner
from spark_rec.storage.ensemble_columns import flattened
from spark_rec.storage.gates import Gates, inspected
from spark_rec.storage.runs.records import Record
from spark_rec.storage.runs.run import Run
from spark_rec.storage.saved import describe, model_tables, read_model, write_description
from spark_rec.storage.tables import write_outputs

log = logging.getLogger(__name__)

_JOB = "job.toml"


def publish(
    spark: SparkSession, job: Job, query: Query | None, query_paths: Mapping[str, str | None]
) -> dict[str, Any]:
    """Publish the table that `query` asks for, and the model if one is trained.

    `query_paths` name the tables that the query reads. Return the manifest, which is empty if a run of this
    id has finished before.
    """
    started, timings, gates = time.perf_counter(), Timings(), Gates(job.gates)
    paths = {key: path for key, path in {**job.input.paths, **query_paths}.items() if path is not None}
    names: list[str] = [query.table] if query else []
    names += [] if job.model.path else ["model"]
    reporter = Reporter(spark, job.report, job.seed)
    with ExitStack() as stack:
        stack.enter_context(listening(timings))
        run = stack.enter_context(Run(spark, job.output, paths.values(), names, _changed_settings(job)))
        if run.record:
            fate = {"backfill": "as a backfill", "rolled back": "and was rolled back"}.get(run.record.state)
            log.info("The run %s has already finished%s. Nothing to do.", run.id, f", {fate}" if fate else "")
            return {}
        stack.enter_context(durable_on_clusters(run.scratch))
        runner = stack.enter_context(Runner(spark, job.engine, run.scratch if job.output.run_id else None))

        with stage("Reading"):
            engine_job = _read(runner, job, open_paths(spark, paths, job.input), query)
        summary = _input_summary(engine_job.history) if engine_job.history else None
        gates.check_input_age(summary, run.as_of)
        _check_metrics(spark, job, gates)
        layout = engine_job.lay_out(runner)
        trained, answers, side_counts, sample_data = runner.run(_program, engine_job, reporter.sampler)
        manifest = {
            "settings": job.model_dump(mode="json"),
            "model": describe(trained),
            "notes": trained.shared.get("notes", {}),
            "input": summary,
            "extras": side_counts,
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
            _write(runner, run, job, trained, answers)
        manifest["seconds"] = timings.seconds | {"Total": round(time.perf_counter() - started, 3)}
        shown = run.location(names[0]) if backfill else run.output / names[0]
        with reporter.publishing(run.location(names[0]), shown, manifest | {"run_id": run.id}, sample_data):
            record = run.publish(manifest, backfill)
        _announce(run, record, answers, searched=engine_job.model.name == DEFAULT)
    return manifest


def _read(runner: Runner, job: Job, tables: Tables, query: Query | None) -> EngineJob:
    if not job.model.path:
        saved = read_model(runner, job.model.warm_start) if job.model.warm_start else None
        [model] = job.models([saved.model.name] if saved and not job.model.name else [])
        return read_training_job(runner, model, tables, job.input, job.seed, saved, query)
    # One job file can serve training and later runs, as long as it describes the saved model.
    saved = read_model(runner, job.model.path)
    [model] = job.models([job.model.name or saved.model.name])
    given, trained = model.model_dump(exclude_unset=True), saved.model.model_dump()
    check_agrees(
        {"model.name": (model.name, saved.model.name)}
        | {f"model.{key}": (given[key], trained.get(key)) for key in job.hyperparameters}
    )
    return read_saved_model_job(runner, saved, tables, job.input, query)


def _program(
    engine: Engine, job: EngineJob, sampler: UserSampler | None
) -> tuple[TrainedModel, dict[str, Output], dict[str, Any], ReportSample | None]:
    """Run the job, check its table and sample for the report, so that a single task hands no history back."""
    output, trained, seen, side_data = job.run(engine)
    answers: dict[str, Output] = {}
    if job.query and output:
        answers[job.query.table] = inspected(job.query.table, output)
    sample = sampler.of_run(trained, seen, side_data, answers) if sampler else None
    # Joining an ensemble's tables for saving would otherwise cost a query of its own.
    return flattened(trained) if job.trains else trained, answers, side_data.counts, sample


def _input_summary(history: History) -> dict[str, Any]:
    """A model's own count of items would hide a loss, since it may include all those of `input.items`."""
    return history.summary | {"estimated_items": round(history.size.items)}


def _changed_settings(job: Job) -> dict[str, Any]:
    """Return the settings that are not at their defaults, by key."""
    own = {f"model.{key}": value for key, value in job.hyperparameters.items()}
    values = ((key, attrgetter(key)(job), field.default) for key, field in fields())
    return {key: value for key, value, default in values if value != default} | own


def _check_metrics(spark: SparkSession, job: Job, gates: Gates) -> None:
    """The published model learns from every row, so a copy is trained and measured on a split."""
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


def _write(runner: Runner, run: Run, job: Job, trained: TrainedModel, answers: dict[str, Output]) -> None:
    folder = run.location("model")
    tables = model_tables(trained) if "model" in run.names else {}
    outputs = [(output, run.location(name)) for name, output in answers.items()]
    write_outputs(runner, outputs + [(table, folder / name) for name, table in tables.items()])
    if tables:
        write_description(folder, trained, tables)
        model, heading = trained.model, "The job behind this model, with the model's settings pinned."
        (folder / _JOB).write_text(job_text(job, model.name, model.model_dump(mode="json"), heading))


def _announce(run: Run, record: Record, answers: dict[str, Output], searched: bool) -> None:
    """Log what was published. `searched` tells whether the job chose its own model."""
    for name in run.names:
        rows = f": {answers[name].summary['rows']:,} rows" if name in answers else ""
        folder = run.ledger.names.folder(record.folder, name)
        if run.ledger.names.run_of(name) == record.folder:
            log.info("Published %s%s", (run.output / name).shown, rows)
        else:
            log.info("Wrote %s%s", folder.shown, rows)
        if name == "model" and searched:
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
