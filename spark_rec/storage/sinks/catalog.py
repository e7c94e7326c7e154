"""Tables in a Spark catalog. Parquet switches by a change of location, Iceberg and Delta by one commit."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameWriterV2, Row, SparkSession
from pyspark.sql import functions as F

from spark_rec.data.readers.sql_names import name_parts, quoted
from spark_rec.errors import ConfigError, SparkRecError
from spark_rec.spark.io.database import require_format
from spark_rec.spark.io.failures import JvmError, root_cause
from spark_rec.spark.io.files import Location
from spark_rec.spark.session.conf import overriding
from spark_rec.spark.types import column
from spark_rec.storage.names import RUNS
from spark_rec.storage.runs.durability import flush
from spark_rec.storage.sinks.base import Sink

_HOLDS, _FORMAT, _RUN = "spark_rec.holds", "spark_rec.format", "spark_rec.run"
_SESSION_CATALOG = "spark_catalog"


class CatalogTable(Sink):
    format: ClassVar[str]

    def __init__(self, spark: SparkSession, holds: str, name: str) -> None:
        self._parts = name_parts(name, "output.table")
        self._name = quoted(*self._parts, mark="`")
        self._marks = {_HOLDS: holds, _FORMAT: self.format}
        super().__init__(spark, holds, name)

    def check(self) -> None:
        with self._explaining(ConfigError):
            require_format(self.spark, self.format)
            self._check_catalog()
            self._exists()

    def publish(self, folder: Location, run_id: str) -> None:
        with self._explaining(SparkRecError):
            rows = self.spark.read.parquet(folder.for_reader)
            exists = self._exists()
            present = dict(self.spark.table(self._name).dtypes) if exists else {}
            if exists and (new := self._new_columns(present, dict(rows.dtypes))):
                self._sql(f"ALTER TABLE {self._name} ADD COLUMNS ({_column_definitions(new)})")
            self._switch(rows, folder, run_id, exists)

    def run_id(self) -> str | None:
        with self._explaining(ConfigError):
            return self._current_run() if self._exists() else None

    @abstractmethod
    def _switch(self, rows: DataFrame, folder: Location, run_id: str, exists: bool) -> None: ...

    @abstractmethod
    def _current_run(self) -> str | None: ...

    def _check_catalog(self) -> None:
        """Raise unless the table's database exists and will outlast this job."""
        in_memory = self.spark.conf.get("spark.sql.catalogImplementation") != "hive"
        # Iceberg's session catalog keeps its tables itself.
        if in_memory and self._catalog() == _SESSION_CATALOG and self.format != "iceberg":
            raise ConfigError(
                f"Spark's catalog is in memory, so the table {self.shown} would end with this job. Give "
                "Spark your metastore's hive-site.xml, or set spark.sql.catalogImplementation=hive."
            )
        if database := self._parts[:-1]:
            self._sql(f"DESCRIBE NAMESPACE {quoted(*database, mark='`')}")

    def _catalog(self) -> str:
        first = self._parts[0]
        named = first == _SESSION_CATALOG or self.spark.conf.get(f"spark.sql.catalog.{first}", None)
        return first if named and len(self._parts) > 1 else self.spark.catalog.currentCatalog()

    def _name_is_taken(self) -> bool:
        if taken := self.spark.catalog.tableExists(self._name):
            # Another job may have changed the table since this session first saw it.
            self.spark.catalog.refreshTable(self._name)
        return taken

    def _exists(self) -> bool:
        """Return whether our table exists. Raise if another table has its name."""
        if not self._name_is_taken():
            return False
        marks = {row.key: row.value for row in self._sql(f"SHOW TBLPROPERTIES {self._name}")}
        self._require_ours(marks.get(_HOLDS))
        if marks.get(_FORMAT) != self.format:
            raise ConfigError(
                f"The table {self.shown} is not a {self.format} table. "
                f"Set output.format={marks.get(_FORMAT)}, or name a new table."
            )
        return True

    def _commit(self, rows: DataFrame, exists: bool, options: Mapping[str, str]) -> None:
        """Create the table with its rows, or replace all its rows. Columns that they lack are null."""
        if exists:
            filled = [
                column(field.name)
                if field.name in rows.columns
                else F.lit(None).cast(field.dataType).alias(field.name)
                for field in self.spark.table(self._name).schema
            ]
            rows.select(filled).writeTo(self._name).options(**options).overwrite(F.lit(True))
            return
        writer = rows.writeTo(self._name).using(self.format).options(**options)
        for key, value in self._marks.items():
            writer = writer.tableProperty(key, value)
        self._create(writer)

    def _create(self, writer: DataFrameWriterV2) -> None:
        writer.create()

    def _sql(self, statement: str) -> list[Row]:
        # Spark would otherwise replace ${...}, even inside quotes.
        with overriding(self.spark, {"spark.sql.variable.substitute": "false"}):
            return self.spark.sql(statement).collect()

    @contextmanager
    def _explaining(self, kind: type[SparkRecError]) -> Iterator[None]:
        try:
            yield
        except (JvmError, PySparkException) as error:
            raise kind(
                f"Cannot use the {self.format} table {self.shown}: {root_cause(error)}\nCheck that its "
                "database exists, that this user may write there, and that Spark has its connector."
            ) from None


