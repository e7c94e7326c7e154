"""Reading the tables that say whom to serve, and which items each of them may get."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.data.loading.features import read_features
from spark_rec.data.parsing import values
from spark_rec.data.parsing.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.dataset.features import Feature, field_name
from spark_rec.errors import ConfigError, DataError
from spark_rec.ranking.caps import NO_ITEMS, Caps
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.settings import nearest
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading

log = logging.getLogger(__name__)


def read_filters(
    runner: Runner,
    tables: Mapping[str, InputTable],
    settings: InputSettings,
    types: dict[str, pa.DataType],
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
            if table.origin.is_text or any(column.own != column.target for column in ids.values()):
                spelled.add(name)
        names = [column.name for column in ids.values()]
        known = [*names, *(declared_column(table, own_name) for own_name in context if name == "users")]
        if ignored := [repr(own_name) for own_name in table.types if own_name not in known]:
            log.info("Ignoring the column%s %s of %s", "s" * (len(ignored) > 1), ", ".join(ignored), key)
        with reading(key):
            parse = partial(_parse, table.origin, ids, types["user"])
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


def _parse(origin: TableSource, ids: dict[str, IdColumn], user_type: pa.DataType, rows: pa.Table) -> pa.Table:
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


def read_caps(
    runner: Runner,
    items: InputTable | None,
    settings: InputSettings,
    types: Mapping[str, pa.DataType],
    limits: Mapping[str, int],
) -> Caps | None:
    if not limits:
        return None
    if items is None:
        raise ConfigError(NO_ITEMS)
    for name in limits:
        if not declared_column(items, name):
            raise DataError(
                f"recommend.max_per names {name!r}, but {items.key} has no such column. "
                f"{nearest(name, items.types)}"
            )
    table = read_features(runner, items, settings, "item", types, [Feature(name) for name in limits])
    return Caps(table, {field_name("item", name): limit for name, limit in limits.items()})


def read_contexts(
    runner: Runner,
    tables: Sequence[InputTable],
    settings: InputSettings,
    user_type: pa.DataType,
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
            parse = partial(_parse_contexts, table.origin, ids, columns, defaults)
            with reading(table.key):
                source, _, _ = runner.read_rows(table.scan([ids.name, *filter(None, columns)]), parse)
            return Contexts(default, source, table.key)
    return Contexts(default)


def _parse_contexts(
    origin: TableSource, ids: IdColumn, columns: list[str | None], defaults: list[str], rows: pa.Table
) -> pa.Table:
    refuse_broken_lines(origin, rows, [ids])
    contexts = values.contexts(rows, columns, defaults).dictionary_decode()
    return pa.table({"user": ids.read(rows)[0], "context": contexts}).drop_null()
