"""Tables in a catalog or a database that mirror a published folder: `output.table`."""

import re

from pyspark.sql import SparkSession

from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks.base import Sink
from spark_rec.storage.sinks.catalog import DeltaFolder, DeltaTable, IcebergTable, ParquetTable
from spark_rec.storage.sinks.postgresql import PostgresTable

__all__ = ["Sink", "open_sink"]

_FORMATS = {kind.format: kind for kind in (ParquetTable, IcebergTable, DeltaTable)}


def open_sink(spark: SparkSession, settings: OutputSettings, name: str) -> Sink | None:
    """Return the table that mirrors the folder published as `name`, if any."""
    if settings.table is None or name == "model":
        return None
    table = settings.table.removeprefix("table:").replace("{name}", name)
    if table.startswith("jdbc:"):
        return PostgresTable(spark, name, table, settings)
    if settings.format == "delta" and re.match(r"delta\.[`\"].*/", table):
        return DeltaFolder(spark, name, table)
    return _FORMATS[settings.format or "parquet"](spark, name, table)
