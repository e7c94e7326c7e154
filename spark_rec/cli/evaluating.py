"""The commands that measure models."""

import json

import click

from spark_rec.cli.commands import INPUT, SEED, Flag, job_command, refuse_saved_model, require, session
from spark_rec.config import Job


@job_command(
    INPUT,
    Flag("evaluate.test", "--test", "PATH"),
    Flag("evaluate.models", "--model", "NAME"),
    Flag("evaluate.metrics", "--metric", "NAME"),
    SEED,
)
@click.option("--json", "as_json", is_flag=True, help="Print {model: {metric: value}} in place of a table.")
def evaluate(job: Job, as_json: bool) -> None:
    """Measure models on held-out rows."""
    require("evaluate", job, INPUT)
    refuse_saved_model("evaluate", job)

    def check() -> None:
        from spark_rec.pipeline.evaluating import plan_evaluation

        plan_evaluation(job)

    with session(job, check) as spark:
        from spark_rec import pipeline

        results = pipeline.evaluate(spark, job)
    if as_json:
        print(json.dumps(results))
    else:
        from spark_rec.console.tables import print_evaluation

        print_evaluation(results)
