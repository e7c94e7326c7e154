"""Conversion between sparse rows and the list columns in which a model's tables store them."""

from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import merge
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import Csr


def as_lists(indptr: np.ndarray, entries: Any) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(indptr, pa.int32()), entries)


def to_columns(blocks: Blocked[Block], ids: str, values: str | None) -> dict[str, Blocked[pa.Array]]:
    """Return a list column named `ids` with each row's column ids, and if asked, one with its values."""
    columns = {
        ids: map_blocks(
            lambda block: as_lists(block.matrix.indptr, block.column_ids.take(block.matrix.indices)), blocks
        )
    }
    if values:
        columns[values] = map_blocks(lambda block: as_lists(block.matrix.indptr, block.matrix.data), blocks)
    return columns


def from_columns(tables: Blocked[Table], ids: str, values: str) -> Blocked[Block]:
    """Return list columns as sparse rows, in list order. Without the column `values`, every value is 1."""
    return map_blocks(_block, tables, ids, values)


def _block(table: Table, ids: str, values: str) -> Block:
    offsets = table[ids].offsets.to_numpy().astype(np.int64) if len(table) else np.zeros(1, np.int64)
    column_ids, [indices] = merge([table[ids].flatten()])
    data = None
    if values in table.columns:
        data = table[values].flatten().to_numpy(zero_copy_only=False, writable=True)
    return Block(table.ids, column_ids, Csr(offsets - offsets[0], indices, data, len(column_ids)))
