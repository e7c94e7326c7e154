"""Parquet and ORC files, and DataFrames, as raw columns.

Tasks read Parquet on a mounted file system themselves, with Arrow. Spark would turn each value into a row and
back, at several times the cost. Spark reads every other storage, ORC, and encrypted files.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.names import is_placeholder
from spark_rec.data.readers.files import (
    File,
    all_columns,
    disagreement,
    file_numbers,
    for_each_file,
    require_columns,
    spelled_as,
)
from spark_rec.data.table import InputTable, TableSource
from spark_rec.spark.io.failures import reading, unreadable
from spark_rec.spark.io.file_plans import only_reads_files, parquet_columns
from spark_rec.spark.io.files import encrypts_parquet
from spark_rec.spark.io.scan import FILE, POSITION, Scan, direct_scan, with_position
from spark_rec.spark.types import arrow_schema, arrow_type, column, spark_type, types_of

# A footer does not tell how long the rows are once they are decoded.
_NARROW_ROWS, _WIDE_ROWS = 1 << 15, 1 << 11
_HEAD_ROWS = 500
_WIDENED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.string_view(): pa.string(),
    pa.binary_view(): pa.binary(),
}


class _Footer(NamedTuple):
    types: dict[str, T.DataType]
    groups: Sequence[tuple[int, int]] = ()
    """The rows and the bytes of each row group."""


class _RowGroup(NamedTuple):
    file: int
    number: int
    first_row: int


class _LazyTextValues(Mapping[str, list[str]]):
    """The first values of a table's columns of text, which are read only if something asks for them."""

    def __init__(self, types: Mapping[str, T.DataType], read: Callable[[list[str]], pa.Table]) -> None:
        self._names = [name for name, kind in types.items() if isinstance(kind, T.StringType)]
        self._read = read

    @cached_property
    def _values(self) -> dict[str, list[str]]:
        rows = self._read(self._names).to_pydict() if self._names else {}
        return {name: found for name, cells in rows.items() if (found := [cell for cell in cells if cell])}

    def __getitem__(self, name: str) -> list[str]:
        return (self._values if name in self._names else {})[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _first_rows(frame: DataFrame, names: list[str]) -> pa.Table:
    with reading():
        rows = frame.select(*map(column, names)).take(_HEAD_ROWS)
    return pa.table({name: [row[at] for row in rows] for at, name in enumerate(names)})


def frame_table(frame: DataFrame, key: str = "the DataFrame") -> InputTable:
    """Open a DataFrame. It is evaluated once, so it has a head only if it does no more than read files."""
    types = types_of(frame.schema)
    return InputTable(
        frame.sparkSession,
        types,
        lambda names: frame_scan(frame.select(*map(column, names))),
        TableSource(key),
        not all(map(is_placeholder, frame.columns)),
        _LazyTextValues(types, partial(_first_rows, frame)) if only_reads_files(frame) else {},
    )


def frame_scan(frame: DataFrame) -> Scan:
    """Scan every column of a DataFrame, straight from its files if it only selects columns of Parquet."""
    spark, types = frame.sparkSession, types_of(frame.schema)
    paths, sources = ([], []) if encrypts_parquet(spark) else parquet_columns(frame)
    # Spark says best what is wrong with a DataFrame's files.
    with suppress(OSError, KeyError, pa.ArrowException):
        footers = [_parquet_footer(path) for path in paths]
        if paths and all(own.types[name].simpleString() == kind for own in footers for name, kind in sources):
            return _parquet_scan(spark, paths, footers, [name for name, _ in sources], types, False)
    return Scan(frame, types)


def columnar_table(spark: SparkSession, files: Sequence[File], source: str, key: str) -> InputTable:
    """Open files of the `source` parquet or orc. Each is read by its own schema."""

    def footer(file: File) -> _Footer:
        with file.location.open(file.size) as stream:
            return _parquet_footer(stream) if source == "parquet" else _orc_footer(stream)

    footers = for_each_file(footer, files)
    schemas = [own.types for own in footers]
    types = {name: _common_type(name, schemas) for name in all_columns(schemas)}
    direct = source == "parquet" and files[0].location.is_local and not encrypts_parquet(spark)

    def scan(wanted: Sequence[str]) -> Scan:
        names = [name for name in wanted if name != FILE]
        require_columns(names, files, schemas, key)
        for name in names:
            _require_type(name, types[name], files, schemas, key)
        if not direct:
            return _spark_scan(spark, files, schemas, source, names, FILE in wanted)
        paths = [file.location.local_path for file in files]
        return _parquet_scan(spark, paths, footers, names, {name: types[name] for name in names}, True)

    first = next((at for at, own in enumerate(footers) if any(rows for rows, _ in own.groups)), 0)

    def first_rows(names: list[str]) -> pa.Table:
        location = files[first].location
        if not direct:
            return _first_rows(spark.read.format(source).load(location.for_reader), names)
        # The scan says what is wrong with a damaged file.
        with suppress(OSError, pa.ArrowException, StopIteration):
            return pa.table(next(pq.ParquetFile(location.local_path).iter_batches(_HEAD_ROWS, columns=names)))
        return pa.table({})

    return InputTable(
        spark,
        types,
        scan,
        TableSource(key, [file.name for file in files]),
        not all(map(is_placeholder, types)),
        _LazyTextValues(
            {name: kind for name, kind in schemas[first].items() if types.get(name) == kind}, first_rows
        ),
    )


def _parquet_footer(file: Any) -> _Footer:
    footer = pq.read_metadata(file)
    types = _spark_types(footer.schema.to_arrow_schema())
    for leaf in map(footer.schema.column, range(footer.num_columns)):
        if leaf.physical_type == "INT96" and leaf.path in types:
            # Spark's own kind of timestamp is an instant, though it names no zone.
            types[leaf.path] = T.TimestampType()
    groups = map(footer.row_group, range(footer.num_row_groups))
    return _Footer(types, [(group.num_rows, max(group.total_byte_size, 1)) for group in groups])


def _orc_footer(file: Any) -> _Footer:
    from pyarrow import orc

    return _Footer(_spark_types(orc.ORCFile(file).schema))


def _spark_types(schema: pa.Schema) -> dict[str, T.DataType]:
    """Leave out the columns of types that Spark lacks."""
    types = {}
    for field in schema:
        kind = getattr(field.type, "storage_type", field.type)
        with suppress(PySparkTypeError):
            types[field.name] = spark_type(_WIDENED.get(kind, kind))
    return types


def _widest(one: T.DataType, other: T.DataType) -> T.DataType | None:
    if one == other:
        return one
    if {one, other} == {T.TimestampType(), T.TimestampNTZType()}:
        return T.TimestampType()
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": arrow_type(kind)}) for kind in (one, other)]
        return spark_type(pa.unify_schemas(schemas, promote_options="permissive")[0].type)
    return None


def _own_type(name: str, schema: dict[str, T.DataType]) -> T.DataType:
    return schema.get(spelled_as(name, schema) or name, T.NullType())


def _common_type(name: str, schemas: Sequence[dict[str, T.DataType]]) -> T.DataType:
    kinds = dict.fromkeys(_own_type(name, schema) for schema in schemas)
    return reduce(lambda one, other: _widest(one, other) or one, kinds)


def _require_type(
    name: str, kind: T.DataType, files: Sequence[File], schemas: Sequence[dict[str, T.DataType]], key: str
) -> None:
    holders = {_own_type(name, schema): file for file, schema in zip(files, schemas, strict=True)}
    for own, file in holders.items():
        if _widest(kind, own) is None:
            kinds = f"{own.simpleString()} in {file.name}, and {kind.simpleString()} in others"
            raise disagreement(key, f"the column {name!r} holds {kinds}")


def _parquet_scan(
    spark: SparkSession,
    paths: Sequence[Path],
    footers: Sequence[_Footer],
    sources: Sequence[str],
    types: dict[str, T.DataType],
    tagged: bool,
) -> Scan:
    """`sources` are the names in the files of the columns in `types`."""
    sizes, files = dict[_RowGroup, int](), []
    for file, (path, footer) in enumerate(zip(paths, footers, strict=True)):
        files.append((path, path.stat().st_size, [spelled_as(name, footer.types) for name in sources]))
        firsts = np.cumsum([1] + [rows for rows, _ in footer.groups]).tolist()
        sizes |= {_RowGroup(file, n, firsts[n]): size for n, (rows, size) in enumerate(footer.groups) if rows}
    schema = arrow_schema(types)
    narrow = len(types) <= 8 and all(isinstance(kind, T.AtomicType) for kind in types.values())
    read = partial(_read_groups, files, schema, _NARROW_ROWS if narrow else _WIDE_ROWS, tagged)
    return direct_scan(spark, types | POSITION if tagged else types, sizes, read)


def _read_groups(
    files: Sequence[tuple[Path, int, list[Any]]],
    schema: pa.Schema,
    rows: int,
    tagged: bool,
    groups: list[_RowGroup],
) -> Iterator[pa.Table]:
    for file, run in groupby(groups, attrgetter("file")):
        (path, size, names), own = files[file], list(run)
        row = own[0].first_row
        try:
            with pa.OSFile(str(path)) as stream:
                if stream.size() != size:
                    raise OSError("it has changed since the job started")
                reader = pq.ParquetFile(
                    stream,
                    buffer_size=1 << 20,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",
                )
                numbers, distinct = [group.number for group in own], list(dict.fromkeys(names))
                for batch in reader.iter_batches(rows, numbers, distinct, use_threads=False):
                    cells = [
                        batch[name].cast(field.type, safe=False)
                        for name, field in zip(names, schema, strict=True)
                    ]
                    table = pa.Table.from_arrays(cells, schema=schema) if cells else pa.table(batch)
                    yield with_position(table, file, 0, np.arange(row, row + len(batch))) if tagged else table
                    row += len(batch)
        except (OSError, pa.ArrowException) as error:
            raise unreadable(str(path), error) from None


def _spark_scan(
    spark: SparkSession,
    files: Sequence[File],
    schemas: Sequence[dict[str, T.DataType]],
    source: str,
    names: Sequence[str],
    tagged: bool,
) -> Scan:
    """Spark takes one schema for all the files that it is given, so each kind of file gets its own read."""
    alike = defaultdict(list)
    for file, schema in zip(files, schemas, strict=True):
        alike[tuple((spelled_as(name, schema), _own_type(name, schema)) for name in names)].append(file)
    frames = []
    for kind, group in alike.items():
        rows = spark.read.format(source).load(
            [file.location.for_reader for file in group], recursiveFileLookup=True
        )
        columns = [column(own or name).alias(name) for name, (own, _) in zip(names, kind, strict=True)]
        frames.append(rows.select(*columns, *[F.col("_metadata.file_path").alias(FILE)] * tagged))
    frame = reduce(DataFrame.union, frames)
    types = types_of(frame.schema)
    if not tagged:
        return Scan(frame, types)
    return Scan(frame, types | {FILE: T.LongType()}, partial(_number_files, file_numbers(files)))


def _number_files(number_of: Callable[[str], int], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    for batch in batches:
        paths = batch[FILE].dictionary_encode()
        numbers = pa.array(map(number_of, paths.dictionary.to_pylist()), pa.int64())
        yield pa.table(batch).drop_columns(FILE).append_column(FILE, numbers.take(paths.indices))
