"""The command line. Heavy imports wait until a command runs, so that `--help` answers at once."""

import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from spark_rec.cli import archive, demo, evaluate, models, runs, show, tables
from spark_rec.cli.job_command import cli
from spark_rec.errors import SparkRecError
from spark_rec.spark import PANDAS_DOUBT
from spark_rec.spark.session.daemon import prefer_installed_pyspark
from spark_rec.storage.redaction import redact

__all__ = ["archive", "demo", "evaluate", "main", "models", "runs", "show", "tables"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit codes: 0 done, 2 bad usage or config, 3 bad input, 4 a gate, 1 otherwise."""
    # A scheduler stops a job with SIGTERM. As an exception, it lets the run remove its files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    warnings.filterwarnings("ignore", PANDAS_DOUBT)
    prefer_installed_pyspark()
    try:
        cli.main(arguments, prog_name="spark-rec")
    except SparkRecError as error:
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception:
        sys.exit(redact(traceback.format_exc()))
