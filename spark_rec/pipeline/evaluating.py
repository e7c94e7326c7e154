"""The jobs that measure models."""

from pyspark.sql import SparkSession

from spark_rec.config import Job
from spark_rec.data.sources import read_table
from spark_rec.engine.runner import Runner
from spark_rec.evaluation import compare
from spark_rec.models.target import aimed


def plan_evaluation(job: Job) -> compare.Plan:
    metrics = job.evaluate.metrics
    return compare.plan_comparison(aimed(job.models(job.evaluate.models), metrics), metrics)


def evaluate(spark: SparkSession, job: Job) -> compare.Evaluation:
    assert job.input.path is not None
    plan = plan_evaluation(job)
    rows = read_table(spark, job.input.path, job.input)
    test = (
        None
        if job.evaluate.test is None
        else read_table(spark, job.evaluate.test, job.input, "evaluate.test")
    )
    with Runner(spark, job.engine) as runner:
        return compare.evaluate(runner, plan, (rows, test), job.input, job.evaluate, job.seed)
