"""Non-negative matrix factorization by multiplicative updates. With P, Q >= 0, minimize

    sum over cells of (r_ui - p_u . q_i)^2  +  reg sum over ratings of (|p_u|^2 + |q_i|^2)

over the rated cells (masked), or over all cells with the missing ones as 0 (dense). Each side in turn is
multiplied by the negative part of its gradient over the positive part, which never raises the objective.
A scale that reaches below 0 is shifted to start at 0.

Lee and Seung, "Algorithms for Non-negative Matrix Factorization", NIPS 2000.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows, Side, Solved, measured_half_step
from spark_rec.engine.tables import ids_of
from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.least_squares.normal_equations import gram
from spark_rec.kernels.least_squares.products import Products
from spark_rec.models.base import MAX_RANK, BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.centering import mean_vector_scorer, with_mean_vectors
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.row_problems import GradientSolver
from spark_rec.models.training import Epoch, Initializer, Iterative, zeros
from spark_rec.ranges import Around
from spark_rec.ranking.scorers.protocols import Scorer

_TINY = np.float32(1e-12)  # keeps a factor able to grow again, and away from slow subnormal numbers
_INITIAL_VARIATION = 0.25  # the deviation of a fresh factor, over its mean


class NMF(Iterative):
    """Matrix factorization of ratings into parts that only add up."""

    name = "nmf"
    learns = "ratings"

    rank: Annotated[int, Around(4)] = Field(15, ge=1, le=MAX_RANK)
    """The number of factors."""
    iterations: int = Field(50, ge=1)
    """Sweeps over the items and the users."""
    reg: Annotated[float, Around(5)] = Field(0.06, ge=0)
    """The penalty that each rating puts on its user's and its item's factors."""
    masked: bool = True
    """Fit only the rated cells. Otherwise the missing ones count as 0, which suits only lists."""

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        scaler, penalty, count = (
            _scaler(data.feedback, data.shape),
            Penalty(self.reg, 0),
            data.shape.interactions,
        )
        user_side, item_side = data.sides(scaler.ratings(data.history), self.rank)
        level = np.float32((max(data.shape.mean - scaler.offset, 0) / scaler.spread / self.rank) ** 0.5)

        def fresh(rows: Rows, side: int) -> np.ndarray:
            return level * (1 + random_rows(rows.keys, self.rank, _INITIAL_VARIATION, seed, side))

        users = initializer.users(scaler.rows, map_blocks(fresh, user_side.rows, 0))
        items = initializer.items(scaler.rows, map_blocks(fresh, item_side.rows, 1))
        for _ in range(self.iterations):
            items, _ = self._half_step(item_side, items, users)
            users, reached = self._half_step(user_side, users, items)
            loss = map_blocks(penalty.loss, item_side.rows, items, reached, count)
            yield Epoch(loss, partial(_parameters, scaler, users, items))

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Start from the mean user, and take at least 50 updates in one round."""
        scaler = _scaler(trained.feedback, trained.shape)
        side = Side.of(scaler.ratings(history), ids_of(trained.items), self.rank)
        typical = np.array(trained.shared["typical"][0], np.float32) / np.float32(scaler.spread**0.5)
        start, items = (
            map_blocks(np.add, zeros(side, self.rank), typical),
            map_blocks(scaler.rows, trained.items),
        )
        return scaler.columns(self._half_step(side, start, items, max(self.iterations, 50))[0])

    def scorer(self, trained: TrainedModel) -> Scorer:
        return mean_vector_scorer(super().scorer(trained), trained)

    def _half_step(
        self, side: Side, own: Blocked[np.ndarray], fixed: Blocked[np.ndarray], steps: int = 1
    ) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        solver = GradientSolver(partial(_multiplicative_updates, Penalty(self.reg, 0), steps), biased=False)
        return measured_half_step(side, solver, own, fixed, None if self.masked else map_blocks(gram, fixed))


def _scaler(feedback: Feedback, shape: DatasetStats) -> Scaler:
    assert feedback.scale
    return Scaler(min(feedback.scale[0], 0.0), shape.spread, biased=False)


def _parameters(scaler: Scaler, users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> Parameters:
    return with_mean_vectors(scaler.parameters(users, items))


def _multiplicative_updates(
    penalty: Penalty,
    steps: int,
    rows: Rows,
    own: np.ndarray,
    products: Callable[[np.ndarray], Products],
    totals: np.ndarray | None,
) -> Solved:
    """`totals` is the other side's Gram matrix in the dense form. The losses precede the last step."""
    for _ in range(steps):
        wanted, fitted, errors = products(own)
        if totals is not None:
            everywhere = own @ totals.astype(np.float32)
            fitted, errors = everywhere, errors + np.einsum("ij,ij->i", own, everywhere - fitted)
        losses, shrinking = errors + penalty.of(rows.sizes, own), penalty.gradient(rows.sizes, own)
        # A history to fold in may fall below the model's scale, and make `wanted` negative.
        own = np.maximum(own * wanted / (fitted + shrinking + _TINY), _TINY)
    return Solved(own, losses)
