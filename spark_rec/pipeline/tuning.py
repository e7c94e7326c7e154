"""The job that tunes a model, and writes the job file that uses it."""

import logging
from pathlib import Path

from pyspark.sql import SparkSession

from spark_rec.config import Job
from spark_rec.errors import ConfigError
from spark_rec.evaluation.job_file import job_text
from spark_rec.evaluation.tuning import Tuned, Tuner, plan_tuning
from spark_rec.model_selection.space import fixed_settings
from spark_rec.models.base import Model
from spark_rec.models.train import check_inputs
from spark_rec.pipeline.evaluation import open_tables
from spark_rec.spark.execution.runner import Runner

log = logging.getLogger(__name__)

_MODEL = "ials"  # The default of the other jobs chooses among models, and has nothing to tune.
_MARK = "Written by `spark-rec tune`, which replaces this file when it runs again."


def check_tuning(job: Job) -> tuple[Model, Path]:
    """Return the model and the job file to write, and refuse what can be refused without Spark."""
    [model] = job.models([job.model.name or _MODEL])
    check_inputs(plan_tuning(model, job.tune)[0], job.input.side_keys)
    file = Path(job.tune.output)
    file = file if file.suffix.lower() == ".toml" else file / "tuned.toml"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        foreign = file.exists() and not file.read_bytes().startswith(f"# {_MARK}".encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Give another --output.") from None
    if foreign:
        raise ConfigError(f"{file} was not written by tune, so it is left alone. Give another --output.")
    return model, file


def tune(spark: SparkSession, job: Job) -> Tuned:
    """Run the search. After every trial, the job file holds the best settings so far."""
    model, file = check_tuning(job)
    tuner, draft = (
        Tuner(job.tune, job.evaluate, job.seed, file.with_suffix(".study"), job.recommend),
        file.with_suffix(".study.new"),
    )
    with Runner(spark, job.engine) as runner:
        for tuned in tuner.tune(runner, model, open_tables(spark, job), job.input):
            heading = f"{_MARK}\n{tuned}.\nValidation: {tuned.split}."
            draft.write_text(
                job_text(job, model.name, fixed_settings(tuned.model), heading), encoding="utf-8"
            )
            draft.replace(file)
    log.info("Wrote %s, for `spark-rec recommend`", file)
    return tuned
