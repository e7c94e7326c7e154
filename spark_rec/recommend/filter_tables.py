"""Reading the tables that say whom to serve, and which items each of them may get."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from spark_rec.data.failures import reading
from spark_rec.data.ids import id_roles, recast_roles, select_ids
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table, column
from spark_rec.engine.runner import Runner
from spark_rec.recommend.caps import read_caps
from spark_rec.recommend.contexts import read_contexts
from spark_rec.recommend.filters import Filters
from spark_rec.recommend.settings import RecommendSettings


def read_filters(
    runner: Runner,
    tables: Mapping[str, Table],
    settings: InputSettings,
    types: dict[str, DataType],
    lists: RecommendSettings,
    context: Sequence[str] = (),
) -> Filters:
    """`tables` are by key. `context` names the columns that the model knows as its context."""
    sources, counts, spelled = {}, {}, set()
    for name in ("users", "allow", "deny"):
        if (table := tables.get(key := f"recommend.{name}")) is None:
            continue
        if name == "users":
            rows = select_ids(table, settings, ["user"], types, key)
            rows = rows.select(F.when(F.col("user").cast("string") != "", F.col("user")).alias("user"))
        else:
            rows = _items_or_pairs(table, settings, types, key)
            if table.encoding or recast_roles(table, settings, ["item"], types, optional=["user"]):
                spelled.add(name)
        with reading(key):
            sources[name], counts[key] = runner.read_table(rows)
    recast = "users" in sources and bool(recast_roles(tables["recommend.users"], settings, ["user"], types))
    people = [tables[key] for key in ("recommend.users", "input.users") if key in tables]
    contexts = read_contexts(runner, people, settings, types["user"], context, lists.context)
    caps = read_caps(runner, tables.get("input.items"), settings, types, lists.max_per)
    users, allow, deny = map(sources.get, ("users", "allow", "deny"))
    return Filters(users, allow, deny, recast, counts, frozenset(spelled), contexts, caps)


def _items_or_pairs(table: Table, settings: InputSettings, types: dict[str, DataType], key: str) -> DataFrame:
    """Return the columns `user`, `item` and `everyone`, which marks the rows that name no user."""
    rows = select_ids(table, settings, ["item"], types, key, optional=["user"], keep=True)
    user = id_roles(table, settings, ["item"], ["user"]).get("user")
    # A cast may also give a null user, so only the table's own column can say "nobody is named".
    named = F.lit("") if user is None else column(user if table.header else "user").cast("string")
    return rows.select(
        (F.lit(None).cast(types["user"]) if user is None else F.col("_user")).alias("user"),
        F.col("_item").alias("item"),
        (F.coalesce(named, F.lit("")) == "").alias("everyone"),
    )
