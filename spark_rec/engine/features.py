"""A table of users or items, from its one scan to sparse rows of features.

A feature's id is text, such as `item.genres=Comedy`, or `item.year` for a number. Like any other id it
lives in the block of its hash, so no vocabulary is ever gathered in one place.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType

from spark_rec.data import features, values
from spark_rec.data.events import time_parser
from spark_rec.data.failures import reading
from spark_rec.data.features import Feature, Spread
from spark_rec.data.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column, listing
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Origin
from spark_rec.data.table import Table as InputTable
from spark_rec.data.times import Reading, TimeParser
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
    ids = id_columns(table, settings, {role: types[role]})[role]
    others = [name for name in table.types if name != ids.name]
    if known is None:
        names = _chosen(table, settings, others)
        numeric = [features.is_numeric(table, name, settings) for name in names]
    else:
        names = [_column(table, feature.column) for feature in known]
        numeric = [feature.kind != "categories" for feature in known]
    kinds = {
        name: "categories" if not is_number else "dates" if features.holds_dates(table, name) else "numbers"
        for name, is_number in zip(names, numeric, strict=True)
    }
    title = features.title_column(others) if role == "item" else None
    # The order of day and month in a feature is not worth a stop, and the head of the table decides it.
    times = time_parser(table, settings)
    readings = {
        name: times.reading_of(table.head.get(name, [])) or Reading()
        for name in names
        if kinds[name] == "dates"
    }
    parser = _FeatureParser(
        table.origin, ids, [(name, kinds[name]) for name in names], title, settings.decimal, times, readings
    )
    with reading(table.key):
        source, notes = runner.read(
            table.scan(list(dict.fromkeys([ids.name, *names, *filter(None, [title])]))), parser.parse
        )
    if not sum(note.rows for note in notes):
        raise DataError(f"{table.key} is empty: it has no rows. Check the step that writes it.")
    for name in notes[0].marks:
        values.check_marks(values.merged_marks([note.marks[name] for note in notes]), name, table.key)
    if known is None:
        known = [
            added(note.spreads[name] for note in notes).feature(name) if is_number else Feature(name)
            for name, is_number in zip(names, numeric, strict=True)
        ]
        log.info(
            "Read %s with %s", table.key, ", ".join(f"{f.column} ({f.kind})" for f in known) or "ids only"
        )
    return FeatureTable(role, source, tuple(known), title is not None, sum(note.skipped for note in notes))


class _Note(NamedTuple):
    rows: int
    skipped: int
    spreads: dict[str, Spread]
    marks: dict[str, values.Marks]


@dataclass(frozen=True)
class _FeatureParser:
    origin: Origin
    ids: IdColumn
    columns: list[tuple[str, str]]
    """The name of each feature's column, and whether it holds `categories`, `numbers` or `dates`."""
    title: str | None
    decimal: Literal[".", ","] | None
    times: TimeParser
    readings: dict[str, Reading]

    def parse(self, rows: pa.Table) -> tuple[pa.Table, _Note]:
        refuse_broken_lines(self.origin, rows, [self.ids])
        ids = self.ids.read(rows)[0]
        good, parsed = rows.filter(ids.is_valid()), {"id": ids.drop_null()}
        note, counted = _Note(len(rows), ids.null_count, {}, {}), ~is_total(parsed["id"])
        for at, (name, kind) in enumerate(self.columns):
            if kind == "categories":
                parsed[str(at)] = features.category_lists(good[name])
                continue
            if kind == "dates":
                numbers = self.times.parse(good[name])[0][self.readings[name]]
            else:
                numbers, note.marks[name] = values.numbers(good[name], self.decimal)
                # As float32, a number is the same whether a file holds it as text or not.
                numbers = numbers.astype(np.float32).astype(np.float64)
            parsed[str(at)], note.spreads[name] = pa.array(numbers), Spread.of(numbers[counted])
        if self.title:
            parsed["title"] = values.categories(good[self.title]).dictionary_decode()
        return pa.table(parsed), note


def is_total(ids: pa.Array) -> np.ndarray:
    """Mark the ids that may only be the label of a spreadsheet's last row."""
    if not pa.types.is_string(ids.type):
        return np.zeros(len(ids), bool)
    return pc.match_substring_regex(ids, "(?i)^(grand )?totals?:?$").to_numpy(zero_copy_only=False)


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
