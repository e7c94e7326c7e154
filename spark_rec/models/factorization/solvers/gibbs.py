"""Bayesian matrix factorization by Gibbs sampling: a least-squares half-step plus noise.

Each iteration draws the priors (`gibbs_priors.py`), then the items' rows, then the users'. The model is the
average of the samples' predictions (`averaging.py`).

Salakhutdinov and Mnih, "Bayesian Probabilistic Matrix Factorization using Markov Chain Monte Carlo",
ICML 2008.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import truediv

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.half_step import Side
from spark_rec.engine.tables import column_of
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.centering import center_factors, mean_rows
from spark_rec.models.factorization.scaling import Pair, Scaler
from spark_rec.models.factorization.solvers.averaging import SampleAverage, truncation
from spark_rec.models.factorization.solvers.gibbs_priors import ITEMS, USERS, GibbsIteration
from spark_rec.models.factorization.solvers.row_problems import (
    GradientProblem,
    draws_of,
    matching_precision,
    means_of,
    rao_blackwellized,
    solve_side,
)
from spark_rec.models.training import Epoch


def sample(
    data: Dataset, scaler: Scaler, start: Pair, rank: int, saved_rank: int, burn_in: int, seed: int
) -> Iterator[Epoch]:
    (user_side, item_side), (users, items) = data.sides(scaler.ratings(data.history), rank), start
    sizes = [column_of(table, "interactions") for table in (data.users, data.items)]
    count, average = data.shape.interactions, SampleAverage(sizes, rank, saved_rank, truncation)
    errors = map_blocks(lambda rows: float(rows.sizes.sum()), user_side.rows)
    for number in itertools.count():
        iteration = GibbsIteration(seed, number)
        noise_precision = iteration.noise_precision(errors, count)
        of_items = solve_side(item_side, iteration.problem(ITEMS, data.items, items, noise_precision), users)[
            0
        ]
        items, problem = (
            map_blocks(draws_of, of_items),
            iteration.problem(USERS, data.users, users, noise_precision),
        )
        of_users, errors = solve_side(user_side, problem, items)
        users = map_blocks(draws_of, of_users)
        average = average if number > burn_in else average.emptied()
        average = average.plus(map_blocks(means_of, of_users), map_blocks(rao_blackwellized, of_items))
        del noise_precision, problem, of_items, of_users
        yield Epoch(
            map_blocks(truediv, errors, count),
            partial(_averaged_model, average, scaler, user_side, data.shape.users),
        )


def _averaged_model(average: SampleAverage, scaler: Scaler, user_side: Side, count: int) -> Parameters:
    """Return the averaged model, with the prior under which a least-squares fold-in best matches it."""
    rows = average.rows()
    user, item = mean_rows(rows)
    users, items = map_blocks(_centered, rows[0], user, item), map_blocks(_centered, rows[1], item, user)
    shift = float(user[-1] + item[-1] + user[:-1] @ item[:-1])
    shifted = map_blocks(lambda part: np.column_stack([part[:, :-1], part[:, -1] + np.float32(shift)]), items)
    gradients = solve_side(user_side, map_blocks(GradientProblem, users), shifted)[0]
    precision = matching_precision(*map_blocks(_squares, users, gradients).total() / count)
    learned = replace(scaler, offset=scaler.offset + scaler.spread * shift).parameters(users, items)
    return replace(learned, shared=learned.shared | {"precision": precision.tolist()})


def _centered(rows: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return rows that average zero, so that an unknown id counts as an average one."""
    factors, bias = center_factors(rows[:, :-1], own[:-1], other[:-1])
    return np.column_stack([factors, bias + rows[:, -1] - np.float32(own[-1])])


def _squares(users: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    return np.square([users, gradients], dtype=float).sum(axis=1)
