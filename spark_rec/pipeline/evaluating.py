"""The jobs that measure models."""

from pyspark.sql import SparkSession

from spark_rec.config import Job
from spark_rec.data.readers.sources import read_table
from spark_rec.data.table import InputTable
from spark_rec.evaluation import compare
from spark_rec.evaluation.results import Evaluation
from spark_rec.models.trained import check_inputs
from spark_rec.progress import Timings, listening
from spark_rec.report.reporter import Reporter
from spark_rec.spark.execution.runner import Runner


def check_evaluation(job: Job) -> None:
    """Refuse what can be refused without Spark."""
    for model, _ in compare.plan_comparison(job.models(job.evaluate.models), job.evaluate.metrics):
        check_inputs(model, job.input.side_keys)


def read_tables(spark: SparkSession, job: Job, test: str | None = None) -> dict[str, InputTable]:
    filters = {f"recommend.{key}": getattr(job.recommend, key) for key in ("users", "allow", "deny")}
    paths = job.input.paths | filters | {"evaluate.test": test}
    return {key: read_table(spark, path, job.input, key) for key, path in paths.items() if path is not None}


def evaluate(spark: SparkSession, job: Job) -> Evaluation:
    models, reporter = job.models(job.evaluate.models), Reporter(spark, job.report, job.seed)
    with listening(timings := Timings()), Runner(spark, job.engine) as runner:
        tables = read_tables(spark, job, job.evaluate.test)
        result = compare.evaluate(
            runner, models, tables, job.input, job.evaluate, job.recommend, job.seed, reporter.sampler
        )
    reporter.evaluated(result, job.model_dump(mode="json"), timings.seconds)
    return result
