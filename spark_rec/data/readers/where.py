"""Conditions in Spark SQL on a table's own columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.parsing import values
from spark_rec.data.parsing.features import holds_dates
from spark_rec.data.parsing.times import Reading, TimeParser
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.errors import ConfigError
from spark_rec.spark.execution.workers import map_in_arrow
from spark_rec.spark.io.failures import in_task
from spark_rec.spark.io.scan import Batches, Scan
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
    used = [name for name in table.types if name.lower().replace("`", "``") in condition.lower()]
    scan = table.scan(list(dict.fromkeys([*names, *used])))
    blank = table.spark.createDataFrame([], _struct(table.types))
    plan = _analyzed(blank, condition, table)
    types = {name: table.types[name] for name in used}
    for name in used if table.origin.is_text else ():
        if name not in ids and isinstance(types[name], T.StringType):
            if holds_dates(table, name):
                types[name] = T.TimestampNTZType()
            elif re.search(rf"cast\({re.escape(name)}#\d+ as (\w*int|float|double|decimal)", plan):
                types[name] = T.DoubleType()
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


def _struct(types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(*each) for each in types.items()])


def _analyzed(frame: DataFrame, condition: str, table: InputTable) -> str:
    """Return the plan of the condition, in which Spark has spelled out its casts."""
    try:
        filtered = frame.where(F.expr(condition))
        return str(table.spark.sql("EXPLAIN EXTENDED SELECT 1 FROM {rows}", rows=filtered).collect()[0][0])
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
    def typed(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
        if cells.type == kind:
            return origin.without_blanks(cells)
        if pa.types.is_floating(kind):
            numbers = values.numbers(cells, settings.decimal)[0]
        else:
            numbers = 1e6 * TimeParser(settings.date_format).parse(cells)[0][reading]
        known = pa.array(numbers, mask=~np.isfinite(numbers))
        return (
            known if pa.types.is_floating(kind) else pc.round(known).cast(pa.int64(), safe=False).cast(kind)
        )

    with in_task():
        for rows in read(batches):
            columns = [*rows.select(raw.names).columns, *(typed(rows[each.name], each.type) for each in seen)]
            yield from pa.table(columns, [*map(_RAW.format, range(len(raw))), *seen.names]).to_batches(
                1 << 17
            )
