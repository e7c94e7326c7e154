"""A table as it was opened, before its columns have roles, and the scan that gives its raw columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql.types import DataType

from spark_rec.spark.io.scan import Scan

BROKEN = "_spark_rec_broken"
"""A column that a reader of text adds. It marks the lines that do not fit the table's columns."""


@dataclass(frozen=True)
class TableSource:
    """What messages and tasks need to know of a table."""

    key: str
    """The setting or the argument that names the table."""
    files: Sequence[str] = ()
    separator: str | None = None
    """Set for delimited text, in which a null cell is one that the line lacks."""
    is_text: bool = False

    def place(self, position: tuple[int, int, int]) -> str:
        """Say where a row is. Messages never show its text, which may hold anything."""
        file, start, line = position
        after = f" after byte {start:,}" if start else ""
        return f"{self.files[file]}, {'line' if self.is_text else 'row'} {line}{after}"

    def without_blanks(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Delimited text has no null but the empty field."""
        is_text = self.separator and pa.types.is_string(cells.type)
        return pc.if_else(pc.equal(cells, ""), None, cells) if is_text else cells

    def broken(self, rows: pa.Table, required: Iterable[str]) -> np.ndarray:
        """Mark the lines that cannot be trusted. Some writers leave out the empty fields at a line's end."""
        if not self.is_text:
            return np.zeros(len(rows), bool)
        missing = [rows[name].is_null().to_numpy() for name in required if self.separator]
        return np.logical_or.reduce([rows[BROKEN].to_numpy(), *missing])


@dataclass(frozen=True)
class InputTable:
    spark: SparkSession
    types: dict[str, DataType]
    scan: Callable[[Sequence[str]], Scan]
    """Takes the distinct names of the columns to read."""
    origin: TableSource
    header: bool = True
    head: Mapping[str, list[str]] = field(default_factory=dict)
    """The first non-empty values of the columns of text, where they can be had without a scan."""
    partitions: Collection[str] = ()
    """The columns that come from the names of folders. They never get a role by their position."""

    @property
    def own_columns(self) -> list[str]:
        return [name for name in self.types if name not in self.partitions]

    @property
    def key(self) -> str:
        return self.origin.key
