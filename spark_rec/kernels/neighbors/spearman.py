"""Spearman's correlation, which needs each pair's shared values side by side and not just their sums."""

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.neighbors.pair_sums import Operands, add_terms, moments, pearson
from spark_rec.kernels.selection import replace_worst, sort_heaps


@kernel
def correlate_ranks(row: int, data: Operands, work: int, sums: np.ndarray, found: np.ndarray) -> None:
    """Each of the `found` has its overlap as its first sum, and gets its correlation as its second."""
    xs, ys, ws, totals, free = np.empty(work), np.empty(work), np.empty(work), np.empty(7), 0.0
    room = (1, data.indptr[row + 1] - data.indptr[row])
    scores, places = np.empty(room), np.zeros(room, np.int32)
    for other in found:
        sums[2 * other + 1] = free
        free += sums[2 * other]
    for entry in range(data.indptr[row], data.indptr[row + 1]):
        column = data.columns[entry]
        for at in range(data.starts[column], data.starts[column + 1]):
            cursor = 2 * data.candidates[at] + 1
            to = int(sums[cursor])
            xs[to], ys[to], ws[to] = data.values[entry], data.candidate_values[at], data.weights[column]
            sums[cursor] += 1
    for other in found:
        high = int(sums[2 * other + 1])
        low = high - int(sums[2 * other])
        totals[:] = 0
        if high - low > 1:
            _rank(xs[low:high], scores, places)
            _rank(ys[low:high], scores, places)
            for at in range(low, high):
                add_terms(totals, 0, moments(ws[at], xs[at], ys[at]))
        sums[2 * other + 1] = pearson(totals, 0)


@kernel
def _rank(values: np.ndarray, scores: np.ndarray, places: np.ndarray) -> None:
    """Replace values by their ranks. Ties share their average rank. The other arrays are room for a heap."""
    size = len(values)
    scores[0, :size] = -np.inf
    for at in range(size):
        replace_worst(scores, places, 0, size, values[at], at)
    sort_heaps(scores[:, :size], places[:, :size])
    low = 0
    for high in range(1, size + 1):
        if high == size or scores[0, high] != scores[0, low]:
            for at in range(low, high):
                values[places[0, at]] = (low + high) / 2
            low = high
