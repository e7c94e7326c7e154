"""The commands that measure models: `evaluate` and `tune`."""

import json

import click

from spark_rec.cli.job_command import (
    INPUT,
    MODEL,
    SEED,
    Flag,
    job_command,
    refuse_saved_model,
    require,
    session,
)
from spark_rec.config import Job

_SPLIT = Flag("evaluate.split", "--split", "NAME")


@job_command(
    INPUT,
    Flag("evaluate.test", "--test", "PATH"),
    _SPLIT,
    Flag("evaluate.models", "--model", "NAME"),
    Flag("evaluate.metrics", "--metric", "NAME"),
    SEED,
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print {model: {metric: value}} in place of the tables."
)
def evaluate(job: Job, as_json: bool) -> None:
    """Measure models on held-out rows."""
    require("evaluate", job, INPUT)
    refuse_saved_model("evaluate", job)

    def check() -> None:
        from spark_rec.pipeline.evaluation import check_evaluation

        check_evaluation(job)

    with session(job, check) as spark:
        from spark_rec import pipeline

        results = pipeline.evaluate(spark, job)
    if as_json:
        print(json.dumps(results))
    else:
        from spark_rec.console.evaluation import print_evaluation

        print_evaluation(results)


@job_command(
    INPUT,
    Flag("tune.output", "--output", "FILE"),
    MODEL._replace(help="The model to tune; `spark-rec models` lists them. Default: ials."),
    Flag("tune.metric", "--metric", "NAME"),
    Flag("tune.trials", "--trials", "N"),
    Flag("tune.minutes", "--minutes", "N"),
    _SPLIT,
    SEED,
)
def tune(job: Job) -> None:
    """Search for the best settings of a model, and write a job file that has them."""
    require("tune", job, INPUT)
    refuse_saved_model("tune", job)

    def check() -> None:
        from spark_rec.pipeline.tuning import check_tuning

        check_tuning(job)

    with session(job, check) as spark:
        from spark_rec.pipeline import tuning

        tuned = tuning.tune(spark, job)
    from spark_rec.console.tables import print_table

    best, defaults = tuned.best.settings, tuned.trials[0].settings
    rows = ([f"model.{key}", defaults.get(key), value] for key, value in best.items())
    print_table(["key", "default", "best"], rows, f"{tuned.model.name}: {tuned}")
