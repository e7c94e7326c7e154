"""The similarity join, which finds each sparse row's nearest neighbors through the block join."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.join import Tile, block_join
from spark_rec.engine.tables import Table
from spark_rec.kernels.neighbors.pair_sums import Operands
from spark_rec.kernels.neighbors.reducers import nearest
from spark_rec.kernels.neighbors.similarity import PRODUCT, Formula
from spark_rec.kernels.scatter_add import by_frequency
from spark_rec.kernels.sparse import recode
from spark_rec.ranking.ranked import RankedLists

PLAIN_PRODUCT = Formula(PRODUCT, 1, 0.0, 0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Profiles:
    """A block's rows, prepared for comparison. A value is centered by its row's and column's `center`."""

    block: Block
    rows: Table
    """For each row, its `size` as `Operands` defines it, and its `center` if values are centered."""
    columns: Table
    """For each column, its `weight` and its `center`, if the similarity uses them."""

    def only(self, ids: pa.Array) -> "Profiles":
        return Profiles(self.block.rows(ids), self.rows.lookup(ids), self.columns)

    def centered(self) -> np.ndarray:
        """Return the centered values as float64, or an empty array if they are all 1."""
        matrix = self.block.matrix
        if "center" not in self.rows.columns:
            return np.empty(0) if matrix.values is None else matrix.values.astype(np.float64)
        values = matrix.data - np.repeat(self.rows["center"], matrix.sizes)
        if "center" in self.columns.columns:
            values -= recode(matrix.indices, self.columns["center"])
        return values

    def squares(self) -> np.ndarray:
        """Return each row's weighted sum of squares."""
        matrix, values = self.block.matrix, self.centered()
        if "weight" not in self.columns.columns:
            return matrix.row_sums(values**2) if len(values) else matrix.sizes.astype(np.float64)
        weights = recode(matrix.indices, self.columns["weight"])
        return matrix.row_sums(weights * values**2 if len(values) else weights)

    def sized(self, sizes: np.ndarray) -> "Profiles":
        return replace(self, rows=self.rows.with_columns({"size": sizes}))

    def unit(self) -> "Profiles":
        """Return the profiles with their inverse norms as sizes, which turns a dot product into a cosine."""
        lengths = np.sqrt(self.squares())
        return self.sized(np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0))

    def operands(self, tile: Tile) -> Operands:
        """Return the arrays with which a kernel compares these rows to the tile's first matrix."""
        matrix, candidates = self.block.matrix, tile.candidates
        index, index_rows = tile.matrix(0, self.block.column_ids)

        def by_index_row(name: str, default: float) -> np.ndarray:
            column = np.full(len(index), default)
            column[index_rows] = self.columns.columns.get(name, default)
            return column

        values = np.empty(0) if index.values is None else index.values.astype(np.float64)
        if "center" in candidates.columns:
            values = index.data - recode(index.indices, candidates["center"])
            if "center" in self.columns.columns:
                values -= np.repeat(by_index_row("center", 0.0), index.sizes)
        labels, slots = by_frequency(index)
        return Operands(
            matrix.indptr,
            recode(matrix.indices, index_rows),
            self.centered(),
            self.rows["size"],
            find(self.block.ids, candidates.ids.take(labels)),
            by_index_row("weight", 1.0),
            index.indptr,
            recode(index.indices, slots),
            values,
            candidates["size"][labels],
            labels,
        )


@dataclass(frozen=True)
class RowComparison:
    """The inputs of a similarity join between the query rows `asking` and the `candidates`."""

    asking: Blocked[Profiles]
    candidates: Blocked[Table]
    """The same columns as in `Profiles.rows`, for the candidates."""
    index: Blocked[Block]
    """The inverted index of the candidates, with a row for each column of the profiles."""
    formula: Formula

    def nearest(self, size: int) -> Blocked[RankedLists]:
        """Return each query row's most similar candidates, with float64 similarities."""
        merge = partial(RankedLists.best_with, size=size)
        return block_join(self.candidates, [self.index], _nearest, merge, self.asking, self.formula, size)


def _nearest(tile: Tile, asking: Profiles, formula: Formula, size: int) -> RankedLists:
    best = nearest(asking.operands(tile), formula, min(size, len(tile.candidates)))
    return RankedLists(asking.block.ids, tile.candidates.ids, *best).trimmed()


def by_cosine(rows: Blocked[Block], index: Blocked[Block], eligible: Blocked[pa.Array]) -> RowComparison:
    """Return the comparison of `rows` with the `eligible` ones by cosine. `index` is `rows` transposed."""
    profiles = map_blocks(
        lambda block: Profiles(block, Table(block.ids), Table(block.column_ids)).unit(), rows
    )
    candidates = map_blocks(
        lambda part, ids: part.rows.where(find(part.rows.ids, ids) >= 0), profiles, eligible
    )
    return RowComparison(profiles, candidates, index, PLAIN_PRODUCT)
