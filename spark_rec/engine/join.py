"""The block join, a broadcast join of every block with the columns of some sparse matrices.

The columns are broadcast one tile at a time, and a tile is as many columns as a task has room for. A kernel
reduces each block's rows against the tile, for example to their top N, so the pairs are never materialized.
The result is then merged with that of the earlier tiles.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, T, all_gather, map_blocks
from spark_rec.engine.ids import find, keys_of
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import Csr

# At its peak a task holds a tile four times: serialized, in pieces, stacked, and as a kernel's copy.
_BYTES_PER_INDEX, _BYTES_PER_VALUE, _BYTES_PER_CANDIDATE, _BYTES_PER_FACTOR = 24, 32, 160, 20


@dataclass(frozen=True)
class Tile:
    candidates: Table
    """The sorted ids of this tile's columns, with the data that the caller has attached to them."""
    pieces: list[tuple[Block, ...]]
    """For each matrix, the rows that every block has sent, cut down to this tile's columns."""

    def matrix(self, number: int, ids: pa.Array) -> tuple[Csr, np.ndarray]:
        """Return one of the matrices, and the row of each of `ids` in it. Unknown ids share an empty row."""
        pieces, width = self.pieces[number], len(self.candidates)
        blank = Csr(np.zeros(2, np.int64), np.empty(0, np.int32), None, width)
        matrix = Csr.stacked([*(piece.reindex_columns(self.candidates.ids) for piece in pieces), blank])
        rows = find(ids, pa.concat_arrays([piece.ids for piece in pieces]))
        return matrix, np.where(rows < 0, np.int32(len(matrix) - 1), rows)


def block_join(
    candidates: Blocked[Table],
    matrices: Sequence[Blocked[Block]],
    visit: Callable[..., T],
    merge: Callable[[T, T], T],
    *args: Any,
) -> Blocked[T]:
    """Call `visit(tile, *args)` in every block for each tile of `candidates`, and `merge` the results."""
    engine = candidates.engine
    needed, count = map_blocks(_bytes_and_count, candidates, *matrices).total()
    tiles = max(1, min(math.ceil(needed / engine.task_memory), int(count)))
    merged = None
    for number in range(tiles):
        tile = map_blocks(_assemble, all_gather(map_blocks(_tile_part, number, tiles, candidates, *matrices)))
        result = map_blocks(visit, tile, *args)
        merged = result if merged is None else map_blocks(merge, merged, result)
        del tile, result
        if number + 1 < tiles:
            engine.checkpoint()
    assert merged is not None
    return merged


def _bytes_and_count(candidates: Table, *blocks: Block) -> np.ndarray:
    entries = sum(
        len(block.matrix.indices) * (_BYTES_PER_INDEX + _BYTES_PER_VALUE * (block.matrix.values is not None))
        for block in blocks
    )
    per_candidate = _BYTES_PER_CANDIDATE + _BYTES_PER_FACTOR * sum(candidates.widths.values())
    return np.array([entries + per_candidate * len(candidates), len(candidates)])


def _tile_part(number: int, tiles: int, candidates: Table, *blocks: Block) -> tuple[Table, tuple[Block, ...]]:
    def inside(ids: pa.Array) -> np.ndarray:
        # The high bits, because the low ones choose the block.
        return (keys_of(ids) >> np.uint64(32)) % np.uint64(tiles) == number

    def narrow(block: Block) -> Block:
        columns = block.column_ids.filter(inside(block.column_ids))
        return Block(block.ids, columns, block.reindex_columns(columns))

    return candidates.where(inside(candidates.ids)), tuple(map(narrow, blocks))


def _assemble(parts: list[tuple[Table, tuple[Block, ...]]]) -> Tile:
    tables, blocks = zip(*parts, strict=True)
    return Tile(Table.concat(tables).sorted(), list(zip(*blocks, strict=True)))
