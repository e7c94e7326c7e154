"""The context that each user's list is made for, which comes from a table of users or is the same for all."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.dataflow import Blocked, Source, map_blocks
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError


@dataclass(frozen=True)
class Contexts:
    default: str
    source: Source[pa.Table] | None = None
    key: str = ""

    def attach(self, users: Blocked[Table]) -> Blocked[Table]:
        """Return `users` with a column `context`, which is the default for a user that the source lacks."""
        if self.source is None:
            return map_blocks(_attach, users, None, self.default)
        given = map_blocks(
            _distinct, build_table(users.engine, self.source, lambda chunk: Table.from_arrow(chunk, {}))
        )
        if twice := map_blocks(_listed_twice, given).total():
            raise DataError(
                f"{self.key} gives the user {min(twice)} two contexts, but a user gets one list. "
                "Keep one, or run the job once for each with recommend.context."
            )
        return map_blocks(_attach, users, given, self.default)


def _distinct(table: Table) -> Table:
    rows = table.to_arrow("user").group_by(["user", "context"], use_threads=False).aggregate([])
    return Table(rows["user"].combine_chunks(), {"context": rows["context"].combine_chunks()}).sorted()


def _listed_twice(table: Table) -> list[str]:
    repeated = table.ids[1:].filter(pc.equal(table.ids[1:], table.ids[:-1]))
    return [str(user) for user in repeated[:1].to_pylist()]


def _attach(users: Table, given: Table | None, default: str) -> Table:
    if given is None:
        return users.with_columns({"context": pa.array([default]).take(np.zeros(len(users), np.int32))})
    return users.with_columns({"context": given.lookup(users.ids)["context"].fill_null(default)})
