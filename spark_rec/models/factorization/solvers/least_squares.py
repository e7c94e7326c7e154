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
from spark_rec.kernels.least_squares.moments import Design, moment_slices, row_moments, solve_moments
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.problems import Problem, by_column, drawn, solve_side
from spark_rec.models.factorization.units import Pair, Units
from spark_rec.models.training import Epoch, zeros


@dataclass(frozen=True)
class Penalty:
    """A row with n ratings pays (reg n + shrinkage) |factors|^2 + (reg n + bias_shrinkage) bias^2."""

    reg: float
    shrinkage: float
    bias_shrinkage: float | None = None
    """None for rows with no bias."""

    @property
    def biased(self) -> bool:
        return self.bias_shrinkage is not None

    def ridges(self, sizes: np.ndarray) -> np.ndarray:
        """For each row, the weight on all columns but the last, and that on the last."""
        last = self.shrinkage if self.bias_shrinkage is None else self.bias_shrinkage
        return (self.reg * sizes[:, None] + [self.shrinkage, last]).astype(np.float32)

    def gradient(self, sizes: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Of half the penalty."""
        return own * by_column(self.ridges(sizes), own.shape[1])

    def of(self, sizes: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", own, self.gradient(sizes, own), dtype=float)

    def problem(self, ratings: Block, centers: np.ndarray, precision: Sequence[float] = ()) -> Problem:
        """With the penalty, and a further `precision` for each column, on the distance from the `centers`."""
        plain = Problem.penalized(self.ridges(ratings.matrix.sizes), centers)
        return replace(plain, precision=np.diag(precision)) if precision else plain

    def loss(self, rows: Rows, own: np.ndarray, reached: float, ratings: int) -> float:
        """A block's share of the objective for each rating, from what the other side has `reached`."""
        return (reached + self.of(rows.sizes, own).sum()) / ratings


@dataclass(frozen=True)
class LeastSquares:
    """Takes each row to the minimum of its squared errors and its penalty."""

    penalty: Penalty

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: None) -> Solved:
        return self._solve(rows, own, moment_slices(rows.matrix, Design.of(fixed, self.penalty.biased)))

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, self.penalty.biased))

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: None) -> Solved:
        return self._solve(rows, own, [sums])

    def _solve(self, rows: Rows, own: np.ndarray, slices: Iterable[np.ndarray]) -> Solved:
        prior, still = np.zeros((own.shape[1],) * 2), np.zeros_like(own)
        solved, _, errors = solve_moments(slices, 1, prior, self.penalty.ridges(rows.sizes), still, still)
        return Solved(solved, errors + self.penalty.of(rows.sizes, solved))


def folded_in(
    ratings: Blocked[Block],
    items: Blocked[Table],
    units: Units,
    rank: int,
    penalty: Penalty,
    precision: Sequence[float] = (),
    centers: Blocked[np.ndarray] | None = None,
) -> Blocked[np.ndarray]:
    """The row that solves `Penalty.problem` for each user with these `ratings`."""
    side = Side.of(units.ratings(ratings), ids_of(items), rank)
    problem = map_blocks(penalty.problem, ratings, centers or zeros(side, rank + units.biased), precision)
    return map_blocks(drawn, solve_side(side, problem, map_blocks(units.rows, items), units.biased)[0])


def alternate(
    data: Dataset, ratings: Blocked[Block], units: Units, start: Pair, penalty: Penalty, rank: int
) -> Iterator[Epoch]:
    (user_side, item_side), (users, items) = data.sides(units.ratings(ratings), rank), start
    solver, count = LeastSquares(penalty), data.shape.interactions
    while True:
        items = half_step(item_side, solver, items, users)
        users, reached = measured_half_step(user_side, solver, users, items)
        loss = map_blocks(penalty.loss, item_side.rows, items, reached, count)
        yield Epoch(loss, partial(units.parameters, users, items))
