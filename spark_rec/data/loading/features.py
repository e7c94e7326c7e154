"""The one scan of a table of users or items."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from spark_rec.data.parsing import features, values
from spark_rec.data.parsing.events import time_parser
from spark_rec.data.parsing.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.parsing.times import Reading, TimeParser
from spark_rec.data.roles import declared_column, holds_dates, listing
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.dataset.features import ColumnStats, Feature, FeatureTable, is_total
from spark_rec.engine.dataflow import sum_of
from spark_rec.errors import DataError
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading

log = logging.getLogger(__name__)


def read_features(
    runner: Runner,
    table: InputTable,
    settings: InputSettings,
    role: str,
    types: Mapping[str, pa.DataType],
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
        name: "categories" if not is_number else "dates" if holds_dates(table, name) else "numbers"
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
            sum_of(note.spreads[name] for note in notes).feature(name) if is_number else Feature(name)
            for name, is_number in zip(names, numeric, strict=True)
        ]
        log.info(
            "Read %s with %s", table.key, ", ".join(f"{f.column} ({f.kind})" for f in known) or "ids only"
        )
    return FeatureTable(role, source, tuple(known), title is not None, sum(note.skipped for note in notes))


class _Note(NamedTuple):
    rows: int
    skipped: int
    spreads: dict[str, ColumnStats]
    marks: dict[str, values.Marks]


@dataclass(frozen=True)
class _FeatureParser:
    origin: TableSource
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
            parsed[str(at)], note.spreads[name] = pa.array(numbers), ColumnStats.of(numbers[counted])
        if self.title:
            parsed["title"] = values.categories(good[self.title]).dictionary_decode()
        return pa.table(parsed), note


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
