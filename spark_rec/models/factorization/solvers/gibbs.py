"""Bayesian matrix factorization by Gibbs sampling: a least-squares half-step plus noise.

Each sweep draws the priors (`priors.py`), then the items' rows, then the users'. The model is the average of
the sweeps' predictions (`averaging.py`).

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
from spark_rec.models.factorization.centering import around, mean_rows
from spark_rec.models.factorization.solvers.averaging import Average, truncation
from spark_rec.models.factorization.solvers.priors import ITEMS, USERS, Sweep
from spark_rec.models.factorization.solvers.problems import (
    Gradients,
    best,
    drawn,
    mimicking,
    solve_side,
    steady,
)
from spark_rec.models.factorization.units import Pair, Units
from spark_rec.models.training import Epoch


def sample(
    data: Dataset, units: Units, start: Pair, rank: int, saved_rank: int, burn_in: int, seed: int
) -> Iterator[Epoch]:
    (user_side, item_side), (users, items) = data.sides(units.ratings(data.history), rank), start
    sizes = [column_of(table, "interactions") for table in (data.users, data.items)]
    count, average = data.shape.interactions, Average(sizes, rank, saved_rank, truncation)
    errors = map_blocks(lambda rows: float(rows.sizes.sum()), user_side.rows)
    for number in itertools.count():
        sweep = Sweep(seed, number)
        weight = sweep.weight(errors, count)
        of_items = solve_side(item_side, sweep.problem(ITEMS, data.items, items, weight), users)[0]
        items, problem = map_blocks(drawn, of_items), sweep.problem(USERS, data.users, users, weight)
        of_users, errors = solve_side(user_side, problem, items)
        users = map_blocks(drawn, of_users)
        average = average if number > burn_in else average.emptied()
        average = average.plus(map_blocks(best, of_users), map_blocks(steady, of_items))
        del weight, problem, of_items, of_users
        yield Epoch(
            map_blocks(truediv, errors, count), partial(_summary, average, units, user_side, data.shape.users)
        )


def _summary(average: Average, units: Units, user_side: Side, count: int) -> Parameters:
    """The averaged model, and the prior under which a least-squares fold-in best mimics it."""
    rows = average.rows()
    user, item = mean_rows(rows)
    users, items = map_blocks(_centered, rows[0], user, item), map_blocks(_centered, rows[1], item, user)
    shift = float(user[-1] + item[-1] + user[:-1] @ item[:-1])
    shifted = map_blocks(lambda part: np.column_stack([part[:, :-1], part[:, -1] + np.float32(shift)]), items)
    slopes = solve_side(user_side, map_blocks(Gradients, users), shifted)[0]
    precision = mimicking(*map_blocks(_squares, users, slopes).total() / count)
    learned = replace(units, zero=units.zero + units.spread * shift).parameters(users, items)
    return replace(learned, shared=learned.shared | {"precision": precision.tolist()})


def _centered(rows: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Rows that average zero, so that an unknown id counts as a typical one."""
    factors, bias = around(rows[:, :-1], own[:-1], other[:-1])
    return np.column_stack([factors, bias + rows[:, -1] - np.float32(own[-1])])


def _squares(users: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return np.square([users, slopes], dtype=float).sum(axis=1)
