"""The jobs that publish a table or a model. Each returns the manifest of its run."""

import logging
from typing import Any

from pyspark.sql import SparkSession

from spark_rec.api.arguments import filter_paths
from spark_rec.api.queries import Query, TableName, check_personalized
from spark_rec.config import Job
from spark_rec.errors import ConfigError
from spark_rec.models.train import check_inputs
from spark_rec.pipeline.publishing import publish
from spark_rec.ranking.caps import NO_ITEMS

log = logging.getLogger(__name__)


def check_job(command: str, job: Job) -> None:
    """Refuse what can be refused before Spark starts."""
    if job.recommend.max_per and not job.input.items:
        raise ConfigError(NO_ITEMS)
    if job.model.name or not (job.model.path or job.model.warm_start):
        [model] = job.models()
        check_personalized(model, command, job.recommend)
        if not job.model.path:
            check_inputs(model, job.input.side_keys)


def train(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(spark, job, None, {})


def predict(spark: SparkSession, job: Job) -> dict[str, Any]:
    return publish(spark, job, Query("predictions"), {"predict.pairs": job.predict.pairs})


def recommend(spark: SparkSession, job: Job) -> dict[str, Any]:
    return _publish_lists(spark, job, "recommendations")


def audiences(spark: SparkSession, job: Job) -> dict[str, Any]:
    return _publish_lists(spark, job, "audiences")


def similar(spark: SparkSession, job: Job) -> dict[str, Any]:
    return _publish_lists(spark, job, "similar_users" if job.similar.of == "users" else "similar_items")


def _publish_lists(spark: SparkSession, job: Job, table: TableName) -> dict[str, Any]:
    """One job file often serves several commands, so a key that is meant for another table is no error."""
    unused = job.recommend.not_for(table)
    for key in unused:
        log.warning("recommend.%s has no meaning for %s, and applies only to other tables.", key, table)
    settings = job.recommend.model_copy(update=unused)
    return publish(spark, job, Query(table, settings), filter_paths(settings))
