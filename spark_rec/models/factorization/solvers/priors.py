"""The hyperparameters of Gibbs sampling, drawn in each sweep as the problems that the half-steps solve.

    rating ~ Normal(score, 1 / tau)        row ~ Normal(m, inverse of Lambda)

Each side's m and Lambda have a Normal-Wishart prior and tau has a Gamma prior, so no penalty is left to set.
The mean m is a line in the log of a row's number of ratings, because hits are not rated as rare items are.
"""

from dataclasses import dataclass

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table
from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.least_squares.normal_equations import gram
from spark_rec.models.factorization.solvers.problems import Problem, by_column

_MEAN_WEIGHT = 2.0  # how many rows the prior on m is worth
_USUAL_SIZE = 10  # ratings, where the line for m has its intercept
_START_VARIANCE = 0.1  # of a bias, and of a rank-1 model's factor, in the first sweep

USERS, ITEMS, CONTEXTS, _RATINGS = range(4)
"""What has random numbers of its own in a sweep."""


@dataclass(frozen=True)
class Sweep:
    """Every block draws the same hyperparameters from the same sums, which saves a round."""

    seed: int
    number: int

    def rng(self, what: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, self.number, what])

    def noise(self, keys: np.ndarray, size: int, what: int) -> np.ndarray:
        return normal_rows(keys, size, self.seed, self.number, what)

    def weight(self, errors: Blocked[float], count: int) -> Blocked[float]:
        """tau, from each block's squared errors on `count` ratings in all."""
        return map_blocks(
            lambda total: self.rng(_RATINGS).gamma((1 + count) / 2, 2 / (1 + total)), all_reduce(errors)
        )

    def problem(
        self,
        side: int,
        table: Blocked[Table],
        rows: Blocked[np.ndarray],
        weight: Blocked[float],
        described: Blocked[np.ndarray] | float = 0.0,
    ) -> Blocked[Problem]:
        """For the next draw of a side's `rows`. What their features have `described` adds to m."""
        moments = all_reduce(map_blocks(_moments, table, rows, described))
        return map_blocks(self._problem, side, table, described, moments, weight)

    def _problem(
        self, side: int, table: Table, described: np.ndarray | float, moments: np.ndarray, weight: float
    ) -> Problem:
        precision, line = draw_prior(moments, self.rng(side))
        if not self.number:
            precision, line = (
                np.diag(by_column(first_ridges(len(precision)), len(precision))),
                0 * line,
            )
        centers = described + _traits(table) @ line.astype(np.float32)
        noise = self.noise(keys_of(table.ids), len(precision), side)
        return Problem(weight, precision, np.zeros((len(table), 2), np.float32), centers, noise)


def first_ridges(size: int) -> np.ndarray:
    """On the factors and on the bias. Rows that start near zero would suggest a prior too tight to leave."""
    return np.array([(size - 1) ** 0.5, 1]) / _START_VARIANCE


def _traits(table: Table) -> np.ndarray:
    logs = np.log(np.maximum(table["interactions"], 1) / _USUAL_SIZE)
    return np.column_stack([np.ones(len(table)), logs]).astype(np.float32)


def _moments(table: Table, rows: np.ndarray, described: np.ndarray | float) -> np.ndarray:
    return gram(np.hstack([rows - described, _traits(table)])[table["interactions"] > 0])


def draw_prior(moments: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Lambda, and the two rows that turn traits into m, from the Gram matrix of rows and their traits."""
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
