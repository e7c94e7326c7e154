"""The hyperparameters of Gibbs sampling, which each iteration draws before its half-steps.

    rating ~ Normal(score, 1 / tau)        row ~ Normal(m, inverse of Lambda)

Each side's m and Lambda have a Normal-Wishart prior and tau has a Gamma prior, so no penalty is left to set.
The mean m is a line in the log of a row's number of ratings, because popular items are rated differently.
"""

from dataclasses import dataclass

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table
from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.least_squares.normal_equations import gram
from spark_rec.models.factorization.solvers.row_problems import RidgeProblem, by_column

_MEAN_WEIGHT = 2.0  # how many rows the prior on m is worth
_TYPICAL_SIZE = 10  # ratings, where the line for m has its intercept
_START_VARIANCE = 0.1  # of a bias, and of a rank-1 model's factor, in the first iteration

USERS, ITEMS, CONTEXTS, _RATINGS = range(4)
"""The independent streams of random numbers in an iteration."""


@dataclass(frozen=True)
class GibbsIteration:
    """Every block draws the same hyperparameters from the same sums, which saves a round."""

    seed: int
    number: int

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, self.number, stream])

    def noise(self, keys: np.ndarray, size: int, stream: int) -> np.ndarray:
        return normal_rows(keys, size, self.seed, self.number, stream)

    def noise_precision(self, errors: Blocked[float], count: int) -> Blocked[float]:
        """Draw tau, given each block's squared errors on `count` ratings in all."""
        return map_blocks(
            lambda total: self.rng(_RATINGS).gamma((1 + count) / 2, 2 / (1 + total)), all_reduce(errors)
        )

    def problem(
        self,
        side: int,
        table: Blocked[Table],
        rows: Blocked[np.ndarray],
        noise_precision: Blocked[float],
        described: Blocked[np.ndarray] | float = 0.0,
    ) -> Blocked[RidgeProblem]:
        """Return the posterior of a side's next `rows`. The features' part, `described`, adds to m."""
        moments = all_reduce(map_blocks(_moments, table, rows, described))
        return map_blocks(self._problem, side, table, described, moments, noise_precision)

    def _problem(
        self,
        side: int,
        table: Table,
        described: np.ndarray | float,
        moments: np.ndarray,
        noise_precision: float,
    ) -> RidgeProblem:
        precision, line = draw_prior(moments, self.rng(side))
        if not self.number:
            precision, line = (
                np.diag(by_column(initial_ridges(len(precision)), len(precision))),
                0 * line,
            )
        centers = described + _size_regressors(table) @ line.astype(np.float32)
        noise = self.noise(keys_of(table.ids), len(precision), side)
        return RidgeProblem(noise_precision, precision, np.zeros((len(table), 2), np.float32), centers, noise)


def initial_ridges(size: int) -> np.ndarray:
    """Return the first precisions of factors and bias. Drawn from rows near zero, they would be too high."""
    return np.array([(size - 1) ** 0.5, 1]) / _START_VARIANCE


def _size_regressors(table: Table) -> np.ndarray:
    logs = np.log(np.maximum(table["interactions"], 1) / _TYPICAL_SIZE)
    return np.column_stack([np.ones(len(table)), logs]).astype(np.float32)


def _moments(table: Table, rows: np.ndarray, described: np.ndarray | float) -> np.ndarray:
    return gram(np.hstack([rows - described, _size_regressors(table)])[table["interactions"] > 0])


def draw_prior(moments: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw Lambda and the two coefficients of m, given the Gram matrix of the rows and their regressors."""
    size, count, cross = len(moments) - 2, moments[-2, -2], moments[-2:, :-2]
    weight = moments[-2:, -2:] + _MEAN_WEIGHT * np.eye(2)
    line = np.linalg.solve(weight, cross)
    scatter = np.eye(size) + moments[:-2, :-2] - cross.T @ line
    # Bartlett's decomposition of a Wishart matrix.
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    bartlett += np.diag(np.sqrt(rng.chisquare(size + count - np.arange(size))))
    root = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
    noise = np.linalg.solve(root.T, rng.standard_normal((size, 2))).T
    return root @ root.T, line + np.linalg.solve(np.linalg.cholesky(weight).T, noise)
