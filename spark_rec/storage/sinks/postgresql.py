"""A PostgreSQL table, refilled from a staging table in one transaction."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from contextlib import AbstractContextManager

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.readers.jdbc import Address
from spark_rec.data.readers.sql_names import quoted
from spark_rec.errors import ConfigError, GateError, SparkRecError
from spark_rec.spark.io.database import Transaction, transaction
from spark_rec.spark.io.files import Location
from spark_rec.spark.types import column
from spark_rec.storage.failures import best_effort
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks.base import Sink

_MARK = re.compile(r"spark-rec: (\w+) of run ([\w-]+)")
_CONNECTIONS = 8


class PostgresTable(Sink):
    """Executors load the staging table. One transaction then deletes the old rows and inserts the new.

    Renaming the staging table would be quicker, but views and grants follow the old table. TRUNCATE would
    block readers, and show an empty table to one whose snapshot is older. The mark is the table's comment.
    """

    def __init__(self, spark: SparkSession, holds: str, text: str, settings: OutputSettings) -> None:
        self._address = Address(text, settings.password, "output.table")
        if not self._address.is_postgresql:
            raise ConfigError("output.table is a JDBC URL, but only jdbc:postgresql: can be published to.")
        if settings.format:
            raise ConfigError("output.format describes a catalog table, but output.table is JDBC. Remove it.")
        if not self._address.table or len(self._address.parts) > 2:
            raise ConfigError("output.table is a JDBC URL. End it with #table or #schema.table.")
        *self._schema, table = self._address.parts
        self._name = quoted(*self._schema, table)
        # A name holds only 63 bytes, so the staging tables cannot be named after this one.
        self._staging_prefix = f"_spark_rec_{hashlib.sha256(table.encode()).hexdigest()[:16]}_"
        super().__init__(spark, holds, ".".join([*self._schema, table]))

    def check(self) -> None:
        with self._explaining(ConfigError), self._transaction() as database:
            comment = self._comment(database)
            # The same rights as publishing needs, used in a way that changes no row.
            probe = self._staging_name()
            database.execute(f"CREATE TABLE {probe} ()")
            database.execute(f"DROP TABLE {probe}")
            if comment is not None:
                self._ensure_replica_identity(database)
                database.execute(f"DELETE FROM {self._name} WHERE false")

    def run_id(self) -> str | None:
        with self._explaining(ConfigError), self._transaction() as database:
            mark = _MARK.search(self._comment(database) or "")
        return mark[2] if mark else None

    def publish(self, folder: Location, run_id: str) -> None:
        rows, staging = self.spark.read.parquet(folder.for_reader), self._staging_name()
        expected = folder.parquet_rows()
        try:
            with self._explaining(SparkRecError):
                self._load(rows, staging)
                with self._transaction() as database:
                    self._swap(database, staging, rows.columns, expected, run_id)
        finally:
            with best_effort("drop the staging table", "The next run drops it."):
                self._drop_staging_tables()

    def _load(self, rows: DataFrame, staging: str) -> None:
        # The columns go by position, because Spark does not escape the quotes in a column's name.
        cells = [_storable(field).alias(f"c{position}") for position, field in enumerate(rows.schema)]
        rows.select(cells).write.format("jdbc").options(
            **self._address.options,
            dbtable=staging,
            # No publication includes an unlogged table. Spark appends this text to its CREATE TABLE, and the
            # two statements commit together.
            createTableOptions=f"; ALTER TABLE {staging} SET UNLOGGED",
            batchsize=10_000,
            reWriteBatchedInserts=True,
            numPartitions=_CONNECTIONS,
        ).save()

    def _swap(self, database: Transaction, staging: str, names: list[str], rows: int, run_id: str) -> None:
        wanted = dict(zip(names, _types(database, staging).values(), strict=True))
        comment = self._comment(database)
        if comment is None:
            database.execute(f"CREATE TABLE {self._name} ({', '.join(_column_definitions(wanted))})")
            database.execute(f"ALTER TABLE {self._name} REPLICA IDENTITY FULL")
        else:
            self._ensure_replica_identity(database)
            for new in _column_definitions(self._new_columns(_types(database, self._name), wanted)):
                database.execute(f"ALTER TABLE {self._name} ADD COLUMN {new}")
                # Readers wait until a change of columns is committed.
                database.commit()
            # Other writers wait, and readers do not.
            database.execute(f"LOCK TABLE {self._name} IN SHARE ROW EXCLUSIVE MODE")
            database.execute(f"DELETE FROM {self._name}")
        inserted = database.execute(
            f"INSERT INTO {self._name} ({', '.join(map(quoted, names))}) SELECT * FROM {staging}"
        )
        # A task that Spark runs twice may commit its rows twice.
        if inserted != rows:
            raise GateError(
                f"{inserted:,} rows reached PostgreSQL instead of {rows:,}, so nothing was published. "
                "Run the job again, with spark.speculation off."
            )
        if comment is None:
            database.execute(f"CREATE INDEX ON {self._name} ({quoted(names[0])})")
        mark = f"spark-rec: {self.holds} of run {run_id}"
        [(literal,)] = database.rows("SELECT quote_literal(?)", _MARK.sub(mark, comment) if comment else mark)
        database.execute(f"COMMENT ON TABLE {self._name} IS {literal}")
        database.execute(f"ANALYZE {self._name}")

    def _ensure_replica_identity(self, database: Transaction) -> None:
        """Give a table in a publication a replica identity, without which PostgreSQL refuses to delete.

        The identity is the whole row, because predictions have no key and a subscriber's table may have none.
        The change makes readers wait, so it is made only where it is needed, and committed at once.
        """
        if database.rows(
            "SELECT 1 FROM pg_class WHERE oid = to_regclass(?) AND relreplident <> 'f' "
            "AND pg_get_replica_identity_index(to_regclass(?)) IS NULL "
            "AND (relnamespace::regnamespace::text, relname) IN "
            "(SELECT quote_ident(schemaname), tablename FROM pg_publication_tables)",
            self._name,
            self._name,
        ):
            database.execute(f"ALTER TABLE {self._name} REPLICA IDENTITY FULL")
            database.commit()

    def _comment(self, database: Transaction) -> str | None:
        """Return the comment on our table, or None if there is no table. Raise if another has its name."""
        found = database.rows(
            "SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class WHERE oid = to_regclass(?)",
            self._name,
        )
        if not found:
            return None
        [(comment,)] = found
        mark = _MARK.search(comment)
        self._require_ours(mark[1] if mark else None)
        return comment

    def _staging_name(self) -> str:
        """Return a new name, because the executors of a killed job may still write to their table."""
        return quoted(*self._schema, self._staging_prefix + secrets.token_hex(4))

    def _drop_staging_tables(self) -> None:
        """Drop this job's staging table, and those that killed jobs left."""
        with self._explaining(SparkRecError), self._transaction() as database:
            pattern = f"^{self._staging_prefix}[0-9a-f]{{8}}$"
            for (name,) in database.rows("SELECT relname FROM pg_class WHERE relname ~ ?", pattern):
                database.execute(f"DROP TABLE IF EXISTS {quoted(*self._schema, name)}")

    def _transaction(self) -> AbstractContextManager[Transaction]:
        return transaction(self.spark, self._address.options)

    def _explaining(self, kind: type[SparkRecError]) -> AbstractContextManager[None]:
        return self._address.explaining(
            kind,
            "Cannot use output.table in PostgreSQL",
            "Check the URL in output.table and output.password. The user must own the table, and be allowed "
            "to create tables in its schema.",
        )


def _storable(field: T.StructField) -> Column:
    """Return the column, with nested values as JSON text. Arrays of plain values stay arrays."""
    kind, cell = field.dataType, column(field.name)
    element = kind.elementType if isinstance(kind, T.ArrayType) else kind
    return F.to_json(cell) if isinstance(element, T.ArrayType | T.MapType | T.StructType) else cell


def _types(database: Transaction, table: str) -> dict[str, str]:
    query = (
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )
    return dict(database.rows(query, table))


def _column_definitions(types: Mapping[str, str]) -> list[str]:
    return [f"{quoted(name)} {kind}" for name, kind in types.items()]
