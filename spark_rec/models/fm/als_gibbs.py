"""Alternating least squares and Gibbs sampling. An iteration updates the context values, the items and the
users by half-steps, and then the features of both sides by one step of their regressions.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from operator import truediv
from typing import Any

import numpy as np

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, column_of
from spark_rec.models.factorization.solvers.averaging import SampleAverage, principal
from spark_rec.models.factorization.solvers.gibbs_priors import GibbsIteration
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.row_problems import (
    RidgeProblem,
    draws_of,
    means_of,
    rao_blackwellized,
)
from spark_rec.models.fm.context_prior import context_problem
from spark_rec.models.fm.export import parameters, sampled_parameters
from spark_rec.models.fm.half_steps import HalfSteps, plan_half_steps
from spark_rec.models.fm.inputs import FMInputs, FMParameters, has_history
from spark_rec.models.fm.regression import Regression, id_weights, side_regressions
from spark_rec.models.training import Epoch

Problems = Sequence[Blocked[RidgeProblem]]
"""The problems of the users, of the items and of the context values."""


def alternate(inputs: FMInputs, rows: FMParameters, penalty: Penalty, shrinkage: float) -> Iterator[Epoch]:
    weights = [
        map_blocks(lambda table: id_weights(penalty, table["interactions"]), side) for side in inputs.tables
    ]
    regressions = side_regressions(inputs, rows, weights, shrinkage)
    half_steps, identity = plan_half_steps(inputs), np.eye(inputs.rank + 1, dtype=np.float32)

    def problem_of(table: Table, column: str, centers: np.ndarray) -> RidgeProblem:
        return RidgeProblem.penalized(penalty.ridges(table[column]), centers)

    while True:
        problems = [
            map_blocks(problem_of, inputs.tables[side], "interactions", regressions[side].described)
            for side in range(2)
        ]
        zero = map_blocks(np.zeros_like, rows.context_values)
        problems.append(map_blocks(problem_of, inputs.records.values.vocabulary, "size", zero))
        rows, _, errors = _update_rows(half_steps, problems, rows)
        rows, regressions = _update_features(regressions, problems, rows, [identity, identity])
        del problems, zero, _
        yield Epoch(map_blocks(truediv, errors, inputs.count), partial(parameters, inputs, rows))


def sample(
    inputs: FMInputs, rows: FMParameters, shrinkage: float, saved_rank: int, burn_in: int, seed: int
) -> Iterator[Epoch]:
    weights = [map_blocks(_unit_weights, side) for side in inputs.tables]
    regressions = side_regressions(inputs, rows, weights, shrinkage)
    sizes = [column_of(table, "interactions") for table in inputs.tables]
    sizes += [column_of(part.vocabulary, "size") for part in inputs.features]
    half_steps, average = plan_half_steps(inputs), SampleAverage(sizes, inputs.rank, saved_rank, principal)
    errors = map_blocks(lambda block: float(len(block.matrix.indices)), inputs.records.blocks)
    for number in itertools.count():
        iteration = GibbsIteration(seed, number)
        noise_precision = iteration.noise_precision(errors, inputs.count)
        problems = [
            iteration.problem(
                side, inputs.tables[side], rows[side], noise_precision, regressions[side].described
            )
            for side in range(2)
        ]
        problems.append(
            context_problem(iteration, inputs.records.values, rows.context_values, noise_precision)
        )
        rows, estimates, errors = _update_rows(half_steps, problems, rows)
        roots = [map_blocks(_precision_root, problem) for problem in problems[:2]]
        rows, regressions = _update_features(regressions, problems, rows, roots, (seed, number))
        average = (average if number > burn_in else average.emptied()).plus(*estimates, *rows[2:])
        del problems, noise_precision, estimates, roots
        yield Epoch(
            map_blocks(truediv, errors, inputs.count),
            partial(sampled_parameters, inputs, average, half_steps),
        )


def _update_rows(
    half_steps: HalfSteps, problems: Problems, rows: FMParameters
) -> tuple[FMParameters, tuple[Blocked[np.ndarray], Blocked[np.ndarray]], Blocked[float]]:
    """Return the new rows, low-variance estimates of the users' and the items' rows, and the errors."""
    rows = rows._replace(context_values=half_steps.context_values(problems[2], rows))
    items = half_steps.items(problems[1], rows)
    rows = rows._replace(items=map_blocks(draws_of, items))
    users, errors = half_steps.users(problems[0], rows)
    return (
        rows._replace(users=map_blocks(draws_of, users)),
        (map_blocks(means_of, users), map_blocks(rao_blackwellized, items)),
        errors,
    )


def _update_features(
    regressions: list[Regression],
    problems: Problems,
    rows: FMParameters,
    roots: list[Any],
    salts: tuple[int, ...] = (),
) -> tuple[FMParameters, list[Regression]]:
    """Take one step of the users' and of the items' regression, and return the rows with their features."""
    users, items = (
        regressions[side].step(map_blocks(_residuals, rows[side], problems[side]), roots[side], salts)
        for side in range(2)
    )
    return rows._replace(user_features=users.rows, item_features=items.rows), [users, items]


def _unit_weights(table: Table) -> np.ndarray:
    return np.repeat(has_history(table)[:, None], 2, axis=1).astype(np.float32)


def _residuals(rows: np.ndarray, problem: RidgeProblem) -> np.ndarray:
    return rows - problem.centers


def _precision_root(problem: RidgeProblem) -> np.ndarray:
    return np.linalg.cholesky(problem.precision).T.astype(np.float32)