class ParquetTable(CatalogTable):
    """An external table whose location is the run's own folder, so no row is copied.

    A file `_pin-<table>` in a run keeps it from being pruned, even by a job with no `output.table`.
    """

    format = "parquet"

    def _check_catalog(self) -> None:
        if self._catalog() != _SESSION_CATALOG:
            raise ConfigError(
                f"The table {self.shown} is not in Spark's own catalog, so it cannot be a plain Parquet "
                "table. Set output.format to iceberg or delta."
            )
        super()._check_catalog()

    def _switch(self, rows: DataFrame, folder: Location, run_id: str, exists: bool) -> None:
        if folder.for_reader != str(folder):
            raise ConfigError(
                f"Spark would take the location of {self.shown} for a glob, so nothing was published. "
                "Choose an output.path with none of these characters: * ? [ ] { } \\"
            )
        pin = f"_pin-{hashlib.sha256(self._name.lower().encode()).hexdigest()[:16]}"
        (folder.parent / pin).write_text("")
        flush(folder.parent)
        self._point_at(folder, rows, exists)
        for run in folder.parent.parent.children():
            if run.name != run_id and (run / pin).exists():
                (run / pin).delete()

    def _point_at(self, folder: Location, rows: DataFrame, exists: bool) -> None:
        location = f"LOCATION {_literal(str(folder))}"
        if exists:
            self._sql(f"ALTER TABLE {self._name} SET {location}")
        else:
            marks = ", ".join(f"{_literal(key)} = {_literal(value)}" for key, value in self._marks.items())
            columns = _column_definitions(dict(rows.dtypes))
            self._sql(
                f"CREATE TABLE {self._name} ({columns}) USING parquet {location} TBLPROPERTIES ({marks})"
            )

    def _current_run(self) -> str | None:
        facts = {row.col_name: row.data_type for row in self._sql(f"DESCRIBE EXTENDED {self._name}")}
        *_, runs, run_id, _ = f"//{facts['Location']}".split("/")
        return run_id if runs == RUNS else None


class IcebergTable(CatalogTable):
    """Each run is a snapshot, with the run's id in its summary."""

    format = "iceberg"

    def _switch(self, rows: DataFrame, folder: Location, run_id: str, exists: bool) -> None:
        self._commit(rows, exists, {f"snapshot-property.{_RUN}": run_id})

    def _current_run(self) -> str | None:
        # Compaction adds snapshots of its own, with the same rows.
        found = self._sql(
            f"SELECT summary['{_RUN}'] "
            f"FROM {self._name}.snapshots JOIN {self._name}.history USING (snapshot_id) "
            f"WHERE is_current_ancestor AND summary['{_RUN}'] IS NOT NULL ORDER BY committed_at DESC LIMIT 1"
        )
        return found[0][0] if found else None


class DeltaTable(CatalogTable):
    """Each run is a version, with the run's id in its user metadata."""

    format = "delta"

    def _switch(self, rows: DataFrame, folder: Location, run_id: str, exists: bool) -> None:
        with overriding(self.spark, {"spark.databricks.delta.commitInfo.userMetadata": f"{_RUN}={run_id}"}):
            self._commit(rows, exists, {})

    def _current_run(self) -> str | None:
        notes = (row.userMetadata or "" for row in self._sql(f"DESCRIBE HISTORY {self._name}"))
        return next((note.partition("=")[2] for note in notes if note.startswith(f"{_RUN}=")), None)


class DeltaFolder(DeltaTable):
    """A Delta table that no catalog lists, named as delta.`path`."""

    def _check_catalog(self) -> None:
        """A folder needs no database."""

    def _name_is_taken(self) -> bool:
        # Delta's own answer is yes for any path.
        folder = Location(self.spark, self._parts[-1])
        log = folder / "_delta_log"
        if not log.exists() and folder.exists() and (folder.children() or not folder.is_folder()):
            self._require_ours(None)
        return bool(log.children("[0-9]*"))

    def _create(self, writer: DataFrameWriterV2) -> None:
        # `create` would refuse the uncommitted files of a first run that died.
        writer.createOrReplace()


def _column_definitions(types: Mapping[str, str]) -> str:
    return ", ".join(f"{quoted(name, mark='`')} {kind}" for name, kind in types.items())


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
