"""The context that each user's list is for: from a table of users, or one for all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType

from spark_rec.data import values
from spark_rec.data.failures import reading
from spark_rec.data.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Origin
from spark_rec.data.table import Table as InputTable
from spark_rec.engine.dataflow import Blocked, Source, each
from spark_rec.engine.runner import Runner
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import ConfigError, DataError
from spark_rec.settings import nearest


@dataclass(frozen=True)
class Contexts:
    default: str
    source: Source[pa.Table] | None = None
    key: str = ""

    def attach(self, users: Blocked[Table]) -> Blocked[Table]:
        """The table with a column `context`."""
        if self.source is None:
            return each(_attach, users, None, self.default)
        own = each(
            _distinct, build_table(users.engine, self.source, lambda chunk: Table.from_arrow(chunk, {}))
        )
        if twice := each(_listed_twice, own).total():
            raise DataError(
                f"{self.key} gives the user {min(twice)} two contexts, but a user gets one list. "
                "Keep one, or run the job once for each with recommend.context."
            )
        return each(_attach, users, own, self.default)


def _distinct(table: Table) -> Table:
    rows = table.to_arrow("user").group_by(["user", "context"], use_threads=False).aggregate([])
    return Table(rows["user"].combine_chunks(), {"context": rows["context"].combine_chunks()}).sorted()


def _listed_twice(table: Table) -> list[str]:
    repeated = table.ids[1:].filter(pc.equal(table.ids[1:], table.ids[:-1]))
    return [str(each) for each in repeated[:1].to_pylist()]


def _attach(users: Table, own: Table | None, default: str) -> Table:
    if own is None:
        return users.with_columns({"context": pa.array([default]).take(np.zeros(len(users), np.int32))})
    return users.with_columns({"context": own.lookup(users.ids)["context"].fill_null(default)})


def read_contexts(
    runner: Runner,
    tables: Sequence[InputTable],
    settings: InputSettings,
    user_type: DataType,
    names: Sequence[str],
    for_all: Mapping[str, str],
) -> Contexts | None:
    """From the first of `tables` that has one of the columns `names`. `for_all` fills the gaps."""
    spelled = {name.lower(): name for name in names}
    for name in for_all:
        if name.lower() not in spelled:
            advice = (
                nearest(name, names) if names else "Use a model such as fm or tucker, with input.context."
            )
            raise ConfigError(f"recommend.context sets {name!r}, which the model has not learned. {advice}")
    if not names:
        return None
    given = {spelled[name.lower()]: values.plain_category(value) for name, value in for_all.items()}
    default = values.CONTEXT_MARK.join(defaults := [given.get(name, "") for name in names])
    for table in tables:
        if table.header and any(declared_column(table, name) for name in names):
            ids = id_columns(table, settings, {"user": user_type})["user"]
            columns = [declared_column(table, name) for name in names]
            parse = partial(_parse, table.origin, ids, columns, defaults)
            with reading(table.key):
                source, _, _ = runner.read_rows(table.scan([ids.name, *filter(None, columns)]), parse)
            return Contexts(default, source, table.key)
    return Contexts(default)


def _parse(
    origin: Origin, ids: IdColumn, columns: list[str | None], defaults: list[str], rows: pa.Table
) -> pa.Table:
    refuse_broken_lines(origin, rows, [ids])
    contexts = values.contexts(rows, columns, defaults).dictionary_decode()
    return pa.table({"user": ids.read(rows)[0], "context": contexts}).drop_null()
