"""The jobs that publish a table: what each reads, and what it asks of the model."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from spark_rec.config import Job
from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.pairs import read_pairs
from spark_rec.data.table import InputTable
from spark_rec.errors import ConfigError
from spark_rec.models.fitted import Fitted, check_answers
from spark_rec.models.trained import check_inputs
from spark_rec.pipeline.publishing import Answer, Question, publish
from spark_rec.ranking.caps import NO_ITEMS
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.start import Start

log = logging.getLogger(__name__)


def check_job(command: str, job: Job) -> None:
    """Refuse what can be refused before Spark starts."""
    if job.recommend.max_per and not job.input.items:
        raise ConfigError(NO_ITEMS)
    if job.model.name or not (job.model.path or job.model.warm_start):
        [model] = job.models()
        check_answers(model, command, job.recommend)
        if not job.model.path:
            check_inputs(model, job.input.side_keys)


def recommend(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(spark, job, _lists(job, "recommendations", Fitted.recommend))


def audiences(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(spark, job, _lists(job, "audiences", Fitted.audiences))


def similar(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(
        spark, job, _lists(job, f"similar_{job.similar.of}", partial(Fitted.similar, of=job.similar))
    )


def _lists(job: Job, name: str, answer: Callable[..., Output]) -> Question:
    """A table of lists, which follows the keys under `recommend.`.

    One job file often serves several commands, so a key that is meant for another table is no error.
    """
    unused = job.recommend.not_for(name)
    for key in unused:
        log.warning("recommend.%s has no meaning for %s, and applies only to other tables.", key, name)
    settings = job.recommend.model_copy(update=unused)

    def prepare(runner: Runner, tables: dict[str, InputTable], start: Start) -> Answer:
        filters = read_filters(runner, tables, job.input, start.types, settings, start.context)
        return partial(answer, settings=settings, filters=filters)

    paths = {f"recommend.{key}": getattr(settings, key) for key in ("users", "allow", "deny")}
    return Question(name, paths, prepare)


def predict(spark: SparkSession, job: Job) -> dict[str, Any]:
    def prepare(runner: Runner, tables: dict[str, InputTable], start: Start) -> Answer:
        pairs = read_pairs(runner, tables["predict.pairs"], job.input, start.types, start.context)
        return partial(Fitted.predict, pairs=pairs)

    return publish(
        spark, job, Question("predictions", {"predict.pairs": job.predict.pairs}, prepare, "ratings")
    )


def train(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(spark, job, None)
