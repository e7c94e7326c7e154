"""The prior of the context's values in Gibbs sampling.

The values of a column have a precision for their factors and one for their weights, each with a Gamma prior.
"""

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.tables import Table
from spark_rec.models.factorization.solvers.priors import CONTEXTS, Sweep, first_ridges
from spark_rec.models.factorization.solvers.problems import Problem, by_part
from spark_rec.models.fm.features import Features, by_field

_SQUARES = 0.3  # what the prior adds to the sum of squares of a column's factors, and of its weights


def context_problem(
    sweep: Sweep, values: Features, rows: Blocked[np.ndarray], weight: Blocked[float]
) -> Blocked[Problem]:
    counts = np.array(list(values.fields.values()))
    squares = all_reduce(
        map_blocks(by_field, values.vocabulary, map_blocks(by_part, map_blocks(np.square, rows)), len(counts))
    )
    return map_blocks(_problem, sweep, values.vocabulary, rows, counts, squares, weight)


def _problem(
    sweep: Sweep, vocabulary: Table, rows: np.ndarray, counts: np.ndarray, squares: np.ndarray, weight: float
) -> Problem:
    size = rows.shape[1]
    ridges = sweep.rng(CONTEXTS).gamma((1 + np.outer(counts, [size - 1, 1])) / 2, 2 / (_SQUARES + squares))
    if not sweep.number:
        ridges[:] = first_ridges(size)
    noise = sweep.noise(vocabulary["key"], size, CONTEXTS)
    return Problem(weight, np.zeros((size, size)), ridges[vocabulary["field"]], np.zeros_like(rows), noise)
