"""The Spark session of a program that starts its own, with the same resources for everyone."""

from pyspark.sql import SparkSession

from benchmarks.program import CORES, DRIVER_MEMORY


def start_session(submitted: bool = False) -> SparkSession:
    """A local one, unless `spark-submit` has said where to run."""
    local = {"spark.master": f"local[{CORES}]", "spark.driver.memory": DRIVER_MEMORY}
    options = {
        **({} if submitted else local),
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": CORES,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=options).getOrCreate()
