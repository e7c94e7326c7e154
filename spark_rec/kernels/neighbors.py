"""The two reducers of similarity rows: each row's nearest candidates, and the nearest voters on a pair."""

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.pair_sums import Operands
from spark_rec.kernels.selection import empty_heaps, keep_best, sort_heaps
from spark_rec.kernels.similarity import Formula, Workspace, by_ranks, similarities
from spark_rec.kernels.sparse import Csr

Best = tuple[np.ndarray, np.ndarray]
"""float64 scores and their indices, best first; -inf and -1 where candidates run out."""


def nearest(data: Operands, formula: Formula, size: int) -> Best:
    best = empty_heaps(len(data.sizes), max(size, 1), np.float64)
    _nearest(data, formula, Workspace.of(data, formula), by_ranks(formula), *best)
    sort_heaps(*best)
    return best


def nearest_voters(
    data: Operands, formula: Formula, rows: np.ndarray, targets: np.ndarray, voters: Csr, size: int
) -> Best:
    """For each pair, the entries of `voters[target]` that are nearest to its row. `rows` must ascend."""
    best, room = empty_heaps(len(rows), max(size, 1), np.float64), Workspace.of(data, formula)
    polls = _polls(targets, voters)
    _nearest_voters(data, formula, room, by_ranks(formula), rows, np.zeros(voters.width), *polls, *best)
    sort_heaps(*best)
    return best


def voters_among(given: Best, rows: np.ndarray, targets: np.ndarray, voters: Csr) -> Best:
    """As `nearest_voters`, among the `given` neighbors of each row only."""
    best = empty_heaps(len(rows), max(given[0].shape[1], 1), np.float64)
    nearness = np.zeros(voters.width + 1)  # the spare place is where index -1 lands
    _voters_among(*given, rows, nearness, *_polls(targets, voters), *best)
    sort_heaps(*best)
    return best


def _polls(targets: np.ndarray, voters: Csr) -> tuple[np.ndarray, ...]:
    return voters.indptr[targets], voters.indptr[targets + 1], voters.indices.view(np.uint32)


@kernel
def _nearest(
    data: Operands,
    formula: Formula,
    room: Workspace,
    ranks: bool | None,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    for row in range(len(scores)):
        labels, values = similarities(row, data, formula, room, ranks)
        keep_best(values, labels, formula.threshold, scores, indices, row)


@kernel
def _nearest_voters(
    data: Operands,
    formula: Formula,
    room: Workspace,
    ranks: bool | None,
    rows: np.ndarray,
    nearness: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    voters: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    pair = 0
    while pair < len(rows):
        row = np.int64(rows[pair])
        labels, values = similarities(row, data, formula, room, ranks)
        for at in range(len(labels)):
            nearness[np.uint32(labels[at])] = values[at]
        while pair < len(rows) and rows[pair] == row:
            _poll(nearness, voters, lows[pair], highs[pair], formula.threshold, scores, indices, pair)
            pair += 1
        if len(labels) == len(nearness):
            nearness.fill(0)
        else:
            for label in labels:
                nearness[label] = 0


@kernel
def _voters_among(
    values: np.ndarray,
    found: np.ndarray,
    rows: np.ndarray,
    nearness: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    voters: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    for pair in range(len(rows)):
        for at in range(found.shape[1]):
            nearness[found[rows[pair], at]] = values[rows[pair], at]
        _poll(nearness, voters, lows[pair], highs[pair], -np.inf, scores, indices, pair)
        for other in found[rows[pair]]:
            nearness[other] = 0


@inlined
def _poll(
    nearness: np.ndarray,
    voters: np.ndarray,
    low: int,
    high: int,
    threshold: float,
    scores: np.ndarray,
    indices: np.ndarray,
    pair: int,
) -> None:
    values, entries = np.empty(high - low), np.empty(high - low, np.int32)
    for at in range(high - low):
        values[at], entries[at] = nearness[voters[np.uint64(low + at)]], low + at
    keep_best(values, entries, threshold, scores, indices, pair)
