"""The truncated SVD of the ratings R, with the missing cells as 0. With V its top right singular vectors, the
scores are R V V'. V comes from subspace iteration, V <- orthonormal(R' R V), with a few spare columns.

Cremonesi, Koren and Turrin, "Performance of Recommender Algorithms on Top-N Recommendation Tasks",
RecSys 2010.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.half_step import Rows, Side, half_step
from spark_rec.engine.tables import column_of, ids_of
from spark_rec.kernels.least_squares.normal_equations import gram
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import MAX_RANK, BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.centering import Center, Residuals, mean_vector_scorer, with_mean_vectors
from spark_rec.models.training import Epoch, Initializer, Iterative, random_factors, zeros
from spark_rec.ranges import Around
from spark_rec.ranking.scorers.protocols import Scorer

_OVERSAMPLING = 10  # columns, which speed up the convergence of the last wanted ones
_RANK = 50
_NULL = 1e-11  # a squared singular value this small, relative to the largest, is rounding


class SVD(Iterative):
    """The truncated singular value decomposition of the ratings, with the missing ones as zeros."""

    name = "svd"
    learns = "ratings"
    structure = ("rank", "center")

    rank: Annotated[int | None, Around(4)] = Field(None, ge=1, le=MAX_RANK)
    """The number of singular vectors. Default: a tenth of the users or of the items, and at most 50."""
    iterations: int = Field(10, ge=1)
    """Rounds of subspace iteration."""
    center: Center = "baseline"
    """What is taken off the ratings first: the `baseline` model, each user's `mean`, or `none` (PureSVD)."""

    @property
    def width(self) -> int:
        return self.rank or _RANK

    def with_defaults(self, data: Dataset) -> Self:
        return self.fill_defaults(rank=min(_RANK, max(1, min(data.shape.users, data.shape.items) // 10)))

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        rank, width, residuals = self.width, self.width + _OVERSAMPLING, Residuals.of(data, self.center)
        energy = all_reduce(
            map_blocks(lambda block: np.square(block.matrix.data, dtype=float).sum(), residuals.ratings)
        )
        user_side, item_side = data.sides(residuals.ratings, width)
        users = random_factors(user_side, width, data.shape.spread, seed)
        leading = initializer.users("factors", map_blocks(lambda rows: rows[:, :rank], users))
        users = map_blocks(lambda first, rows: np.hstack([first, rows[:, rank:]]), leading, users)
        items, squares = zeros(item_side, width), all_reduce(map_blocks(gram, users))
        del leading
        for _ in range(self.iterations):
            # Each side's Gram matrix travels in the round that uses it, and makes that side orthonormal.
            items = map_blocks(_orthonormal, half_step(item_side, _Product(), items, users), squares)
            basis = all_reduce(map_blocks(gram, items))
            users = map_blocks(_orthonormal, half_step(user_side, _Product(), users, items), basis)
            squares = all_reduce(map_blocks(gram, users))
            loss = map_blocks(_relative_error, squares, energy, rank, data.engine.blocks)
            yield Epoch(loss, partial(self._parameters, residuals, users, items, basis))

    def _parameters(self, residuals: Residuals, *found: Blocked[np.ndarray]) -> Parameters:
        users, items, basis = found
        values, vectors = _spectrum(map_blocks(gram, users).total())
        leading = vectors[:, : self.width].astype(np.float32)
        learned = Parameters(
            {"factors": map_blocks(np.matmul, users, leading)},
            {"factors": map_blocks(np.matmul, map_blocks(_orthonormal, items, basis), leading)},
            {"singular_values": np.sqrt(values[: self.width]).tolist()},
        )
        learned = residuals.restored(learned)
        return with_mean_vectors(learned) if self.center == "none" else learned

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        residuals = Residuals.of_new(history, trained, self.center)
        side = Side.of(residuals.ratings, ids_of(trained.items), self.width)
        users = half_step(side, _Product(), zeros(side, self.width), column_of(trained.items, "factors"))
        return {"factors": users} | residuals.removed.users

    def scorer(self, trained: TrainedModel) -> Scorer:
        return mean_vector_scorer(super().scorer(trained), trained)


@dataclass(frozen=True)
class _Product:
    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: None) -> np.ndarray:
        return self.sums(rows.matrix, fixed)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return times(part, fixed)

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: None) -> np.ndarray:
        return sums


def _spectrum(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, largest first and with the negligible ones as 0, and their vectors."""
    values, vectors = np.linalg.eigh(squares)
    # Fixing the signs keeps the factors alike for any number of blocks.
    vectors *= np.where(vectors.sum(axis=0) < 0, -1, 1)
    return np.where(values > _NULL * values[-1], values, 0)[::-1], vectors[:, ::-1]


def _orthonormal(rows: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return this block's rows of an orthonormal basis, given the whole matrix's Gram matrix `squares`."""
    values, vectors = _spectrum(squares)
    return rows @ (vectors / np.sqrt(np.where(values > 0, values, np.inf))).astype(np.float32)


def _relative_error(squares: np.ndarray, energy: float, rank: int, blocks: int) -> float:
    """Return a block's share of the squared reconstruction error, relative to that of zeros."""
    return (1 - _spectrum(squares)[0][:rank].sum() / energy) / blocks if energy else 0.0
