"""The hyperparameters of Gibbs sampling, drawn in each sweep as the problems that the half-steps solve.

The ids have the Normal-Wishart prior of `biased-mf`, around what their features describe. The values of a
context column have a precision for their factors and one for their weights, each with a Gamma prior.
"""

from dataclasses import dataclass

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_sum, each
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table
from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.normal_equations import gram
from spark_rec.models.factorization.gibbs import START_VARIANCE, draw_prior, traits
from spark_rec.models.machines.features import Features, by_field
from spark_rec.models.machines.inputs import has_history
from spark_rec.models.machines.problems import Problem, by_part

_CONTEXT_SQUARES = 0.3  # what the prior adds to the sum of squares of a column's factors, and of its weights


@dataclass(frozen=True)
class Sweep:
    """Every block draws the same hyperparameters from the same sums, which saves a round."""

    seed: int
    number: int

    def _rng(self, what: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, self.number, what])

    def weight(self, errors: Blocked[float], count: int) -> Blocked[float]:
        """The precision of a rating."""
        return each(lambda total: self._rng(3).gamma((1 + count) / 2, 2 / (1 + total)), all_sum(errors))

    def owners(
        self,
        side: int,
        table: Blocked[Table],
        rows: Blocked[np.ndarray],
        described: Blocked[np.ndarray],
        weight: Blocked[float],
    ) -> Blocked[Problem]:
        moments = all_sum(each(_owner_moments, table, rows, described))
        return each(self._owners, side, table, described, moments, weight)

    def _owners(
        self, side: int, table: Table, described: np.ndarray, moments: np.ndarray, weight: float
    ) -> Problem:
        precision, line = draw_prior(moments, self._rng(side), not self.number)
        noise = normal_rows(keys_of(table.ids), len(precision), self.seed, self.number, side)
        centers = described + traits(table["interactions"]) @ line.astype(np.float32)
        return Problem(weight, precision, np.zeros((len(table), 2), np.float32), centers, noise)

    def context_values(
        self, values: Features, rows: Blocked[np.ndarray], weight: Blocked[float]
    ) -> Blocked[Problem]:
        counts = np.array(list(values.fields.values()))
        squares = all_sum(
            each(by_field, values.vocabulary, each(by_part, each(np.square, rows)), len(counts))
        )
        return each(self._context_values, values.vocabulary, rows, counts, squares, weight)

    def _context_values(
        self, vocabulary: Table, rows: np.ndarray, counts: np.ndarray, squares: np.ndarray, weight: float
    ) -> Problem:
        size = rows.shape[1]
        ridges = self._rng(2).gamma(
            (1 + np.outer(counts, [size - 1, 1])) / 2, 2 / (_CONTEXT_SQUARES + squares)
        )
        if not self.number:
            ridges[:] = np.array([(size - 1) ** 0.5, 1]) / START_VARIANCE
        noise = normal_rows(vocabulary["key"], size, self.seed, self.number, 2)
        return Problem(
            weight, np.zeros((size, size)), ridges[vocabulary["field"]], np.zeros_like(rows), noise
        )


def _owner_moments(table: Table, rows: np.ndarray, described: np.ndarray) -> np.ndarray:
    return gram(np.hstack([rows - described, traits(table["interactions"])])[has_history(table)])
