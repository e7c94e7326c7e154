"""What the commands share: flags that stand for keys of the job file, and the session that a job runs on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from spark_rec import __version__
from spark_rec.config import Job, fields, load_job
from spark_rec.console.logs import showing_progress
from spark_rec.errors import ConfigError
from spark_rec.spark.session.daemon import standby

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FIELDS = dict(fields())


class Flag(NamedTuple):
    """A short form of a key in the job file, which takes its help from there."""

    key: str
    option: str
    metavar: str
    help: str | None = None
    """Where the key means something else to this command."""


INPUT = Flag("input.path", "--input", "PATH")
OUTPUT = Flag("output.path", "--output", "DIR")
MODEL = Flag("model.name", "--model", "NAME")
SEED = Flag("seed", "--seed", "N")
RUN_ID = Flag("output.run_id", "--run-id", "ID")


class _Command(click.Command):
    def get_short_help_str(self, limit: int = 0) -> str:
        """Return the whole first sentence, which click would cut at the end of the line."""
        return super().get_short_help_str(len(self.help or ""))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="spark-rec")
def cli() -> None:
    """Batch recommendations on Apache Spark: ratings in, tables out."""


cli.command_class = _Command


def job_command(*flags: Flag) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command that takes a job file, `--set` and these flags. Its function gets the checked job."""

    def decorate(function: Callable[..., None]) -> click.Command:
        def run(job_file: str | None, assignments: Sequence[str], **values: Any) -> None:
            given = {flag.key: values.pop(flag.key.replace(".", "_")) for flag in flags}
            keys = {key: value for key, value in given.items() if value not in (None, ())}
            function(load_job(job_file, assignments, keys), **values)

        params: list[click.Parameter] = [click.Argument(["job_file"], required=False, metavar="[JOB.toml]")]
        for key, option, metavar, own_help in flags:
            many = isinstance(_FIELDS[key].default, list)
            text = f"{own_help or _FIELDS[key].description}{' Repeatable.' * many}  [{key}]"
            params.append(
                click.Option([option, key.replace(".", "_")], metavar=metavar, multiple=many, help=text)
            )
        text = "Set any key of the job file. The value is read as TOML, or else as text. Repeatable."
        params.append(click.Option(["--set", "assignments"], metavar="KEY=VALUE", multiple=True, help=text))
        params += getattr(function, "__click_params__", [])
        cli.add_command(
            command := _Command(function.__name__, callback=run, params=params, help=function.__doc__)
        )
        return command

    return decorate


def require(command: str, job: Job, *flags: Flag) -> None:
    for flag in flags:
        if not attrgetter(flag.key)(job):
            raise ConfigError(f"{command} needs {flag.option}, or {flag.key} in the job file.")


def refuse_saved_model(command: str, job: Job) -> None:
    if job.model.path:
        raise ConfigError(f"{command} always trains. Remove model.path from the job file.")


@contextmanager
def session(job: Job, check: Callable[[], object] = tuple) -> Iterator["SparkSession"]:
    """Give the job's session. `check` runs first, and refuses what it can before Spark starts."""
    with standby() as workers:
        from spark_rec.spark.session.builder import open_session

        check()
        with showing_progress(), open_session(job.spark, workers) as spark:
            yield spark
