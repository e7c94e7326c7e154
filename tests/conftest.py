import os
from pathlib import Path

import pytest
from hypothesis import settings
from pyspark.sql import SparkSession

from spark_rec.spark.session.builder import open_session

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Spark fills these in for each context.
_GENERATED = ("spark.app.id", "spark.app.startTime", "spark.driver.port", "spark.executor.id")


class Sessions:
    """A JVM has one SparkContext at a time, so a module that asks for other settings replaces the last one.

    A failed task is never tried again unless `spark.master` asks for it, since a retry would hide a fault.
    """

    def __init__(self, spark, bare):
        self.bare = bare
        """The least that a test needs: two cores, loopback, and a warehouse of its own."""
        pairs = spark.sparkContext.getConf().getAll()
        self.of_commands = {key: value for key, value in pairs if key not in _GENERATED}
        self._spark, self._options = spark, self.of_commands

    def get(self, options):
        if options != self._options:
            self._spark.stop()
            self._spark, self._options = SparkSession.builder.config(map=options).getOrCreate(), options
        return self._spark


@pytest.fixture(scope="session")
def sessions(tmp_path_factory):
    bare = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    jvm = {"spark.driver.memory": "2g", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
    with open_session(bare | jvm) as spark:
        yield Sessions(spark, bare)


@pytest.fixture(scope="module")
def spark(sessions, request):
    """The session of a command, or in a module with the mark `plain_session`, one with Spark's defaults."""
    mark = request.node.get_closest_marker("plain_session")
    return sessions.get(sessions.bare | dict(*mark.args) if mark else sessions.of_commands)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "plain_session(options): run a module with none of the commands' settings"
    )


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, with `exports/` and `splits/`."""
    folder = os.environ.get("SPARK_REC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPARK_REC_DATA does not name the public data sets")
    return Path(folder)
