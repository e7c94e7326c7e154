"""Tables keyed by id, which hold what a model knows about its users or its items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.ids import by_partition, find

Columns = Mapping[str, Any]
"""Arrays with a row for each id: NumPy for numbers and vectors, Arrow for anything else."""


@dataclass(frozen=True)
class Table:
    """Named columns with a row for each id. When a table is the part of a block, its ids are sorted."""

    ids: pa.Array
    columns: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def with_columns(self, columns: Columns) -> "Table":
        return Table(self.ids, {**self.columns, **columns})

    def take(self, rows: np.ndarray) -> "Table":
        taken = {
            name: column[rows] if isinstance(column, np.ndarray) else column.take(rows)
            for name, column in self.columns.items()
        }
        return Table(self.ids.take(rows), taken)

    def where(self, keep: np.ndarray) -> "Table":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def select(self, *names: str) -> "Table":
        """Return a table with only the named columns. A name that this table lacks is skipped."""
        return Table(self.ids, {name: self.columns[name] for name in names if name in self.columns})

    def lookup(self, ids: pa.Array) -> "Table":
        """Return a row for each of `ids`. An id that this table lacks gets zeros or nulls."""
        if ids.equals(self.ids):
            return self
        rows = find(ids, self.ids)
        return Table(ids, {name: _take_or_blank(column, rows) for name, column in self.columns.items()})

    def sorted(self) -> "Table":
        return self.take(pc.sort_indices(self.ids).to_numpy())

    def split(self, blocks: int) -> dict[int, "Table"]:
        return {block: self.take(rows) for block, rows in by_partition(self.ids, blocks).items()}

    @staticmethod
    def concat(parts: Sequence["Table"]) -> "Table":
        columns = {
            name: (np.concatenate if isinstance(column, np.ndarray) else pa.concat_arrays)(
                [part[name] for part in parts]
            )
            for name, column in parts[0].columns.items()
        }
        return Table(pa.concat_arrays([part.ids for part in parts]), columns)

    def to_arrow(self, id_name: str) -> pa.Table:
        return pa.table(
            {id_name: self.ids} | {name: _to_arrow(column) for name, column in self.columns.items()}
        )

    @staticmethod
    def from_arrow(table: pa.Table, widths: Mapping[str, int]) -> "Table":
        """Convert a table whose first column holds the ids. `widths` gives each vector column's length."""
        ids, *arrays = (column.combine_chunks() for column in table.columns)
        named = zip(table.column_names[1:], arrays, strict=True)
        return Table(ids, {name: _from_arrow(array, widths.get(name)) for name, array in named})

    @property
    def widths(self) -> dict[str, int]:
        return {
            name: column.shape[1] for name, column in self.columns.items() if getattr(column, "ndim", 1) == 2
        }


def _take_or_blank(column: Any, rows: np.ndarray) -> Any:
    if not isinstance(column, np.ndarray):
        return column.take(pa.array(rows, mask=rows < 0))
    taken = np.zeros((len(rows), *column.shape[1:]), column.dtype)
    taken[rows >= 0] = column[rows[rows >= 0]]
    return taken


def _to_arrow(column: Any) -> pa.Array:
    if not isinstance(column, np.ndarray):
        return column
    if column.ndim == 1:
        return pa.array(column)
    return pa.ListArray.from_arrays(
        np.arange(len(column) + 1, dtype=np.int32) * column.shape[1], column.ravel()
    )


def _from_arrow(array: pa.Array, width: int | None) -> Any:
    if width is not None:
        return _from_arrow(array.flatten(), None).reshape(len(array), width)
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return array.to_numpy(zero_copy_only=False, writable=True)
    return array


def build_table(
    engine: Engine, source: Source[pa.Table], convert: Callable[[pa.Table], Table]
) -> Blocked[Table]:
    """Convert each chunk of `source`, and shuffle its rows to the blocks of their ids."""
    blocks = engine.blocks
    pieces = engine.scatter(source, lambda chunk: convert(chunk).split(blocks))
    return map_blocks(lambda arrived: Table.concat(arrived).sorted(), pieces)


def attach(tables: Blocked[Table], columns: Mapping[str, Blocked[Any]]) -> Blocked[Table]:
    """Return the tables with more columns, whose rows must be in the order of the tables' ids."""
    return map_blocks(_attached, tables, list(columns), *columns.values())


def _attached(table: Table, names: list[str], *parts: Any) -> Table:
    columns = dict(zip(names, parts, strict=True))
    for name, column in columns.items():
        if len(column) != len(table):
            raise ValueError(f"The column {name} has {len(column)} rows in a block of {len(table)} ids.")
    return table.with_columns(columns)


def ids_of(parts: Blocked[Any]) -> Blocked[pa.Array]:
    """Return the row ids of tables or blocks."""
    return map_blocks(attrgetter("ids"), parts)


def column_ids_of(blocks: Blocked[Any]) -> Blocked[pa.Array]:
    return map_blocks(attrgetter("column_ids"), blocks)


def column_of(tables: Blocked[Table], name: str) -> Blocked[Any]:
    return map_blocks(itemgetter(name), tables)
