"""The similarities of one row to every candidate that shares a column with it."""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.neighbors.pair_sums import ZERO, Operands, accumulate, difference, pearson, ratio
from spark_rec.kernels.neighbors.spearman import correlate_ranks

PRODUCT, JACCARD, EUCLIDEAN, CORATED_COSINE, CORATED_PEARSON, MSD, GAUSSIAN, MANHATTAN, SPEARMAN = range(9)
SUMS = {CORATED_COSINE: 4, CORATED_PEARSON: 7, MSD: 3, GAUSSIAN: 3, MANHATTAN: 3, SPEARMAN: 2}
"""How many sums a pair needs. The other formulas need one, or two if the overlap is counted apart."""

_LISTING_COST = 4  # of finding a pair again by its column, in terms of scoring a candidate with no overlap


class Formula(NamedTuple):
    kind: int
    sums: int
    min_overlap: float
    significance: float
    shrinkage: float
    constant: float
    """The bandwidth of GAUSSIAN, or what CORATED_COSINE adds to its denominator."""
    threshold: float


class Workspace(NamedTuple):
    """Room for one row at a time. `sums` is zero between rows."""

    sums: np.ndarray
    marks: np.ndarray
    """The last row that met each candidate."""
    slots: np.ndarray
    """Every slot, in order."""
    found: np.ndarray
    """The slots that a row met, if they are few. What is known of them is then copied side by side."""
    found_sums: np.ndarray
    found_sizes: np.ndarray
    found_labels: np.ndarray
    overlaps: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, data: Operands, formula: Formula) -> "Workspace":
        count = len(data.labels)
        listed = count // _LISTING_COST + 1
        return cls(
            sums=np.zeros(count * formula.sums),
            marks=np.full(count, -1, np.int32),
            slots=np.arange(count, dtype=np.uint32),
            found=np.empty(listed, np.uint32),
            found_sums=np.empty(listed * formula.sums),
            found_sizes=np.empty(listed),
            found_labels=np.empty(listed, np.int32),
            overlaps=np.empty(count),
            scores=np.empty(count),
        )


def by_ranks(formula: Formula) -> bool | None:
    """Return None unless ranks are needed, so that Numba does not compile the slow Spearman code."""
    return formula.kind == SPEARMAN or None


@kernel
def similarities(
    row: int, data: Operands, formula: Formula, room: Workspace, ranks: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Some candidates' labels and scores, which last until the next row.

    A candidate whose score is 0, or is not above the threshold, is no neighbor.
    """
    work = accumulate(row, data, formula.sums, formula.kind == MANHATTAN, room.sums)
    # EUCLIDEAN is positive even without overlap.
    apart = formula.kind == EUCLIDEAN and data.indptr[row + 1] > data.indptr[row]
    everyone = apart or work * _LISTING_COST > len(room.slots)
    found = room.slots if everyone else room.found[: _list_met(row, data, room.marks, room.found)]
    if ranks is not None:
        correlate_ranks(row, data, work, room.sums, found)
    sums, sizes, labels, itself = room.sums, data.candidate_sizes, data.labels, data.selves[row]
    if not everyone:
        sums, sizes, labels, itself = room.found_sums, room.found_sizes, room.found_labels[: len(found)], -1
        for at, other in enumerate(found):
            itself = at if other == data.selves[row] else itself
            sizes[at], labels[at] = data.candidate_sizes[other], data.labels[other]
            for term in range(formula.sums):
                sums[at * formula.sums + term] = room.sums[other * formula.sums + term]
                room.sums[other * formula.sums + term] = 0
    scores = room.scores[: len(found)]
    _score(formula, sums, data.sizes[row], sizes, scores)
    _weigh(formula, sums, room.overlaps, scores)
    if itself >= 0:
        scores[itself] = 0
    if everyone:
        sums.fill(0)
    return labels, scores


@inlined
def _list_met(row: int, data: Operands, marks: np.ndarray, found: np.ndarray) -> int:
    count, starts, others = 0, data.starts, data.candidates
    for entry in range(data.indptr[row], data.indptr[row + 1]):
        column = data.columns[entry]
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            found[np.uint64(count)] = others[at]
            count += marks[others[at]] != row
            marks[others[at]] = row
    return count


@inlined
def _score(formula: Formula, sums: np.ndarray, own: float, sizes: np.ndarray, scores: np.ndarray) -> None:
    """The defaults have loops of their own, which are simple enough to become vector instructions."""
    kind, width, constant = formula.kind, formula.sums, formula.constant
    if kind == PRODUCT and width == 1:
        for at in range(len(scores)):
            scores[at] = sums[at] * (own * sizes[at])
    elif kind == PRODUCT:
        for at in range(len(scores)):
            scores[at] = sums[2 * at + 1] * (own * sizes[at])
    elif kind == CORATED_COSINE:
        for at in range(len(scores)):
            scores[at] = ratio(sums[4 * at + 1], np.sqrt(sums[4 * at + 2] * sums[4 * at + 3]), constant)
    else:
        for at in range(len(scores)):
            first, last = at * width, sums[(at + 1) * width - 1]
            if kind == CORATED_PEARSON:
                scores[at] = pearson(sums, first)
            elif kind == JACCARD:
                scores[at] = ratio(last, own + sizes[at] - last, 0.0)
            elif kind == EUCLIDEAN:
                scores[at] = 1 / (1 + np.sqrt(difference(own + sizes[at], 2 * last)))
            elif kind == SPEARMAN:
                scores[at] = last
            elif sums[first + 1] < ZERO:
                scores[at] = 0
            elif kind == GAUSSIAN:
                scores[at] = np.exp(-last / sums[first + 1] / (2 * constant * constant))
            else:
                scores[at] = 1 / (1 + last / sums[first + 1])


@inlined
def _weigh(formula: Formula, sums: np.ndarray, overlaps: np.ndarray, scores: np.ndarray) -> None:
    """Scale the scores by their overlaps. A lone sum is the overlap itself, if anything asks for that."""
    if formula.sums > 1:
        for at in range(len(scores)):
            overlaps[at] = overlap = sums[np.uint64(at * formula.sums)]
            scores[at] *= overlap >= formula.min_overlap
    counts = overlaps if formula.sums > 1 else sums
    if formula.significance:
        for at in range(len(scores)):
            scores[at] *= min(counts[at], formula.significance) / formula.significance
    if formula.shrinkage:
        for at in range(len(scores)):
            scores[at] *= counts[at] / (counts[at] + formula.shrinkage)
