"""Parquet on a mounted file system, written by the tasks with Arrow.

Spark would turn each value into a row and back, at several times the cost. It keeps every other storage, and
the types whose meaning depends on its settings, such as times and decimals.
"""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types as T

_PLAIN = (T.IntegralType, T.FloatType, T.DoubleType, T.BooleanType, T.BinaryType)


def is_plain(kind: T.DataType) -> bool:
    """Return whether Arrow and Spark store this type alike."""
    if isinstance(kind, T.StructType):
        return all(
            not isinstance(field.dataType, T.StructType) and is_plain(field.dataType) for field in kind
        )
    if isinstance(kind, T.ArrayType):
        return not isinstance(kind.elementType, T.StructType) and is_plain(kind.elementType)
    return isinstance(kind, _PLAIN) or kind == T.StringType()


def write_part(file: Path, schema: pa.Schema, tables: Iterable[pa.Table], attempt: int) -> None:
    """Each table is a row group. The file appears whole, and a repeated task replaces it with its equal."""
    if not file.parent.is_dir():
        return  # The count of rows tells the driver that this executor has other storage.
    draft = file.with_name(f".{file.name}.{attempt}.draft")
    # Nearly every float is distinct, so a dictionary of them is wasted work.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    try:
        with (
            pa.OSFile(str(draft), "w") as stream,
            pq.ParquetWriter(stream, schema, use_dictionary=coded, write_page_checksum=True) as writer,
        ):
            for table in tables:
                writer.write_table(table.rename_columns(schema.names).cast(schema))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def finish_folder(folder: Path) -> None:
    """Remove what killed tasks have left, and mark the folder as Spark does."""
    for draft in folder.glob(".*.draft"):
        draft.unlink(missing_ok=True)
    (folder / "_SUCCESS").touch()
