"""Reading the links and the tables of features that come with the input."""

from collections.abc import Mapping

import pyarrow as pa

from spark_rec.data.links import link_settings
from spark_rec.data.loading.features import read_features
from spark_rec.data.loading.history import read_history
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.dataset.side_data import FeatureColumns, SideTables
from spark_rec.errors import ConfigError, DataError
from spark_rec.settings import nearest
from spark_rec.spark.execution.runner import Runner


def read_side_tables(
    runner: Runner,
    tables: Mapping[str, InputTable],
    settings: InputSettings,
    types: Mapping[str, pa.DataType],
    known: FeatureColumns | None = None,
) -> SideTables:
    """`tables` may hold `input.links`, `input.users` and `input.items`. `known` is from a saved model."""
    links = None
    if table := tables.get("input.links"):
        people = dict.fromkeys(("user", "item"), types["user"])
        links = read_history(runner, table, link_settings(table, settings), types=people)
    roles = {role: table for role in ("user", "item") if (table := tables.get(f"input.{role}s"))}
    columns = {name.strip().lower(): name for table in roles.values() for name in table.types}
    for key in ("features", "categorical") if known is None else ():
        for name in getattr(settings, key) or ():
            if not roles:
                raise ConfigError(f"input.{key} names columns of input.users or input.items. Give one.")
            if name.strip().lower() not in columns:
                raise DataError(
                    f"input.{key} names {name!r}, which no table has. {nearest(name, columns.values())}"
                )
    read = {
        role: read_features(
            runner, table, settings, role, types, None if known is None else known.get(role, ())
        )
        for role, table in roles.items()
    }
    return SideTables(
        links, read.get("user"), read.get("item"), tuple(settings.context), settings.min_item_rows == 1
    )
