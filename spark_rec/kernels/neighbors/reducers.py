"""The two reducers of similarity rows: each row's nearest candidates, and the nearest voters on a pair."""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.neighbors.pair_sums import Operands
from spark_rec.kernels.neighbors.similarity import Formula, Workspace, by_ranks, similarities
from spark_rec.kernels.selection import empty_heaps, keep_best, sort_heaps
from spark_rec.kernels.sparse import Csr

Best = tuple[np.ndarray, np.ndarray]
"""float64 scores and their indices, best first; -inf and -1 where candidates run out."""


def nearest(data: Operands, formula: Formula, size: int) -> Best:
    best = _heaps(len(data.sizes), size)
    _nearest(data, formula, Workspace.of(data, formula), by_ranks(formula), *best)
    sort_heaps(*best)
    return best


def nearest_voters(
    data: Operands, formula: Formula, rows: np.ndarray, targets: np.ndarray, voters: Csr, size: int
) -> Best:
    """Return the entries of `voters[target]` that are nearest to each pair's row. `rows` must ascend."""
    best, ranges = _heaps(len(rows), size), _VoterRanges.of(rows, targets, voters)
    _nearest_voters(data, formula, Workspace.of(data, formula), by_ranks(formula), ranges, *best)
    sort_heaps(*best)
    return best


def voters_among(given: Best, rows: np.ndarray, targets: np.ndarray, voters: Csr) -> Best:
    """Do as `nearest_voters` does, among the `given` neighbors of each row only."""
    best = _heaps(len(rows), given[0].shape[1])
    _voters_among(*given, _VoterRanges.of(rows, targets, voters), *best)
    sort_heaps(*best)
    return best


def _heaps(rows: int, size: int) -> Best:
    return empty_heaps(rows, max(size, 1), np.float64)


class _VoterRanges(NamedTuple):
    """A pair has a row, and the `voters` from its low to its high."""

    rows: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    voters: np.ndarray
    similarity: np.ndarray
    """Each candidate's similarity to the current row, and zero between rows. Index -1 is a spare place."""

    @classmethod
    def of(cls, rows: np.ndarray, targets: np.ndarray, voters: Csr) -> "_VoterRanges":
        bounds = voters.indptr[targets], voters.indptr[targets + 1]
        return cls(rows, *bounds, voters.indices.view(np.uint32), np.zeros(voters.width + 1))


@kernel
def _nearest(
    data: Operands,
    formula: Formula,
    workspace: Workspace,
    ranks: bool | None,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    for row in range(len(scores)):
        labels, values = similarities(row, data, formula, workspace, ranks)
        keep_best(values, labels, formula.threshold, scores, indices, row)


@kernel
def _nearest_voters(
    data: Operands,
    formula: Formula,
    workspace: Workspace,
    ranks: bool | None,
    ranges: _VoterRanges,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    pair, rows, similarity = 0, ranges.rows, ranges.similarity
    while pair < len(rows):
        row = np.int64(rows[pair])
        labels, values = similarities(row, data, formula, workspace, ranks)
        for at in range(len(labels)):
            similarity[np.uint32(labels[at])] = values[at]
        while pair < len(rows) and rows[pair] == row:
            _select_voters(ranges, pair, formula.threshold, scores, indices)
            pair += 1
        if len(labels) == len(data.labels):
            similarity.fill(0)
        else:
            for label in labels:
                similarity[label] = 0


@kernel
def _voters_among(
    values: np.ndarray, found: np.ndarray, ranges: _VoterRanges, scores: np.ndarray, indices: np.ndarray
) -> None:
    for pair, row in enumerate(ranges.rows):
        for at in range(found.shape[1]):
            ranges.similarity[found[row, at]] = values[row, at]
        _select_voters(ranges, pair, -np.inf, scores, indices)
        for other in found[row]:
            ranges.similarity[other] = 0


@kernel
def _select_voters(
    ranges: _VoterRanges, pair: int, threshold: float, scores: np.ndarray, indices: np.ndarray
) -> None:
    low, count = ranges.lows[pair], ranges.highs[pair] - ranges.lows[pair]
    values, entries = np.empty(count), np.empty(count, np.int32)
    for at in range(count):
        values[at], entries[at] = ranges.similarity[ranges.voters[np.uint64(low + at)]], low + at
    keep_best(values, entries, threshold, scores, indices, pair)
