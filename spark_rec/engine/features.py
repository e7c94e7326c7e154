"""A table of users or items, from its one scan to sparse rows of features.

A feature's id is text, such as `item.genres=Comedy`, or `item.year` for a number. Like any other id it
lives in the block of its hash, so no vocabulary is ever gathered in one place.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from spark_rec.data import features, values
from spark_rec.data.failures import reading
from spark_rec.data.features import Feature, Spread
from spark_rec.data.ids import ids_as, sound_rows
from spark_rec.data.roles import declared_column, listing
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table as InputTable
from spark_rec.engine.blocks import Block, Entries, build_blocks
from spark_rec.engine.dataflow import Blocked, Engine, Source, added, each
from spark_rec.engine.ids import encode
from spark_rec.engine.runner import Runner
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureTable:
    role: str
    source: Source[pa.Table]
    """`id`, perhaps `title`, and for each feature a column named by its position: numbers, or lists."""
    features: tuple[Feature, ...]
    titled: bool = False
    skipped: int = 0
    """The rows with no id, or with one that cannot have the type of the input's."""

    def blocks(self, engine: Engine) -> Blocked[Block]:
        """A row for each id. Several rows of one id add their categories up, and average their numbers."""
        return build_blocks(engine, self.source, "mean", partial(_entries, self.role, self.features))

    def titles(self, engine: Engine) -> Blocked[Table] | None:
        return each(_one_title, build_table(engine, self.source, _titles)) if self.titled else None


def read_features(
    runner: Runner,
    table: InputTable,
    settings: InputSettings,
    role: str,
    types: Mapping[str, DataType],
    known: Sequence[Feature] | None = None,
) -> FeatureTable:
    """With `known`, exactly those columns are read, in that way."""
    key, ids = ids_as(table, settings, role, types[role])
    others = [name for name in table.types if name != key]
    if known is None:
        names = _chosen(table, settings, others)
        numeric = [features.is_numeric(table, name, settings) for name in names]
    else:
        names = [_column(table, feature.column) for feature in known]
        numeric = [feature.kind != "categories" for feature in known]
    # A spreadsheet's last row would otherwise be an item to recommend.
    is_id = ~ids.cast("string").rlike(r"(?i)^((grand )?totals?:?)?$" if table.separator else "^$")
    columns = [F.when(is_id, ids).alias("id")]
    for at, (name, is_number) in enumerate(zip(names, numeric, strict=True)):
        cells = features.numbers(table, name, settings) if is_number else features.categories(table, name)
        columns.append(cells.alias(str(at)))
    title = features.title_column(others) if role == "item" else None
    if title:
        columns.append(values.category(table, title).alias("title"))
    rows = sound_rows(table, [key]).select(*columns)
    measured = [str(at) for at, is_number in enumerate(numeric) if is_number]
    with reading(table.key):
        source, notes = runner.read(rows, partial(_screen, measured))
    if not notes:
        raise DataError(f"{table.key} is empty: it has no rows. Check the step that writes it.")
    if known is None:
        known = [
            added(spreads[str(at)] for spreads, _ in notes).feature(name) if numeric[at] else Feature(name)
            for at, name in enumerate(names)
        ]
        log.info(
            "Read %s with %s", table.key, ", ".join(f"{f.column} ({f.kind})" for f in known) or "ids only"
        )
    return FeatureTable(role, source, tuple(known), title is not None, sum(skipped for _, skipped in notes))


def _screen(measured: list[str], rows: pa.Table) -> tuple[pa.Table, tuple[dict[str, Spread], int]]:
    good = rows.filter(pc.is_valid(rows["id"]))
    return good, ({at: Spread.of(good[at]) for at in measured}, len(rows) - len(good))


def unmatched(key: str, role: str) -> DataError:
    return DataError(
        f"No {role} of {key} is in the input. Check that it is the right table, and that its ids are "
        "spelled as in the input (7 is not 007)."
    )


def _chosen(table: InputTable, settings: InputSettings, names: list[str]) -> list[str]:
    if settings.features is not None:
        wanted = {declared_column(table, name) for name in settings.features}
        names = [name for name in names if name in wanted]
    if table.header:
        context = {declared_column(table, name) for name in settings.context}
        names = [name for name in names if name not in context]
    for name in names:
        if not features.is_usable(table.types[name]):
            log.warning("The column %r of %s holds neither categories nor a number.", name, table.key)
    return [name for name in names if features.is_usable(table.types[name])]


def _column(table: InputTable, name: str) -> str:
    if (found := declared_column(table, name)) is None:
        raise DataError(f"{table.key} needs the column {name!r}, but {listing(table)}.")
    return found


def field_name(role: str, column: str) -> str:
    return f"{role}.{column.replace('=', '_')}"


def fields_of(ids: pa.Array) -> pa.Array:
    """The field of each feature, such as `item.genres`."""
    return pc.list_element(pc.split_pattern(ids, "=", max_splits=1), 0)


def _entries(role: str, described: Sequence[Feature], chunk: pa.Table) -> Entries:
    ids, owners = encode(chunk["id"])
    rows, names, amounts = [owners[:0]], [pa.array([], pa.string())], [np.empty(0)]
    for at, feature in enumerate(described):
        cells, field = chunk[str(at)].combine_chunks(), field_name(role, feature.column)
        if pa.types.is_floating(cells.type):
            given = np.flatnonzero(np.isfinite(numbers := cells.to_numpy(zero_copy_only=False)))
            if feature.kind == "levels":
                labels = pa.array(numbers[given].astype(np.int64)).cast(pa.string())
                names.append(pc.binary_join_element_wise(field, labels, "="))
                amounts.append(np.ones(len(given)))
            else:
                names.append(pa.repeat(field, len(given)))
                amounts.append(feature.scaled(numbers[given]))
        else:
            given = pc.list_parent_indices(cells).to_numpy()
            names.append(pc.binary_join_element_wise(field, cells.flatten().cast(pa.string()), "="))
            # A field weighs the same however many values it has.
            amounts.append(np.bincount(given)[given] ** -0.5)
        rows.append(owners[given])
    feature_ids, columns = encode(pa.chunked_array(names))
    return Entries(ids, feature_ids, np.concatenate(rows), columns, np.concatenate(amounts, dtype=np.float32))


def _titles(chunk: pa.Table) -> Table:
    chunk = chunk.filter(pc.not_equal(chunk["title"], ""))
    return Table(chunk["id"].combine_chunks(), {"title": chunk["title"].combine_chunks()})


def _one_title(table: Table) -> Table:
    smallest = table.to_arrow("id").group_by("id", use_threads=False).aggregate([("title", "min")])
    return Table(smallest["id"].combine_chunks(), {"title": smallest["title_min"].combine_chunks()}).sorted()
