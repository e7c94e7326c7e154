"""The prior of the context's values in Gibbs sampling.

The values of a column have a precision for their factors and one for their weights, each with a Gamma prior.
"""

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.tables import Table
from spark_rec.models.factorization.solvers.gibbs_priors import CONTEXTS, GibbsIteration, initial_ridges
from spark_rec.models.factorization.solvers.row_problems import RidgeProblem, by_part
from spark_rec.models.fm.features import Features, by_field

_SQUARES = 0.3  # what the prior adds to the sum of squares of a column's factors, and of its weights


def context_problem(
    iteration: GibbsIteration, values: Features, rows: Blocked[np.ndarray], noise_precision: Blocked[float]
) -> Blocked[RidgeProblem]:
    counts = np.array(list(values.fields.values()))
    squares = all_reduce(
        map_blocks(by_field, values.vocabulary, map_blocks(by_part, map_blocks(np.square, rows)), len(counts))
    )
    return map_blocks(_problem, iteration, values.vocabulary, rows, counts, squares, noise_precision)


def _problem(
    iteration: GibbsIteration,
    vocabulary: Table,
    rows: np.ndarray,
    counts: np.ndarray,
    squares: np.ndarray,
    noise_precision: float,
) -> RidgeProblem:
    size = rows.shape[1]
    ridges = iteration.rng(CONTEXTS).gamma(
        (1 + np.outer(counts, [size - 1, 1])) / 2, 2 / (_SQUARES + squares)
    )
    if not iteration.number:
        ridges[:] = initial_ridges(size)
    noise = iteration.noise(vocabulary["key"], size, CONTEXTS)
    return RidgeProblem(
        noise_precision, np.zeros((size, size)), ridges[vocabulary["field"]], np.zeros_like(rows), noise
    )
