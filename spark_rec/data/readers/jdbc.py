"""Database tables, named as `jdbc:URL#schema.table`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from spark_rec.data.readers.sql_names import name_parts, quoted
from spark_rec.data.settings import InputSettings
from spark_rec.errors import ConfigError, DataError, SparkRecError
from spark_rec.spark.io.failures import JvmError, root_cause


class Address:
    """A JDBC URL and the table after its `#`. No message repeats the URL, which may hold a password."""

    def __init__(self, text: str, password: str | None, key: str) -> None:
        url, _, self.table = text.rpartition("#") if "#" in text else (text, "", "")
        self.key = key
        self.is_postgresql = url.startswith("jdbc:postgresql:")
        self.options = {"url": url} | ({"password": password} if password else {})
        if self.is_postgresql:
            self.options["driver"] = "org.postgresql.Driver"
            # The driver logs a URL that it cannot parse.
            if not re.fullmatch(r"[^/?@]*(//[^/?@]*/[^/?@]*)?(\?([^%]|%[0-9A-Fa-f]{2})*)?", url):
                raise ConfigError(
                    f"{key} is not a PostgreSQL URL. Write it like "
                    "jdbc:postgresql://host:5432/database?user=name#schema.table, and give the password "
                    f"in {'output' if key.startswith('output.') else 'input'}.password."
                )

    @property
    def parts(self) -> list[str]:
        """The table's name as PostgreSQL understands it."""
        return name_parts(self.table, self.key, lambda part: re.sub("[A-Z]+", lambda up: up[0].lower(), part))

    @contextmanager
    def explaining(self, kind: type[SparkRecError], failure: str, remedy: str) -> Iterator[None]:
        """Turn what the database or its driver refuses into an error of this kind."""
        try:
            yield
        except (JvmError, PySparkException) as error:
            cause = re.sub(r"jdbc:.*", "its URL", root_cause(error))
            if re.search("ClassNotFoundException|No suitable driver", cause):
                raise ConfigError(
                    f"Spark has no JDBC driver for {self.key}. Add it to spark.jars.packages, or give it to "
                    "spark-submit --packages. For PostgreSQL it is org.postgresql:postgresql:42.7.15."
                ) from None
            raise kind(f"{failure}: {cause}\n{remedy}") from None


def read_jdbc(spark: SparkSession, path: str, settings: InputSettings, key: str) -> DataFrame:
    """One connection streams the rows, so they are those of one moment."""
    address = Address(path, settings.password, key)
    query = settings.query if key == "input.path" else None
    if bool(query) == bool(address.table):
        other = ", or else set input.query, but not both" * (key == "input.path")
        raise ConfigError(f"{key} is a JDBC URL. End it with #schema.table{other}.")
    if query:
        # The line break ends a closing comment.
        source = f"({query.strip().removesuffix(';')}\n) spark_rec_input"
    elif address.is_postgresql:
        source = quoted(*address.parts)
    elif re.fullmatch(r"\w+(\.\w+)*", address.table):
        source = address.table
    else:
        raise ConfigError(
            f"{key} does not end in a plain name such as shop.ratings. Use input.query or a view."
        )
    remedy = "Check the URL, input.password, the table or query, and that the user may read it."
    with address.explaining(DataError, f"Cannot read {key}", remedy):
        # Without a fetch size, PostgreSQL's driver holds the whole answer in memory.
        return spark.read.format("jdbc").options(**address.options, dbtable=source, fetchsize=10_000).load()
