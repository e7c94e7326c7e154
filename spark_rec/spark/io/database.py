"""Statements over a JDBC connection from the driver, for what Spark's reader and writer cannot say."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from pyspark.sql import SparkSession


class Transaction:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def execute(self, statement: str) -> int:
        """Run one statement, and return the number of rows that it changed."""
        with closing(self._connection.createStatement()) as prepared:
            return prepared.executeLargeUpdate(statement)

    def rows(self, query: str, *parameters: str) -> list[Any]:
        """Return the answer to a small query, as tuples of text."""
        with closing(self._connection.prepareStatement(query)) as prepared:
            for position, value in enumerate(parameters, 1):
                prepared.setString(position, value)
            result, rows = prepared.executeQuery(), []
            columns = range(1, result.getMetaData().getColumnCount() + 1)
            while result.next():
                rows.append(tuple(map(result.getString, columns)))
            return rows

    def commit(self) -> None:
        self._connection.commit()


@contextmanager
def transaction(spark: SparkSession, options: Mapping[str, str]) -> Iterator[Transaction]:
    """Open a transaction that commits unless the block raises. `options` are Spark's, with `driver`."""
    jvm: Any = spark._jvm
    properties = jvm.java.util.Properties()
    properties.putAll(dict(options))
    # DriverManager does not see the jars that Spark adds after the JVM has started.
    driver = jvm.org.apache.spark.util.Utils.classForName(options["driver"], True, False).newInstance()
    with closing(driver.connect(options["url"], properties)) as connection:
        connection.setAutoCommit(False)
        yield (opened := Transaction(connection))
        opened.commit()


def require_format(spark: SparkSession, name: str) -> None:
    """Raise Spark's own error unless it has the connector for this format."""
    jvm: Any = spark._jvm
    source = jvm.org.apache.spark.sql.execution.datasources.DataSource
    source.lookupDataSource(name, spark._jsparkSession.sessionState().conf())
