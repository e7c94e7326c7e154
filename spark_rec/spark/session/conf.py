"""Changing the settings of a command's own session for a while.

Every thread sees the change, so code that the Python API reaches uses a `PrivateSession` instead.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession


@contextmanager
def overriding(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Set `settings`, then put back what was there, or unset what was not set."""
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)
