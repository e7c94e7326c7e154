"""The job that measures models, and writes a report of them."""

from pyspark.sql import SparkSession

from spark_rec.api.arguments import Tables, filter_paths, open_paths
from spark_rec.config import Job
from spark_rec.evaluation import compare
from spark_rec.evaluation.results import Evaluation
from spark_rec.models.train import check_inputs
from spark_rec.progress import Timings, listening
from spark_rec.report.reporter import Reporter
from spark_rec.spark.execution.runner import Runner


def check_evaluation(job: Job) -> None:
    """Refuse what can be refused without Spark."""
    for model, _ in compare.plan_comparison(job.models(job.evaluate.models), job.evaluate.metrics):
        check_inputs(model, job.input.side_keys)


def open_tables(spark: SparkSession, job: Job, test: str | None = None) -> Tables:
    """Open the input, the side tables, the filters and perhaps a `test` table."""
    paths = job.input.paths | filter_paths(job.recommend) | {"evaluate.test": test}
    return open_paths(spark, paths, job.input)


def evaluate(spark: SparkSession, job: Job) -> Evaluation:
    models, reporter = job.models(job.evaluate.models), Reporter(spark, job.report, job.seed)
    with listening(timings := Timings()), Runner(spark, job.engine) as runner:
        tables = open_tables(spark, job, job.evaluate.test)
        result = compare.evaluate(
            runner, models, tables, job.input, job.evaluate, job.recommend, job.seed, reporter.sampler
        )
    reporter.evaluated(result, job.model_dump(mode="json"), timings.seconds)
    return result
