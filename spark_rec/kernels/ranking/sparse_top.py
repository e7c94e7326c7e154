"""Rows of a product of two sparse matrices: their top N, some of their cells, or all of them.

A cell adds up in the order of the left row's entries, so it is the same whichever other rows and columns
are computed beside it. The entries of a row may be in any order.
"""

from typing import Any

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.scatter_add import add_scaled, by_frequency, look_ahead
from spark_rec.kernels.selection import empty_heaps, keep_best, offer, sort_heaps
from spark_rec.kernels.sparse import Csr, recode

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]

_WALKING_COST = 16  # of finding a sum again by its term, in terms of scanning one


def sparse_top(left: Csr, right: Csr, excluded: Csr, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best positive scores and their columns, best first, padded with -inf and -1."""
    scores, indices = empty_heaps(len(left), min(size, right.width))
    if scores.size:
        labels, slots = by_frequency(right)
        hidden, sums = (excluded.indptr, recode(excluded.indices, slots)), np.zeros(right.width, np.float32)
        _top(arrays_of(left), arrays_of(right, slots), *hidden, labels, sums, scores, indices)
        sort_heaps(scores, indices)
    return scores, indices


def row_top(matrix: Csr, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's largest values and their columns, best first; -inf and -1 where they run out."""
    scores, indices = empty_heaps(len(matrix), size)
    if scores.size:
        _row_top(matrix.indptr, matrix.indices, matrix.data, scores, indices)
        sort_heaps(scores, indices)
    return scores, indices


def product_cells(left: Csr, right: Csr, cells: Csr, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the product's distinct `cells`, and the left entries behind each one's largest `terms`."""
    sums = np.zeros(len(cells.indices), np.float32)
    scores, entries = empty_heaps(len(sums), terms)
    _cells(arrays_of(left), arrays_of(right), right.width, cells.indptr, cells.indices, sums, scores, entries)
    sort_heaps(scores, entries)
    return sums, entries


def product_rows(left: Csr, right: Csr) -> np.ndarray:
    """Return the product as a dense array, for a few rows at a time."""
    rows, factors = np.zeros((len(left), right.width), np.float32), (arrays_of(left), arrays_of(right))
    for row, sums in enumerate(rows):
        add_row(*factors, row, sums)
    return rows


def arrays_of(matrix: Csr, slots: np.ndarray | None = None) -> Arrays:
    """With unsigned indices, which are the columns' `slots` if there are any."""
    indices = matrix.indices.view(np.uint32) if slots is None else recode(matrix.indices, slots)
    return matrix.indptr, indices, matrix.values_or_empty


@inlined
def _value(values: np.ndarray, at: int) -> Any:
    return values[at] if len(values) else np.float32(1)


@kernel
def add_row(left: Arrays, right: Arrays, row: int, sums: np.ndarray) -> int:
    """Add one row of the product, and return the number of terms."""
    (indptr, middles, weights), (starts, columns, values), work = left, right, 0
    for entry in range(indptr[row], indptr[row + 1]):
        look_ahead(middles, entry, starts, columns, values)
        middle = middles[entry]
        add_scaled(sums, columns, values, starts[middle], starts[middle + 1], _value(weights, entry))
        work += starts[middle + 1] - starts[middle]
    return work


@kernel
def _top(
    left: Arrays,
    right: Arrays,
    bounds: np.ndarray,
    excluded: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    (indptr, middles, _), (starts, columns, _) = left, right
    for row in range(len(scores)):
        work = add_row(left, right, row, sums)
        for at in range(bounds[row], bounds[row + 1]):
            sums[excluded[at]] = 0
        if work * _WALKING_COST > len(sums):
            keep_best(sums, labels, 0.0, scores, indices, row)
            sums.fill(0)
        else:
            for entry in range(indptr[row], indptr[row + 1]):
                for at in range(np.uint64(starts[middles[entry]]), np.uint64(starts[middles[entry] + 1])):
                    if sums[columns[at]] >= scores[row, 0] and sums[columns[at]] > 0:
                        offer(scores, indices, row, sums[columns[at]], labels[columns[at]])
                    sums[columns[at]] = 0


@kernel
def _row_top(
    indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, scores: np.ndarray, indices: np.ndarray
) -> None:
    for row in range(len(scores)):
        for at in range(indptr[row], indptr[row + 1]):
            offer(scores, indices, row, values[at], columns[at])


@kernel
def _cells(
    left: Arrays,
    right: Arrays,
    width: int,
    bounds: np.ndarray,
    asked: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
    entries: np.ndarray,
) -> None:
    (indptr, middles, weights), (starts, columns, values) = left, right
    cell_of = np.full(width, -1, np.int64)
    for row in range(len(bounds) - 1):
        if bounds[row] == bounds[row + 1]:
            continue
        for cell in range(bounds[row], bounds[row + 1]):
            cell_of[asked[cell]] = cell
        for entry in range(indptr[row], indptr[row + 1]):
            for at in range(starts[middles[entry]], starts[middles[entry] + 1]):
                cell = cell_of[columns[at]]
                if cell >= bounds[row]:  # what earlier rows left here is smaller
                    term = _value(weights, entry) * _value(values, at)
                    sums[cell] += term
                    if term > 0 and scores.shape[1]:
                        offer(scores, entries, cell, term, entry)
