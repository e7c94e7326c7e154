"""Opening a table: files of any format, a catalog table or a database table."""

from functools import lru_cache

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from spark_rec.data.readers.columnar import columnar_table, frame_table
from spark_rec.data.readers.delimited import delimited_table
from spark_rec.data.readers.files import (
    File,
    disagreement,
    for_each_file,
    list_files,
    refuse_table_part,
    with_partitions,
)
from spark_rec.data.readers.jdbc import read_jdbc
from spark_rec.data.readers.json_lines import is_json, json_table
from spark_rec.data.readers.text import HEAD_BYTES, decoded_head
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.errors import ConfigError, DataError
from spark_rec.spark.io.failures import JvmError, reading, root_cause
from spark_rec.spark.io.files import Location

_FORMATS = {"parquet": "Parquet", "orc": "ORC", "json": "JSON Lines", "csv": "delimited text"}
_HEADS_KEPT = 1000


def read_table(
    spark: SparkSession, path: str, settings: InputSettings, key: str = "input.path"
) -> InputTable:
    """Return the table at a file, folder, glob or URI, `table:db.name` or a JDBC URL.

    `key` names it in messages.
    """
    if path.startswith("jdbc:"):
        return frame_table(read_jdbc(spark, path, settings, key), key)
    if settings.query and key == "input.path":
        raise ConfigError("input.query needs a JDBC URL in input.path. Remove it, or read a view.")
    if path.startswith("table:"):
        return _catalog_table(spark, path.removeprefix("table:"), key)
    if key != "input.path":
        settings = settings.model_copy(update={"header": None})
    try:
        with reading(key):
            return _files(spark, path, settings, key)
    except (OSError, JvmError, PySparkException) as error:
        raise DataError(
            f"Cannot read {key}, {path}: {root_cause(error)}\nCheck the path and its permissions."
        ) from None


def _catalog_table(spark: SparkSession, name: str, key: str) -> InputTable:
    try:
        return frame_table(spark.table(name), key)
    except AnalysisException as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read {key}, table {name}: {cause}\nCheck its name and catalog.") from None


def _delta_table(spark: SparkSession, folder: Location, key: str) -> InputTable:
    try:
        return frame_table(spark.read.format("delta").load(str(folder)), key)
    except (JvmError, PySparkException) as error:
        raise DataError(
            f"Cannot read {key}, a Delta table: {root_cause(error)}\nCheck that Spark has Delta Lake's "
            "package, extension and catalog, which conf/delta.toml shows."
        ) from None


def _files(spark: SparkSession, path: str, settings: InputSettings, key: str) -> InputTable:
    location = Location(spark, path)
    if location.children("_delta_log"):
        return _delta_table(spark, location, key)

    @lru_cache(_HEADS_KEPT)
    def head_of(file: File) -> str:
        return decoded_head(
            file.location.head(HEAD_BYTES), settings.encoding, settings.separator, f"{file.name} of {key}"
        )

    def format_of(file: File) -> str | None:
        """Return None for a file that holds no row."""
        if binary := _binary_format(file, key):
            return binary
        return None if not (text := head_of(file)).strip(' \t\r\n,;"') else "json" if is_json(text) else "csv"

    listed = list_files(location, path, key)
    formats = dict(zip(listed, for_each_file(format_of, listed), strict=True))
    if not (files := [file for file in listed if formats[file]]):
        raise DataError(f"{key} is empty: {path}. Check the step that writes it.")
    kind = str(formats[files[0]])
    if other := next((file for file in files if formats[file] != kind), None):
        how = f"{files[0].name} is {_FORMATS[kind]}, and {other.name} is {_FORMATS[str(formats[other])]}"
        raise disagreement(key, how)
    if kind in ("parquet", "orc"):
        refuse_table_part(files[0], key)
        return with_partitions(columnar_table(spark, files, kind, key), files)
    open_text = json_table if kind == "json" else delimited_table
    return with_partitions(open_text(spark, files, head_of, settings, key), files)


def _binary_format(file: File, key: str) -> str | None:
    start = file.location.head(4096)
    if start.startswith(b"PAR1\x15") or (start.startswith(b"PAR1") and b"\0" in start):
        return "parquet"
    if start.startswith(b"ORC") and b"\0" in start:
        return "orc"
    shown = file.location.shown
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{key} is a workbook or a zip archive: {shown}. Save it as CSV, or unpack it.")
    if start.startswith(b"\x1f\x8b"):
        raise DataError(f"{key} is compressed with gzip: {shown}. Give it a name that ends in .gz.")
    return None
