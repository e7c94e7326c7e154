"""Implicit alternating least squares. With s = p_u . q_i, and x = 1 for a like and 0 otherwise, minimize

    sum over all cells of c_ui (x_ui - s_ui)^2  +  sum_u reg_u |p_u|^2  +  sum_i reg_i |q_i|^2

A cell with no like has confidence 1. A like has 1 + alpha log(1 + count) / (the mean of
that log). A row with n likes among m cells has the penalty reg ((m + alpha n) / its mean)^exponent.

Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets", ICDM 2008. The penalty
follows Rendle et al., "Revisiting the Performance of iALS on Item Recommendation Benchmarks", RecSys 2022.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows, Side, Solved, half_step, measured_half_step
from spark_rec.engine.tables import column_of, ids_of
from spark_rec.kernels.least_squares.conjugate_gradient import solve_rows
from spark_rec.kernels.least_squares.normal_equations import gram, row_equations, solve_equations
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import MAX_RANK, BlockedColumns, Parameters, TrainedModel
from spark_rec.models.cost import Workload
from spark_rec.models.training import Epoch, Initializer, Iterative, random_factors, zeros
from spark_rec.ranges import Around, Between

_SMALL_TABLE = 1000  # likes
_WORK_PER_SWEEP = 8e9  # multiply-adds in a pass over both sides, past which the default rank drops


class IALS(Iterative):
    """Matrix factorization of likes, by alternating least squares over all cells."""

    name = "ials"
    learns = "likes"

    rank: Annotated[int | None, Around(2, step=2)] = Field(None, ge=1, le=MAX_RANK)
    """The number of factors. Default: 128; 256 for very sparse data, and 64 for large data."""
    iterations: int = Field(10, ge=1)
    """Sweeps over the items and the users."""
    reg: Annotated[float | None, Around(8, step=1.35)] = Field(None, ge=0)
    """The penalty on the squared length of an average user's or item's factors. Default: from the data."""
    reg_exponent: Annotated[float, Between(0, 2, step=0.4)] = Field(1.0, ge=0, le=2)
    """How the penalty grows with a row's number of likes: 0 is not at all."""
    alpha: Annotated[float | None, Around(10, step=2)] = Field(None, ge=0)
    """How much more an average like counts than a cell with no like. Default: higher for sparser data."""
    cg_steps: int = Field(2, ge=1)
    """Preconditioned conjugate gradient steps for each row in each sweep."""

    @property
    def width(self) -> int:
        return self.rank or 128

    def cost(self, workload: Workload) -> float:
        per_factor = 2e-9 * workload.rows + 2e-10 * self.width * (workload.users + workload.items)
        return self.iterations * self.width * per_factor

    def with_defaults(self, data: Dataset) -> Self:
        """The penalty acts as a floor on singular values, so it follows the largest one that noise gives."""
        users, items, likes = data.shape.users, data.shape.items, data.shape.likes
        density = likes / users / items
        rank = 256 if density < 0.002 else 128
        while rank > 64 and rank * (4 * likes + rank * (users + items)) > _WORK_PER_SWEEP:
            rank //= 2
        alpha = 0.25 * density**-0.65 if self.alpha is None else self.alpha
        noise = (likes / users) ** 0.5 + (likes / items) ** 0.5
        # In a small table the tastes themselves are little above the noise, and must not be shrunk to zero.
        reg = 0.8 * (1 + alpha) ** 0.8 * noise * likes / (likes + _SMALL_TABLE)
        return self.fill_defaults(rank=min(rank, users, items), alpha=alpha, reg=reg)

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        rank, likes = self.width, data.likes()
        log_counts = map_blocks(_log_count_sum, likes)
        user_side, item_side = data.sides(likes, rank)
        unit = data.shape.likes / log_counts.total()
        for_users = self._solver(unit, data.shape.users, data.shape.items, data)
        for_items = self._solver(unit, data.shape.items, data.shape.users, data)
        users = initializer.users("factors", random_factors(user_side, rank, 0.1 / rank**0.5, seed))
        items = initializer.items("factors", zeros(item_side, rank))
        # Users end at their exact solution, which is also what folding them in gives.
        exact = replace(for_users, steps=2 * rank)

        def parameters(users: Blocked[np.ndarray], items: Blocked[np.ndarray], solved: bool) -> Parameters:
            if not solved:  # Early stopping can make any epoch the last.
                users = half_step(user_side, exact, users, items, map_blocks(gram, items))
            return Parameters({"factors": users}, {"factors": items}, {"confidence_unit": float(unit)})

        for iteration in range(self.iterations):
            last = iteration + 1 == self.iterations
            items = half_step(item_side, for_items, items, users, map_blocks(gram, users))
            solver = exact if last else for_users
            users, user_loss = measured_half_step(user_side, solver, users, items, map_blocks(gram, items))
            yield Epoch(
                map_blocks(for_items.loss, item_side.rows, items, user_loss, data.shape.likes),
                partial(parameters, users, items, last),
            )

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        rank, shape, items = self.width, trained.shape, column_of(trained.items, "factors")
        side = Side.of(map_blocks(only_likes, history, trained.feedback), ids_of(trained.items), rank)
        solver = self._solver(trained.shared["confidence_unit"], shape.users, shape.items, trained)
        users = half_step(
            side, replace(solver, steps=2 * rank), zeros(side, rank), items, map_blocks(gram, items)
        )
        return {"factors": users}

    def _solver(self, unit: float, rows: int, columns: int, data: Dataset | TrainedModel) -> "_Solver":
        assert self.alpha is not None and self.reg is not None
        penalty = self.reg, self.reg_exponent, columns, data.shape.likes / rows
        return _Solver(self.alpha, unit, *penalty, self.cg_steps, bool(data.feedback.half_life))


def _log_count_sum(block: Block) -> float:
    matrix = block.matrix
    return (
        len(matrix.indices) * np.log(2)
        if matrix.values is None
        else np.log1p(matrix.values, dtype=float).sum()
    )


@dataclass(frozen=True)
class _Solver:
    alpha: float
    unit: float
    """One over the mean of log(1 + count)."""
    reg: float
    reg_exponent: float
    cells: int
    mean_likes: float
    steps: int
    decays: bool

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: np.ndarray) -> Solved:
        terms, ridge = self._terms(rows.matrix), self._ridge(rows)
        return Solved(*solve_rows(rows.matrix, *terms, fixed, totals, ridge, own, self.steps))

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_equations(part, *self._terms(part), fixed)

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> Solved:
        return Solved(*solve_equations(sums, totals, self._ridge(rows)))

    def loss(self, rows: Rows, own: np.ndarray, user_loss: float, likes: int) -> float:
        """Return a block's share of the objective over its value at zero."""
        penalty = (self._ridge(rows) * np.einsum("ij,ij->i", own, own)).sum()
        return (rows.sizes.sum() + (user_loss + penalty) / (1 + self.alpha)) / likes

    def _terms(self, likes: Csr) -> tuple[np.ndarray, np.ndarray]:
        """Return confidence minus 1, and confidence times x. Each is one number when every count is 1.

        As a like decays with a half-life, it turns into a cell with no like.
        """
        counts = np.ones(1, np.float32) if likes.values is None else likes.values
        weights = np.float32(self.alpha * self.unit) * np.log1p(counts)
        return weights, weights + (np.minimum(counts, 1) if self.decays else 1)

    def _ridge(self, rows: Rows) -> np.ndarray:
        frequency = (self.cells + self.alpha * rows.sizes) / (self.cells + self.alpha * self.mean_likes)
        return self.reg * frequency**self.reg_exponent
