"""Alternating least squares and Gibbs sampling. A sweep moves the context values, the items and the users by
half-steps, and then the features of both sides by one step of their regressions.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from operator import truediv

import numpy as np

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, column_of
from spark_rec.models.factorization.solvers.averaging import Average, principal
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.priors import Sweep
from spark_rec.models.factorization.solvers.problems import Problem, best, drawn, steady
from spark_rec.models.fm.inputs import FMInputs, FMParameters, has_history
from spark_rec.models.fm.priors import context_problem
from spark_rec.models.fm.ratings import Ratings, lay_out
from spark_rec.models.fm.regression import Regression, id_weights
from spark_rec.models.fm.summary import parameters, sampled_parameters
from spark_rec.models.training import Epoch

Problems = Sequence[Blocked[Problem]]
"""Of the users, of the items and of the context values."""


def alternate(inputs: FMInputs, rows: FMParameters, penalty: Penalty, shrinkage: float) -> Iterator[Epoch]:
    weights = [
        map_blocks(lambda table: id_weights(penalty, table["interactions"]), side) for side in inputs.tables
    ]
    fits = [Regression.of(inputs.sides[at], weights[at], shrinkage, rows[2 + at]) for at in range(2)]
    ratings, plain = lay_out(inputs), np.eye(inputs.rank + 1, dtype=np.float32)

    def posed(table: Table, column: str, centers: np.ndarray) -> Problem:
        return Problem.penalized(penalty.ridges(table[column]), centers)

    while True:
        problems = [
            map_blocks(posed, inputs.tables[at], "interactions", fits[at].described) for at in range(2)
        ]
        still = map_blocks(np.zeros_like, rows.context_values)
        problems.append(map_blocks(posed, inputs.records.values.vocabulary, "size", still))
        rows, _, errors = _half_steps(ratings, problems, rows)
        fits = [fits[at].step(map_blocks(_residuals, rows[at], problems[at]), plain) for at in range(2)]
        rows = rows._replace(user_features=fits[0].rows, item_features=fits[1].rows)
        del problems, still, _
        yield Epoch(map_blocks(truediv, errors, inputs.count), partial(parameters, inputs, rows))


def sample(
    inputs: FMInputs, rows: FMParameters, shrinkage: float, saved_rank: int, burn_in: int, seed: int
) -> Iterator[Epoch]:
    weights = [map_blocks(_once_each, side) for side in inputs.tables]
    fits = [Regression.of(inputs.sides[at], weights[at], shrinkage, rows[2 + at]) for at in range(2)]
    sizes = [column_of(table, "interactions") for table in inputs.tables]
    sizes += [column_of(part.vocabulary, "size") for part in inputs.features]
    ratings, average = lay_out(inputs), Average(sizes, inputs.rank, saved_rank, principal)
    errors = map_blocks(lambda block: float(len(block.matrix.indices)), inputs.records.blocks)
    for number in itertools.count():
        sweep = Sweep(seed, number)
        weight = sweep.weight(errors, inputs.count)
        problems = [
            sweep.problem(at, inputs.tables[at], rows[at], weight, fits[at].described) for at in range(2)
        ]
        problems.append(context_problem(sweep, inputs.records.values, rows.context_values, weight))
        rows, calm, errors = _half_steps(ratings, problems, rows)
        fits = [
            fits[at].step(
                map_blocks(_residuals, rows[at], problems[at]),
                map_blocks(_root, problems[at]),
                (seed, number),
            )
            for at in range(2)
        ]
        rows = rows._replace(user_features=fits[0].rows, item_features=fits[1].rows)
        average = (average if number > burn_in else average.emptied()).plus(*calm, *rows[2:])
        del problems, weight, calm
        yield Epoch(
            map_blocks(truediv, errors, inputs.count), partial(sampled_parameters, inputs, average, ratings)
        )


def _half_steps(
    ratings: Ratings, problems: Problems, rows: FMParameters
) -> tuple[FMParameters, tuple[Blocked[np.ndarray], Blocked[np.ndarray]], Blocked[float]]:
    """The new rows; the users' and the items' with optima wherever those can stand for draws; the errors."""
    rows = rows._replace(context_values=ratings.context_values(problems[2], rows))
    items = ratings.items(problems[1], rows)
    rows = rows._replace(items=map_blocks(drawn, items))
    users, errors = ratings.users(problems[0], rows)
    return (
        rows._replace(users=map_blocks(drawn, users)),
        (map_blocks(best, users), map_blocks(steady, items)),
        errors,
    )


def _once_each(table: Table) -> np.ndarray:
    return np.repeat(has_history(table)[:, None], 2, axis=1).astype(np.float32)


def _residuals(rows: np.ndarray, problem: Problem) -> np.ndarray:
    return rows - problem.centers


def _root(problem: Problem) -> np.ndarray:
    return np.linalg.cholesky(problem.precision).T.astype(np.float32)
