"""Reading the tables that say whom to serve, and which items each of them may get."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DataType

from spark_rec.data.failures import reading
from spark_rec.data.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Origin, Table, arrow_type
from spark_rec.engine.runner import Runner
from spark_rec.errors import DataError
from spark_rec.recommend.caps import read_caps
from spark_rec.recommend.contexts import read_contexts
from spark_rec.recommend.filters import Filters
from spark_rec.recommend.settings import RecommendSettings

log = logging.getLogger(__name__)


def read_filters(
    runner: Runner,
    tables: Mapping[str, Table],
    settings: InputSettings,
    types: dict[str, DataType],
    lists: RecommendSettings,
    context: Sequence[str] = (),
) -> Filters:
    """`tables` are by key. `context` names the columns that the model knows as its context."""
    sources, counts, spelled, recast = {}, {}, set(), False
    for name in ("users", "allow", "deny"):
        if (table := tables.get(key := f"recommend.{name}")) is None:
            continue
        if name == "users":
            ids = id_columns(table, settings, {"user": types["user"]})
            recast = ids["user"].own != ids["user"].target
        else:
            ids = id_columns(table, settings, types, optional=["user"])
            if table.origin.is_text or any(each.own != each.target for each in ids.values()):
                spelled.add(name)
        names = [each.name for each in ids.values()]
        known = [*names, *(declared_column(table, each) for each in context if name == "users")]
        if ignored := [repr(each) for each in table.types if each not in known]:
            log.info("Ignoring the column%s %s of %s", "s" * (len(ignored) > 1), ", ".join(ignored), key)
        with reading(key):
            parse = partial(_parse, table.origin, ids, arrow_type(types["user"]))
            sources[name], counts[key], kept = runner.read_rows(table.scan(names), parse)
        if blank := counts[key] - kept:
            cause = f"{blank:,} of the {counts[key]:,} rows of {key} have no {list(ids)[-1]}"
            if blank > kept:
                raise DataError(f"{cause}. Check that it is the right table, and the step that writes it.")
            log.warning("%s, and are skipped.", cause)
            counts[f"{key}.skipped"] = blank
    people = [tables[key] for key in ("recommend.users", "input.users") if key in tables]
    contexts = read_contexts(runner, people, settings, types["user"], context, lists.context)
    caps = read_caps(runner, tables.get("input.items"), settings, types, lists.max_per)
    users, allow, deny = map(sources.get, ("users", "allow", "deny"))
    return Filters(users, allow, deny, recast, counts, frozenset(spelled), contexts, caps)


def _parse(origin: Origin, ids: dict[str, IdColumn], user_type: pa.DataType, rows: pa.Table) -> pa.Table:
    """Return `user`, or else `user`, `item` and `everyone`, which marks the rows that name no user."""
    refuse_broken_lines(origin, rows, list(ids.values()))
    # A user that the model cannot have is null too, so only a blank says that nobody is named.
    users, nobody = (
        ids["user"].read(rows)
        if "user" in ids
        else (pa.nulls(len(rows), user_type), np.ones(len(rows), bool))
    )
    if "item" not in ids:
        return pa.table({"user": users}).filter(~nobody)
    items, blank = ids["item"].read(rows)
    return pa.table({"user": users, "item": items, "everyone": nobody}).filter(~blank)
