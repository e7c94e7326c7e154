"""The one scan of the pairs to predict."""

import logging
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from spark_rec.data.parsing import values
from spark_rec.data.parsing.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.ranking.predictions import ADDED_COLUMNS, PAIRS_KEY, Pairs
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading
from spark_rec.spark.types import arrow_field

log = logging.getLogger(__name__)


def read_pairs(
    runner: Runner,
    table: InputTable,
    settings: InputSettings,
    types: dict[str, pa.DataType],
    context: Sequence[str] = (),
) -> Pairs:
    """`context` names the columns that the model knows as its context."""
    for name in context:
        if not declared_column(table, name):
            log.warning(
                "%s has no column %r, so that part of the context counts as missing.", PAIRS_KEY, name
            )
    ids = id_columns(table, settings, types)
    columns = [declared_column(table, name) for name in context]
    scan = table.scan(list(table.types))
    with reading(PAIRS_KEY):
        source, _, _ = runner.read_rows(scan, partial(_parse, table.origin, list(table.types), ids, columns))
    roles = {} if table.header else {column.name: role for role, column in ids.items()}
    # A column that has the name of an added one is kept beside it.
    fields = [
        arrow_field(
            f"input_{name}" if name.lower() in ADDED_COLUMNS else roles.get(name, name), scan.types[name]
        )
        for name in table.types
    ]
    return Pairs(source, fields, any(column.own != column.target for column in ids.values()), bool(context))


def _parse(
    origin: TableSource, names: list[str], ids: dict[str, IdColumn], context: list[str | None], rows: pa.Table
) -> pa.Table:
    refuse_broken_lines(origin, rows, list(ids.values()))
    parsed = {str(at): origin.without_blanks(rows[name]) for at, name in enumerate(names)}
    parsed |= {role: column.read(rows)[0] for role, column in ids.items()}
    if context:
        parsed["context"] = values.contexts(rows, context).dictionary_decode()
    return pa.table(parsed)
