"""Conditions in Spark SQL on a table's own columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.parsing import values
from spark_rec.data.parsing.times import Reading, TimeParser
from spark_rec.data.roles import holds_dates
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.errors import ConfigError, DataError
from spark_rec.spark.execution.workers import map_in_arrow
from spark_rec.spark.io.failures import JvmError, in_task
from spark_rec.spark.io.file_plans import filter_text
from spark_rec.spark.io.scan import Batches, Scan, positions
from spark_rec.spark.types import arrow_schema

WHERE = "_spark_rec_where"
"""The column that says whether a row meets the condition."""
_RAW = "_spark_rec_raw_{}"


def scan_where(
    table: InputTable, names: Sequence[str], ids: Collection[str], settings: InputSettings
) -> Scan:
    """Scan the columns `names`, and add `WHERE` from `input.where`.

    The condition sees a text file as it would see Parquet: blanks are null, dates are timestamps, and a
    column that it compares with a number holds numbers. The columns `ids` stay as they are spelled.
    """
    condition = str(settings.where)
    plan = _analyzed(table.spark.createDataFrame([], _struct(table.types)), condition, table)
    if not (used := [name for name in table.types if re.search(_reference(name), plan)]):
        raise ConfigError(f"input.where names no column of {table.key}. Write a name such as 3 in backticks.")
    scan = table.scan(list(dict.fromkeys([*names, *used])))
    types = {name: table.types[name] for name in used}
    if table.origin.is_text:
        types |= {name: _compared_as(table, name, plan) for name in used if name not in ids}
    raw = {_RAW.format(at): name for at, name in enumerate(scan.types)}
    if scan.batches is None:
        frame = scan.frame.toDF(*raw).select(
            "*", *(F.col(own).alias(name) for own, name in raw.items() if name in used)
        )
    else:
        # The order of day and month must be known before the scan, so the head of the table decides it.
        dates = [name for name in used if types[name] == T.TimestampNTZType() != table.types[name]]
        reading = TimeParser(settings.date_format).reading_of(
            [text for name in dates for text in table.head[name]]
        )
        if reading is None:
            raise ConfigError(
                "input.where uses dates that may start with the day or the month. Set input.date_format."
            )
        schema = _struct({own: scan.types[name] for own, name in raw.items()} | types)
        seen = arrow_schema(types)
        frame = map_in_arrow(
            scan.frame,
            partial(_as_rows, scan.batches, scan.schema, seen, settings, reading, table.origin),
            schema,
        )
    _analyzed(frame, condition, table)
    kept = [F.col(own).alias(name) for own, name in raw.items()]
    frame = frame.select(*kept, F.coalesce(F.expr(condition), F.lit(False)).alias(WHERE))
    return Scan(frame, {**scan.types, WHERE: T.BooleanType()}, None, scan.settings)


@contextmanager
def explaining_condition(settings: InputSettings) -> Iterator[None]:
    """Reword the errors that the condition meets in the rows. Spark's own text would show a row's value."""
    try:
        yield
    except (JvmError, PySparkException) as error:
        found = re.search(r"\[([A-Z_.]+)\][^\n]*SQLSTATE: 22", str(error))
        if not (settings.where and found):
            raise
        raise DataError(
            f"input.where fails on a row with {found[1]}. Write text in quotes and dates as 2026-03-01, or "
            "use try_cast or try_divide, which give null for such a row."
        ) from None


def _reference(name: str) -> str:
    """Return a pattern for a column in the text of a plan."""
    return rf"(?<!\w)(?i:{re.escape(name)})#\d+"


def _compared_as(table: InputTable, name: str, plan: str) -> T.DataType:
    column = _reference(name)
    if not isinstance(table.types[name], T.StringType):
        return table.types[name]
    as_date = rf"{column} (?:[<>=]|IN )|[<>=] {column}|between\({column}|cast\({column} as (?:date|timestamp)"
    if holds_dates(table, name) and re.search(as_date, plan):
        return T.TimestampNTZType()
    # A double would round a long id.
    is_long = any(len(value) > 15 and value.isdigit() for value in table.head.get(name, ()))
    as_number = re.search(
        rf"(?<!try_)cast\({column} as (?:\w*int|float|double|decimal)|between\({column}, -?\d", plan
    )
    return T.DoubleType() if as_number and not is_long else T.StringType()


def _struct(types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(*field) for field in types.items()])


def _analyzed(frame: DataFrame, condition: str, table: InputTable) -> str:
    """Return the condition as Spark has resolved it, with its casts spelled out."""
    try:
        return filter_text(frame.where(F.expr(condition)))
    except AnalysisException as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(f"input.where is no condition on the columns of {table.key}: {cause}") from None


def _as_rows(
    read: Batches,
    raw: pa.Schema,
    seen: pa.Schema,
    settings: InputSettings,
    reading: Reading,
    origin: TableSource,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    def typed(rows: pa.Table, name: str, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
        cells = rows[name]
        if cells.type == kind:
            return origin.without_blanks(cells)
        if pa.types.is_floating(kind):
            numbers = values.numbers(cells, settings.decimal)[0]
            if found := positions(rows, np.isinf(numbers) & ~origin.broken(rows, ()), 1):
                raise DataError(
                    f"input.where compares the column {name!r} with a number, but it holds text at "
                    f"{origin.place(found[0])}. Put the number in quotes, or use try_cast."
                )
        else:
            numbers = 1e6 * TimeParser(settings.date_format).parse(cells)[0][reading]
        known = pa.array(numbers, mask=~np.isfinite(numbers))
        return (
            known if pa.types.is_floating(kind) else pc.round(known).cast(pa.int64(), safe=False).cast(kind)
        )

    with in_task():
        for rows in read(batches):
            columns = [
                *rows.select(raw.names).columns,
                *(typed(rows, field.name, field.type) for field in seen),
            ]
            yield from pa.table(columns, [*map(_RAW.format, range(len(raw))), *seen.names]).to_batches(
                1 << 17
            )
