"""The problem that a half-step solves for each row, and the solvers that feed it the row's ratings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.half_step import Rows, Side, Solved, measured_half_step
from spark_rec.kernels.least_squares.moments import Design, moment_slices, row_moments, solve_moments
from spark_rec.kernels.least_squares.products import Products, moment_products, row_products
from spark_rec.kernels.sparse import Csr


def by_column(pairs: np.ndarray, size: int) -> np.ndarray:
    """Expand a number for the factors and one for the bias to all `size` columns of a row."""
    return np.repeat(pairs, [size - 1, 1], axis=-1)


def by_part(rows: np.ndarray) -> np.ndarray:
    """Return each row's sum over its factors, and its bias."""
    return np.column_stack([rows[:, :-1].sum(axis=1), rows[:, -1]])


@dataclass(frozen=True)
class RidgeProblem:
    """Minimize `weight` times a row's squared errors, plus a penalty on its distance from its center.

    The penalty's matrix is `precision` plus the row's `ridges`. `noise` turns the optimum into a Gibbs draw.
    """

    weight: float
    precision: np.ndarray
    ridges: np.ndarray
    centers: np.ndarray
    noise: np.ndarray

    @classmethod
    def penalized(cls, ridges: np.ndarray, centers: np.ndarray) -> Self:
        return cls(1.0, np.zeros((centers.shape[1],) * 2), ridges, centers, np.zeros_like(centers))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, ridges=self.ridges[rows], centers=self.centers[rows], noise=self.noise[rows])

    def solve(self, slices: Iterable[np.ndarray]) -> Solved:
        """Return each row's draw followed by its optimum, and the draw's squared error."""
        centers, precision = self.centers, self.precision.astype(np.float32)
        pulls = centers @ precision + centers * by_column(self.ridges, len(precision))
        means, draws, errors = solve_moments(slices, self.weight, precision, self.ridges, self.noise, pulls)
        return Solved(np.hstack([draws, means]), errors)


def draws_of(both: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.hsplit(both, 2)[0])


def means_of(both: np.ndarray) -> np.ndarray:
    return np.hsplit(both, 2)[1]


def rao_blackwellized(both: np.ndarray) -> np.ndarray:
    """Return the draw with the optimum's bias. A bias is additive, so this only removes variance."""
    return np.column_stack([draws_of(both)[:, :-1], both[:, -1]])


def matching_precision(variances: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the precision of each column under which least squares gives rows with these `variances`.

    At a row's optimum, the prior's gradient cancels that of the errors, whose mean squares are `gradients`.
    """
    return np.sqrt((gradients + 1e-8) / (np.maximum(variances, 0) + 1e-14))


@dataclass(frozen=True)
class GradientProblem:
    """This takes the place of a `RidgeProblem` to compute the negative gradient of the errors at `rows`."""

    rows: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "GradientProblem":
        return GradientProblem(self.rows[rows])

    def solve(self, slices: Iterable[np.ndarray]) -> Solved:
        gradients, first = np.empty_like(self.rows), 0
        for moments in slices:
            at = slice(first, first := first + len(moments))
            sums = moment_products(moments, self.rows[at])
            gradients[at] = sums.wanted - sums.fitted
        return Solved(gradients, np.zeros(len(gradients)))


@dataclass(frozen=True)
class MomentSolver:
    """A half-step whose `rule` computes each row from the normal equations of its ratings."""

    rule: Callable[[Rows, Any, Iterable[np.ndarray]], Solved]
    biased: bool

    def update(self, rows: Rows, own: Any, fixed: np.ndarray, totals: None) -> Solved:
        return self.rule(rows, own, moment_slices(rows.matrix, Design.of(fixed, self.biased)))

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, self.biased))

    def finish(self, rows: Rows, own: Any, sums: np.ndarray, totals: None) -> Solved:
        return self.rule(rows, own, [sums])


@dataclass(frozen=True)
class GradientSolver:
    """A half-step whose `rule` needs only gradients, which it gets from a function of the rows."""

    rule: Callable[[Rows, np.ndarray, Callable[[np.ndarray], Products], Any], Solved]
    biased: bool

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: Any) -> Solved:
        return self.rule(rows, own, partial(row_products, rows.matrix, Design.of(fixed, self.biased)), totals)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, self.biased))

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: Any) -> Solved:
        return self.rule(rows, own, partial(moment_products, sums), totals)


def solve_problem(
    rows: Rows, problem: RidgeProblem | GradientProblem, slices: Iterable[np.ndarray]
) -> Solved:
    return problem.solve(slices)


def solve_side(
    side: Side, problem: Blocked[Any], fixed: Blocked[np.ndarray], biased: bool = True
) -> tuple[Blocked[np.ndarray], Blocked[float]]:
    """Return the solution of `problem` for each row, and each block's squared errors, in one round."""
    return measured_half_step(side, MomentSolver(solve_problem, biased), problem, fixed)
