"""Bayesian matrix factorization by Gibbs sampling: a least-squares half-step plus noise.

    rating ~ Normal(b_u + b_i + p_u . q_i, 1 / tau)        (p_u, b_u) ~ Normal(m, inverse of Lambda)

Each side's m and Lambda have a Normal-Wishart prior and tau has a Gamma prior, so no penalty is left to set.
The mean m is a line in the log of a row's number of ratings, because hits are not rated as rare items are.

Salakhutdinov and Mnih, "Bayesian Probabilistic Matrix Factorization using Markov Chain Monte Carlo",
ICML 2008.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.half_step import Rows, Side, Solved, half_step, measured_half_step
from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.moments import Design, moment_slices, row_moments, solve_moments
from spark_rec.kernels.normal_equations import gram
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import Parameters
from spark_rec.models.dataset import Dataset
from spark_rec.models.factorization.averaging import Average
from spark_rec.models.factorization.centering import around, mean_rows
from spark_rec.models.factorization.descent import Downhill
from spark_rec.models.factorization.least_squares import Penalty
from spark_rec.models.factorization.units import Pair, Units
from spark_rec.models.training import Epoch

_MEAN_WEIGHT = 2.0  # how many rows the prior on m is worth
_USUAL_SIZE = 10  # ratings, where the line for m has its intercept
START_VARIANCE = 0.1  # of a bias, and of a rank-1 model's factor, in the first sweep


@dataclass(frozen=True)
class Evidence:
    """What the hyperparameters are drawn from."""

    moments: np.ndarray
    """The Gram matrix of one side's rows, each followed by its `traits`."""
    squared_error: float

    @classmethod
    def of(cls, rows: Rows, own: np.ndarray, squared_error: float) -> "Evidence":
        return cls(gram(np.hstack([own, traits(rows.sizes)])), squared_error)

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.moments + other.moments, self.squared_error + other.squared_error)


def traits(sizes: np.ndarray) -> np.ndarray:
    logs = np.log(np.maximum(sizes, 1) / _USUAL_SIZE)
    return np.column_stack([np.ones(len(sizes)), logs]).astype(np.float32)


def draw_prior(
    moments: np.ndarray, rng: np.random.Generator, first: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Lambda, and the two rows that turn traits into m, from their Normal-Wishart posterior."""
    size, count, cross = len(moments) - 2, moments[-2, -2], moments[-2:, :-2]
    weight = moments[-2:, -2:] + _MEAN_WEIGHT * np.eye(2)
    line = np.linalg.solve(weight, cross)
    scatter = np.eye(size) + moments[:-2, :-2] - cross.T @ line
    # Bartlett's decomposition of a Wishart matrix.
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    bartlett += np.diag(np.sqrt(rng.chisquare(size + count - np.arange(size))))
    root = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
    noise = np.linalg.solve(root.T, rng.standard_normal((size, 2))).T
    if first:
        # Rows that start near zero would suggest a prior so tight that they could hardly leave.
        return np.diag([(size - 1) ** 0.5] * (size - 1) + [1]) / START_VARIANCE, np.zeros_like(line)
    return root @ root.T, line + np.linalg.solve(np.linalg.cholesky(weight).T, noise)


@dataclass(frozen=True)
class Sampler:
    """Gives each row a draw, followed by the mean that it was drawn around. Its loss is the squared error."""

    ratings: int
    salts: tuple[int, ...]
    first: bool = False

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: Evidence) -> Solved:
        return self._draw(rows, moment_slices(rows.matrix, Design.of(fixed, True)), totals)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, True))

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: Evidence) -> Solved:
        return self._draw(rows, [sums], totals)

    def _draw(self, rows: Rows, slices: Iterable[np.ndarray], evidence: Evidence) -> Solved:
        # Every block draws the same hyperparameters, which saves a round.
        rng = np.random.default_rng([salt % 2**64 for salt in self.salts])
        precision, line = draw_prior(evidence.moments, rng, self.first)
        tau = rng.gamma((1 + self.ratings) / 2, 2 / (1 + evidence.squared_error))
        noise = normal_rows(rows.keys, len(precision), *self.salts)
        ridges = np.zeros((len(noise), 2))
        pulls = traits(rows.sizes) @ (line @ precision).astype(np.float32)
        means, draws, errors = solve_moments(slices, tau, precision, ridges, noise, pulls)
        return Solved(np.hstack([draws, means]), errors)


def sample(
    data: Dataset, units: Units, start: Pair, rank: int, saved_rank: int, burn_in: int, seed: int
) -> Iterator[Epoch]:
    (user_side, item_side), (users, items) = data.sides(units.ratings(data.history), rank), start
    count, average = data.shape.interactions, Average(data, saved_rank)
    errors = each(lambda rows: float(rows.sizes.sum()), user_side.rows)

    def draw(
        side: Side, own: Blocked, fixed: Blocked, errors: Blocked, sweep: int, which: int
    ) -> tuple[Blocked, ...]:
        sampler = Sampler(count, (seed, sweep, which), sweep == 0)
        both, errors = measured_half_step(
            side, sampler, own, fixed, each(Evidence.of, side.rows, own, errors)
        )
        return each(_half, both, 0), each(_half, both, 1), errors

    for sweep in itertools.count():
        items, item_means, errors = draw(item_side, items, users, errors, sweep, 1)
        users, user_means, errors = draw(user_side, users, items, errors, sweep, 0)
        # Where a mean can stand for a draw, it gives the same average with less noise.
        steady_items = each(lambda a, b: np.column_stack([a[:, :-1], b[:, -1]]), items, item_means)
        average = (average if sweep > burn_in else Average(data, saved_rank)).plus(
            user_means, steady_items, rank
        )
        del item_means, user_means, steady_items
        yield Epoch(each(lambda part: part / count, errors), partial(_summary, average, units, user_side))


def _half(both: np.ndarray, which: int) -> np.ndarray:
    return np.ascontiguousarray(np.hsplit(both, 2)[which])


def _summary(average: Average, units: Units, user_side: Side) -> Parameters:
    """The averaged model, and the prior under which a least-squares fold-in best mimics it."""
    rows = average.rows()
    user, item = mean_rows(rows)
    users, items = each(_centered, rows[0], user, item), each(_centered, rows[1], item, user)
    shift = float(user[-1] + item[-1] + user[:-1] @ item[:-1])
    shifted = each(lambda part: np.column_stack([part[:, :-1], part[:, -1] + np.float32(shift)]), items)
    slopes = half_step(user_side, Downhill(Penalty(0, 0, 0)), users, shifted)
    own, pulls = each(_squares, users, slopes, user_side.rows).total()
    # At a row's optimum, its errors pull as hard as the prior does.
    precision = np.sqrt((pulls + 1e-6) / (own + 1e-12))
    learned = replace(units, zero=units.zero + units.spread * shift).parameters(users, items)
    return replace(learned, shared=learned.shared | {"precision": precision.tolist()})


def _centered(rows: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Rows that average zero, so that an unknown id counts as a typical one."""
    factors, bias = around(rows[:, :-1], own[:-1], other[:-1])
    return np.column_stack([factors, bias + rows[:, -1] - np.float32(own[-1])])


def _squares(users: np.ndarray, slopes: np.ndarray, rows: Rows) -> np.ndarray:
    return np.square([users, slopes * rows.sizes[:, None]], dtype=float).sum(axis=1)
