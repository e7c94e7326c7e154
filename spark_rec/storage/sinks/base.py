"""The interface of every kind of `output.table`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError
from spark_rec.spark.io.files import Location


class Sink(ABC):
    """A table that is made once and then refilled, so its grants, views and indexes last.

    It is marked with the published name whose rows it `holds`, such as `recommendations`. A table without
    that mark is never changed.
    """

    def __init__(self, spark: SparkSession, holds: str, shown: str) -> None:
        self.spark = spark
        self.holds = holds
        self.shown = shown
        """The table's name, with no secret in it."""

    @abstractmethod
    def check(self) -> None:
        """Raise a ConfigError now for what would stop `publish` later."""

    @abstractmethod
    def publish(self, folder: Location, run_id: str) -> None:
        """Replace the table's rows with those of this Parquet folder atomically."""

    @abstractmethod
    def run_id(self) -> str | None:
        """Return the run whose rows the table has."""

    def _require_ours(self, holds: str | None) -> None:
        """Raise unless `holds`, read from the mark on the existing table, is what this sink publishes."""
        if holds is None:
            raise ConfigError(
                f"The table {self.shown} exists and spark-rec did not make it, so it is left alone. "
                "Name a new table in output.table."
            )
        if holds != self.holds:
            raise ConfigError(
                f"The table {self.shown} holds {holds}, not {self.holds}, so it is left alone. Name another "
                "in output.table, where {name} stands for the name of each command's table."
            )

    def _new_columns(self, present: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
        """Return the columns to add, with their types. No column is ever dropped or given another type."""
        for name, kind in wanted.items():
            if present.get(name, kind) != kind:
                raise ConfigError(
                    f"The column {name} of {self.shown} is {present[name]}, but this run has {kind}, so "
                    "nothing was published. Keep the input's types, or drop the table to have it made anew."
                )
        return {name: kind for name, kind in wanted.items() if name not in present}
