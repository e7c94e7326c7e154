"""Alternating least squares on the observed ratings, and the penalty that every solver shares."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows, Side, Solved, half_step, measured_half_step
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.least_squares.moments import solve_moments
from spark_rec.models.factorization.scaling import Pair, Scaler
from spark_rec.models.factorization.solvers.row_problems import (
    MomentSolver,
    RidgeProblem,
    by_column,
    draws_of,
    solve_side,
)
from spark_rec.models.training import Epoch, zeros


@dataclass(frozen=True)
class Penalty:
    """A row with n ratings pays (reg n + shrinkage) |factors|^2 + (reg n + bias_shrinkage) bias^2."""

    reg: float
    shrinkage: float
    bias_shrinkage: float | None = None
    """This is None for rows with no bias."""

    @property
    def biased(self) -> bool:
        return self.bias_shrinkage is not None

    def ridges(self, sizes: np.ndarray) -> np.ndarray:
        """Return each row's weight on all columns but the last, and its weight on the last."""
        last = self.shrinkage if self.bias_shrinkage is None else self.bias_shrinkage
        return (self.reg * sizes[:, None] + [self.shrinkage, last]).astype(np.float32)

    def per_step(self, sizes: np.ndarray) -> np.ndarray:
        """Return the share of `ridges` that SGD applies in each of a row's `sizes` steps."""
        return self.ridges(sizes) / np.where(sizes > 0, sizes, 1)[:, None]

    def gradient(self, sizes: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return the gradient of half the penalty."""
        return own * by_column(self.ridges(sizes), own.shape[1])

    def of(self, sizes: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", own, self.gradient(sizes, own), dtype=float)

    def problem(self, ratings: Block, centers: np.ndarray, precision: Sequence[float] = ()) -> RidgeProblem:
        """Return the problem that puts this penalty, plus `precision`, on the distance from `centers`."""
        plain = RidgeProblem.penalized(self.ridges(ratings.matrix.sizes), centers)
        return replace(plain, precision=np.diag(precision)) if precision else plain

    def loss(self, rows: Rows, own: np.ndarray, reached: float, ratings: int) -> float:
        """Return a block's share of the objective per rating. `reached` is the other side's part."""
        return (reached + self.of(rows.sizes, own).sum()) / ratings


def least_squares(penalty: Penalty) -> MomentSolver:
    """Return the solver that takes each row to the minimum of its squared errors and its penalty."""
    return MomentSolver(partial(_minimize, penalty), penalty.biased)


def _minimize(penalty: Penalty, rows: Rows, own: np.ndarray, slices: Iterable[np.ndarray]) -> Solved:
    no_prior, zero = np.zeros((own.shape[1],) * 2), np.zeros_like(own)
    solved, _, errors = solve_moments(slices, 1, no_prior, penalty.ridges(rows.sizes), zero, zero)
    return Solved(solved, errors + penalty.of(rows.sizes, solved))


def solve_new_users(
    ratings: Blocked[Block],
    items: Blocked[Table],
    scaler: Scaler,
    rank: int,
    penalty: Penalty,
    precision: Sequence[float] = (),
    centers: Blocked[np.ndarray] | None = None,
) -> Blocked[np.ndarray]:
    """Return the row that solves `Penalty.problem` for each user with these `ratings`."""
    side = Side.of(scaler.ratings(ratings), ids_of(items), rank)
    problem = map_blocks(penalty.problem, ratings, centers or zeros(side, rank + scaler.biased), precision)
    return map_blocks(draws_of, solve_side(side, problem, map_blocks(scaler.rows, items), scaler.biased)[0])


def alternate(
    data: Dataset, ratings: Blocked[Block], scaler: Scaler, start: Pair, penalty: Penalty, rank: int
) -> Iterator[Epoch]:
    (user_side, item_side), (users, items) = data.sides(scaler.ratings(ratings), rank), start
    solver, count = least_squares(penalty), data.shape.interactions
    while True:
        items = half_step(item_side, solver, items, users)
        users, reached = measured_half_step(user_side, solver, users, items)
        loss = map_blocks(penalty.loss, item_side.rows, items, reached, count)
        yield Epoch(loss, partial(scaler.parameters, users, items))
