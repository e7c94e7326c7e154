"""Confidence intervals and paired tests, with the user as the unit that is sampled.

A metric is a root of sum(totals) / sum(weights) over users. Its first-order expansion (the delta method) is
linear in each user's total and weight, so the variance of one metric, or of the difference between two
models, follows from the sums of their products. For a plain mean this is Student's t, and the paired t-test.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy  # It loads `special` on first use, so jobs that measure nothing do not wait for it.

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import merge
from spark_rec.engine.tables import Table
from spark_rec.evaluation.results import Difference, Estimate
from spark_rec.metrics.definitions import Metric

_LEVEL = 0.95


def pooled(*folds: Table) -> Table:
    """Add up each user's terms over the folds, because one user's rows are not independent."""
    ids, _ = merge([fold.ids for fold in folds])
    columns: dict[str, np.ndarray] = {}
    for fold in folds:
        for name, terms in fold.lookup(ids).columns.items():
            columns[name] = columns.get(name, 0) + terms
    return Table(ids, columns)


@dataclass(frozen=True)
class Moments:
    """One metric's sums over users. Model m has the columns 2m, its totals, and 2m + 1, its weights."""

    metric: Metric
    labels: list[str]
    sums: np.ndarray
    products: np.ndarray
    users: np.ndarray
    """For each two models, the number of users who count for either."""

    def __add__(self, other: "Moments") -> "Moments":
        sums, products = self.sums + other.sums, self.products + other.products
        return Moments(self.metric, self.labels, sums, products, self.users + other.users)

    def estimates(self) -> dict[str, Estimate]:
        ceiling = np.inf if self.metric.of_ratings or self.metric.name == "novelty" else 1.0
        found = {}
        for model in self._measured():
            value, slope = self._expansion(model)
            error, freedom = self._error(slope, self.users[model, model])
            found[self.labels[model]] = _interval(value, error, freedom, 0.0, ceiling)
        return found

    def differences(self) -> list[Difference]:
        sign = 1 if self.metric.lower_is_better else -1
        best_first = sorted(self._measured(), key=lambda model: sign * self._expansion(model)[0])
        found = []
        for model, other in combinations(best_first, 2):
            (value, slope), (other_value, other_slope) = self._expansion(model), self._expansion(other)
            gap = value - other_value
            error, freedom = self._error(slope - other_slope, self.users[model, other])
            if freedom:
                p = 2 * scipy.special.stdtr(freedom, -abs(gap) / error) if error else gap == 0
                estimate = _interval(gap, error, freedom, -np.inf, np.inf)
                found.append(
                    Difference(str(self.metric), self.labels[model], self.labels[other], estimate, float(p))
                )
        return found

    def _measured(self) -> list[int]:
        return np.flatnonzero(self.sums[1::2]).tolist()

    def _expansion(self, model: int) -> tuple[float, np.ndarray]:
        """Return the model's value, and its derivative by each sum."""
        total, weight = self.sums[2 * model : 2 * model + 2]
        value, slope = self.metric.of_sums(total, weight), np.zeros(len(self.sums))
        if total:
            slope[2 * model : 2 * model + 2] = np.array([1 / total, -1 / weight]) * value / self.metric.power
        return value, slope

    def _error(self, slope: np.ndarray, users: int) -> tuple[float, int]:
        """Return the standard error, and its degrees of freedom."""
        variance = max(slope @ self.products @ slope, 0) * users / max(users - 1, 1)
        return float(variance**0.5), int(users - 1)


def _interval(value: float, error: float, freedom: int, floor: float, ceiling: float) -> Estimate:
    if not freedom:
        return Estimate(value)
    margin = float(scipy.special.stdtrit(freedom, (1 + _LEVEL) / 2)) * error
    return Estimate(value, max(value - margin, floor), min(value + margin, ceiling))


def moments(terms: Mapping[str, Blocked[Table]]) -> list[Moments]:
    """Return the moments of each metric in the models' terms, which all have the same users."""
    parts = map_blocks(_moments, list(terms), *terms.values()).collect()
    return [sum(shares[1:], shares[0]) for shares in zip(*parts, strict=True)]


def _moments(labels: list[str], *terms: Table) -> list[Moments]:
    found = []
    for name in dict.fromkeys(name for table in terms for name in table.columns):
        by_model = {
            label: table[name] for label, table in zip(labels, terms, strict=True) if name in table.columns
        }
        columns = np.hstack(list(by_model.values()))
        absent = (columns[:, 1::2] == 0).astype(float)
        users = len(columns) - absent.T @ absent
        found.append(
            Moments(Metric.parse(name), list(by_model), columns.sum(axis=0), columns.T @ columns, users)
        )
    return found
