"""Spark with a connector, set up as the job files in conf/ say."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from spark_rec.config import load_job
from spark_rec.spark.session.builder import open_session
from tests.integration.servers import CACHE

CONF = Path(__file__).parents[2] / "conf"


def jars(profile, pattern="*"):
    found = sorted(map(str, (CACHE / "jars" / profile).glob(f"{pattern}.jar")))
    assert found, "Run these tests with `make test-integration`, which fetches the connectors"
    return found


def documented(name, **environment):
    """The `spark.` keys of a job file, less its packages, which the Makefile has fetched."""
    with patch.dict(os.environ, environment):
        options = load_job(str(CONF / name)).spark
    return {key: value for key, value in options.items() if key != "spark.jars.packages"}


def metastore(folder):
    url = f"jdbc:derby:{folder}/metastore;create=true"
    return {
        "spark.sql.catalogImplementation": "hive",
        "spark.hadoop.javax.jdo.option.ConnectionURL": url,
        "spark.hadoop.hive.exec.scratchdir": str(folder / "hive"),
    }


@contextmanager
def session(folder, options):
    flags = f"-XX:TieredStopAtLevel=1 -Dderby.system.home={folder} -Dderby.system.durability=test"
    common = {
        "spark.master": "local[2]",
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": flags,
        "spark.sql.shuffle.partitions": "2",
        # The tables have a few rows, so planning and compiling queries is nearly all of the time.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    # With a cache of its own, this one JVM neither writes a class archive nor displaces the user's.
    environment = {"XDG_CACHE_HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    with ExitStack() as stack:
        with patch.dict(os.environ, environment):
            spark = stack.enter_context(open_session(common | options))
        yield spark
