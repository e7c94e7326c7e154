"""Rows compared with candidates through the block join."""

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
from spark_rec.ranking.ranked import Ranked

PLAIN_PRODUCT = Formula(PRODUCT, 1, 0.0, 0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Profiles:
    """A block's rows, ready to compare. A value counts less its row's and its column's `center`."""

    block: Block
    rows: Table
    """`size` (see `Operands`), and `center` if values are centered."""
    columns: Table
    """`weight` and `center`, where there are any."""

    def only(self, ids: pa.Array) -> "Profiles":
        return Profiles(self.block.rows(ids), self.rows.lookup(ids), self.columns)

    def centered(self) -> np.ndarray:
        """The values as float64, or an empty array if they are all 1."""
        matrix = self.block.matrix
        if "center" not in self.rows.columns:
            return np.empty(0) if matrix.values is None else matrix.values.astype(np.float64)
        values = matrix.data - np.repeat(self.rows["center"], matrix.sizes)
        if "center" in self.columns.columns:
            values -= recode(matrix.indices, self.columns["center"])
        return values

    def squares(self) -> np.ndarray:
        """Each row's weighted sum of squares."""
        matrix, values = self.block.matrix, self.centered()
        if "weight" not in self.columns.columns:
            return matrix.row_sums(values**2) if len(values) else matrix.sizes.astype(np.float64)
        weights = recode(matrix.indices, self.columns["weight"])
        return matrix.row_sums(weights * values**2 if len(values) else weights)

    def sized(self, sizes: np.ndarray) -> "Profiles":
        return replace(self, rows=self.rows.with_columns({"size": sizes}))

    def unit(self) -> "Profiles":
        """With the sizes that make a product a cosine."""
        lengths = np.sqrt(self.squares())
        return self.sized(np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0))

    def operands(self, tile: Tile) -> Operands:
        """For the kernels, against the tile's first matrix."""
        matrix, candidates = self.block.matrix, tile.candidates
        index, places = tile.matrix(0, self.block.column_ids)

        def by_place(name: str, default: float) -> np.ndarray:
            spread = np.full(len(index), default)
            spread[places] = self.columns.columns.get(name, default)
            return spread

        values = np.empty(0) if index.values is None else index.values.astype(np.float64)
        if "center" in candidates.columns:
            values = index.data - recode(index.indices, candidates["center"])
            if "center" in self.columns.columns:
                values -= np.repeat(by_place("center", 0.0), index.sizes)
        labels, slots = by_frequency(index)
        return Operands(
            matrix.indptr,
            recode(matrix.indices, places),
            self.centered(),
            self.rows["size"],
            find(self.block.ids, candidates.ids.take(labels)),
            by_place("weight", 1.0),
            index.indptr,
            recode(index.indices, slots),
            values,
            candidates["size"][labels],
            labels,
        )


@dataclass(frozen=True)
class RowComparison:
    asking: Blocked[Profiles]
    candidates: Blocked[Table]
    """As `Profiles.rows`."""
    index: Blocked[Block]
    """The candidates' entries, transposed: a row for each column of the profiles."""
    formula: Formula

    def nearest(self, size: int) -> Blocked[Ranked]:
        """Each row's most similar candidates, with float64 similarities."""
        merge = partial(Ranked.best_with, size=size)
        return block_join(self.candidates, [self.index], _nearest, merge, self.asking, self.formula, size)


def _nearest(tile: Tile, asking: Profiles, formula: Formula, size: int) -> Ranked:
    best = nearest(asking.operands(tile), formula, min(size, len(tile.candidates)))
    return Ranked(asking.block.ids, tile.candidates.ids, *best).trimmed()


def by_cosine(rows: Blocked[Block], index: Blocked[Block], eligible: Blocked[pa.Array]) -> RowComparison:
    """`index` is `rows` transposed."""
    profiles = map_blocks(
        lambda block: Profiles(block, Table(block.ids), Table(block.column_ids)).unit(), rows
    )
    candidates = map_blocks(lambda own, ids: own.rows.where(find(own.rows.ids, ids) >= 0), profiles, eligible)
    return RowComparison(profiles, candidates, index, PLAIN_PRODUCT)
