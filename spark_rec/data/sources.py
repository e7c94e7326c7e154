"""Files, catalog tables and database tables as DataFrames."""

from collections.abc import Iterator, Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from spark_rec.data.failures import reading, root_cause
from spark_rec.data.jdbc import read_jdbc
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table
from spark_rec.data.text import HEAD_BYTES, TextFiles
from spark_rec.errors import ConfigError, DataError
from spark_rec.jvm.files import Location

__all__ = ["Table", "read_table", "reading"]


def read_table(spark: SparkSession, path: str, settings: InputSettings, key: str = "input.path") -> Table:
    """The table at a file, folder, glob or URI, `table:db.name` or a JDBC URL. `key` names it in messages."""
    if path.startswith("jdbc:"):
        return Table.of(read_jdbc(spark, path, settings, key), key)
    if settings.query and key == "input.path":
        raise ConfigError("input.query needs a JDBC URL in input.path. Remove it, or read a view.")
    if path.startswith("table:"):
        return _catalog_table(spark, path.removeprefix("table:"), key)
    if key != "input.path":
        settings = settings.model_copy(update={"header": None})
    try:
        with reading(key):
            return _files(spark, path, settings, key)
    except (Py4JJavaError, PySparkException) as error:
        cause = root_cause(error)
        remedy = (
            "Set spark.sql.legacy.parquet.nanosAsLong=true, which reads nanosecond times as numbers."
            if "TIMESTAMP(NANOS" in cause
            else "Check the path, its permissions, and that its files are whole and of one kind."
        )
        raise DataError(f"Cannot read {key}, {path}: {cause}\n{remedy}") from None


def _catalog_table(spark: SparkSession, name: str, key: str) -> Table:
    try:
        return Table.of(spark.table(name), key)
    except AnalysisException as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read {key}, table {name}: {cause}\nCheck its name and catalog.") from None


def _delta_table(spark: SparkSession, folder: Location, key: str) -> Table:
    try:
        return Table.of(spark.read.format("delta").load(str(folder)), key)
    except (Py4JJavaError, PySparkException) as error:
        raise DataError(
            f"Cannot read {key}, a Delta table: {root_cause(error)}\nCheck that Spark has Delta Lake's "
            "package, extension and catalog, which conf/delta.toml shows."
        ) from None


def _refuse_table_files(entry: Location, key: str) -> None:
    """The files of a Delta or Iceberg table hold its deleted and replaced rows too."""
    if entry.name == "_delta_log":
        remedy = f"Name its folder alone: {entry.parent.shown}."
    elif entry.name == "metadata" and entry.children("*.metadata.json"):
        remedy = "Name it as table:catalog.db.name."
    else:
        return
    raise DataError(f"{key} takes in the files of a Delta or Iceberg table, with its deleted rows. {remedy}")


def _heads(locations: Sequence[Location], key: str) -> Iterator[tuple[Location, bytes]]:
    """The files with data that Spark would read, each with its head."""
    for location in locations:
        _refuse_table_files(location, key)
    for location in locations:
        if location.name.startswith(("_", ".")) and "=" not in location.name:
            continue
        if location.is_folder():
            yield from _heads(location.children(), key)
        elif location.size() and (head := location.head(HEAD_BYTES)):
            yield location, head


def _files(spark: SparkSession, path: str, settings: InputSettings, key: str) -> Table:
    location = Location(spark, path)
    if location.exists():
        if location.children("_delta_log"):
            return _delta_table(spark, location, key)
        pattern, found = location.for_reader, location.children() or [location]
    else:
        pattern, found = str(location), location.matches()
    if not found:
        raise DataError(f"{key} does not exist: {path}. Check the path and the step that writes it.")
    file, head = next(_heads(found, key), (location, b""))
    folder = file.parent
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent
    if head.startswith(b"PAR1"):
        # The path may name only a partition of such a table.
        for entry in filter(Location.is_folder, (folder / "_delta_log", folder / "metadata")):
            _refuse_table_files(entry, key)
    if not head:
        hidden = any(each.name.startswith(("_", ".")) for each in found)
        note = " Spark passes over names that start with _ or a period." * hidden
        raise DataError(f"{key} is empty: {path}.{note} Check the step that writes it.")
    # Spark reads nested folders either as partitions, such as day=1, or recursively, never both.
    partitioned = "=" in str(file).removeprefix(str(location)).rpartition("/")[0]
    reader = spark.read.option("recursiveFileLookup", not partitioned)
    if head.startswith(b"PAR1\x15") or (head.startswith(b"PAR1") and b"\0" in head):
        return Table.of(reader.parquet(pattern), key)
    if head.startswith(b"ORC") and b"\0" in head:
        return Table.of(reader.orc(pattern), key)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{key} is a workbook or a zip archive: {file.shown}. Save it as CSV, or unpack it.")
    if head.startswith(b"\x1f\x8b"):
        raise DataError(f"{key} is compressed with gzip: {file.shown}. Give it a name that ends in .gz.")
    return TextFiles(reader, pattern, head, file.size(), settings, key).read()
