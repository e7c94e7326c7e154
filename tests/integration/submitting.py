"""Jobs submitted to a standalone cluster, and the tables that local mode gives for them."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.cluster import as_user, end_tree
from spark_rec import pipeline
from spark_rec.config import load_job
from tests.integration.servers import wait_for

ROOT = Path(__file__).parents[2]
PATIENCE = 900
# Small jobs on few cores end before the optimizing compiler pays.
_QUICK = [f"spark.{jvm}.extraJavaOptions=-XX:TieredStopAtLevel=1" for jvm in ("driver", "executor")]


@dataclass
class Driver:
    process: psutil.Popen
    log: Path

    def until(self, condition):
        """Wait for `condition` while the job runs."""
        wait_for(lambda: condition() or self.process.poll() is not None, f"the job in {self.log}", PATIENCE)
        assert self.process.poll() is None, self.log.read_text()[-5000:]

    def finish(self):
        """What it printed."""
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()[-5000:]
        return self.log.read_text()


@contextmanager
def submitted(cluster, log, *arguments, user=None, **variables):
    """A driver, which is killed at the end of the block if it still runs."""
    options = [word for setting in _QUICK for word in ("--conf", setting)]
    with log.open("w") as sink:
        process = psutil.Popen(
            ["spark-submit", *options, *map(str, arguments)],
            env=cluster.environment | variables,
            cwd=cluster.folder,
            stdout=sink,
            stderr=subprocess.STDOUT,
            **as_user(user),
        )
    try:
        yield Driver(process, log)
    finally:
        end_tree(process)


def lists_in(output):
    return pd.read_parquet(output / "recommendations").sort_values(["user", "rank"], ignore_index=True)


def local_lists(spark, keys, output):
    local = {"output.path": str(output), "engine.mode": "single"}
    pipeline.recommend(spark, load_job(None, flags=keys | local))
    return lists_in(output)
