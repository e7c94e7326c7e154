"""What a half-step asks of each row, whichever way the moments of its ratings are summed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.half_step import Rows, Side, Solved, measured_half_step
from spark_rec.kernels.least_squares.moments import Design, moment_slices, row_moments, solve_moments
from spark_rec.kernels.least_squares.products import moment_products
from spark_rec.kernels.sparse import Csr


def by_column(pairs: np.ndarray, size: int) -> np.ndarray:
    """From a number for the factors and one for the bias, a number for each of a row's `size` columns."""
    return np.repeat(pairs, [size - 1, 1], axis=-1)


def by_part(rows: np.ndarray) -> np.ndarray:
    """Each row's sum over its factors, and its bias."""
    return np.column_stack([rows[:, :-1].sum(axis=1), rows[:, -1]])


@dataclass(frozen=True)
class Problem:
    """`weight` times a row's squared errors, plus `precision` and its `ridges` on the way to its center."""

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
        """Each row's draw followed by its optimum, and the draw's squared error."""
        centers, precision = self.centers, self.precision.astype(np.float32)
        pulls = centers @ precision + centers * by_column(self.ridges, len(precision))
        means, draws, errors = solve_moments(slices, self.weight, precision, self.ridges, self.noise, pulls)
        return Solved(np.hstack([draws, means]), errors)


def drawn(both: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.hsplit(both, 2)[0])


def best(both: np.ndarray) -> np.ndarray:
    return np.hsplit(both, 2)[1]


def steady(both: np.ndarray) -> np.ndarray:
    """The draw with the optimum's bias. A bias only adds, so it then has the same average with less noise."""
    return np.column_stack([drawn(both)[:, :-1], both[:, -1]])


def mimicking(variances: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The precision of each column under which least squares gives rows like some that it did not find.

    At a row's optimum, its errors pull as hard as the prior does. `slopes` are their mean squares.
    """
    return np.sqrt((slopes + 1e-8) / (np.maximum(variances, 0) + 1e-14))


@dataclass(frozen=True)
class Gradients:
    """Stands in for a problem, to find how hard their errors pull at the `rows`."""

    rows: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Gradients":
        return Gradients(self.rows[rows])

    def solve(self, slices: Iterable[np.ndarray]) -> Solved:
        slopes, first = np.empty_like(self.rows), 0
        for moments in slices:
            at = slice(first, first := first + len(moments))
            sums = moment_products(moments, self.rows[at])
            slopes[at] = sums.wanted - sums.fitted
        return Solved(slopes, np.zeros(len(slopes)))


@dataclass(frozen=True)
class Posed:
    """The solver of a half-step that is given a problem in place of the rows' own factors."""

    biased: bool = True

    def update(self, rows: Rows, own: Any, fixed: np.ndarray, totals: None) -> Solved:
        return own.solve(moment_slices(rows.matrix, Design.of(fixed, self.biased)))

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, self.biased))

    def finish(self, rows: Rows, own: Any, sums: np.ndarray, totals: None) -> Solved:
        return own.solve([sums])


def solve_side(
    side: Side, problem: Blocked[Any], fixed: Blocked[np.ndarray], biased: bool = True
) -> tuple[Blocked[np.ndarray], Blocked[float]]:
    """What a `Problem`, or `Gradients`, gives for each row, and each block's squared errors. One round."""
    return measured_half_step(side, Posed(biased), problem, fixed)
