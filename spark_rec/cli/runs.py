"""The commands that act on published runs: `verify` and `rollback`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spark_rec.cli.job_command import OUTPUT, RUN_ID, job_command, require, session
from spark_rec.config import Job
from spark_rec.console.logs import showing_progress
from spark_rec.storage.redaction import redact

if TYPE_CHECKING:
    from spark_rec.spark.io.files import Location

_OUTPUT = OUTPUT._replace(help="The folder that the job published to.")
# Under any of these, a path with no scheme may be on another file system.
_CONFIGURED = ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME")


def _taking_a_folder(command: click.Command) -> click.Command:
    """Let the output folder stand in place of the job file, as it does for `show`."""
    run = command.callback
    assert run is not None

    def callback(job_file: str | None, **values: Any) -> None:
        if job_file and not (values["output_path"] or job_file.endswith(".toml") or Path(job_file).is_file()):
            job_file, values["output_path"] = None, job_file
        run(job_file, **values)

    command.callback, command.params[0].metavar = callback, "[JOB.toml | DIR]"
    return command


@contextmanager
def _output(command: str, job: Job) -> Iterator["Location"]:
    """Give the job's output folder. Spark starts only if it may be needed."""
    from spark_rec.spark.io.files import Location
    from spark_rec.storage.runs.local import LocalLocation

    require(command, job, OUTPUT)
    path = str(job.output.path)
    configured = any(map(os.environ.get, _CONFIGURED)) or any(".fs.default" in key for key in job.spark)
    if configured or job.output.table or ":/" in path:
        with session(job) as spark:
            yield Location(spark, path)
    else:
        with showing_progress():
            yield LocalLocation(path)


@_taking_a_folder
@job_command(_OUTPUT, RUN_ID._replace(help="The run to check, in place of what is published."))
@click.option("--max-age", type=click.FloatRange(0), metavar="HOURS", help="Fail if a table is older.")
def verify(job: Job, max_age: float | None) -> None:
    """Exit with 0 if the published tables are whole, or with --run-id, if that run finished.

    For a run that failed, exit with the code that it had.
    """
    from spark_rec.storage.runs.verify import verify

    with _output("verify", job) as output:
        lines = verify(output, job.output, max_age)
    print(redact("\n".join(lines)))


@_taking_a_folder
@job_command(_OUTPUT, RUN_ID._replace(help="The run to undo, in place of the latest."))
@click.option("--to", metavar="ID", help="The kept run to publish, in place of the one before the latest.")
def rollback(job: Job, to: str | None) -> None:
    """Undo the latest run: publish again what it displaced.

    With --run-id, undo that run, and do nothing if it is already undone.
    """
    from spark_rec.storage.runs.rollback import rollback

    with _output("rollback", job) as output:
        lines = rollback(output, job.output, to)
    print(redact("\n".join(lines)))
