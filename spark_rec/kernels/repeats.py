"""One value for each cell that the input holds more than once, whatever the order of its rows."""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.sparse import Csr, sort_entries


def settle_repeats(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray | None,
    times: np.ndarray | None,
    shape: tuple[int, int],
    rule: str,
) -> Csr:
    """`rule` is `sum`, `mean`, `max` or `latest`. Values that tie for latest are averaged."""
    matrix = sort_entries(rows, columns, values, shape)
    first = _firsts(matrix)
    if first.all():
        return matrix

    bounds = np.flatnonzero(first)
    starts, data = bounds[:-1], matrix.data
    counted = np.ones(len(data), bool)
    if rule == "latest" and times is not None:
        times = times[group_repeats(rows, columns, shape).order]
        counted = times == np.repeat(np.maximum.reduceat(times, starts), np.diff(bounds))
    if rule == "max":
        settled = np.maximum.reduceat(data, starts)
    else:
        settled = np.add.reduceat(np.where(counted, data, 0), starts, dtype=np.float64)
        if rule != "sum":
            settled /= np.add.reduceat(counted, starts, dtype=np.int64)
    return matrix.where(first[:-1]).with_values(settled)


class Repeats(NamedTuple):
    """The input's rows in the order of their cells, and where each cell's rows start."""

    order: np.ndarray
    starts: np.ndarray

    def largest(self, per_row: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(per_row[self.order], self.starts)

    def mean(self, per_row: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
        """Weighted by the positive `sizes`: a return does not make a purchase recent."""
        shares = (
            np.ones(len(per_row)) if sizes is None else np.maximum(sizes[self.order], 0, dtype=float) + 1e-30
        )
        sums = np.add.reduceat(per_row[self.order] * shares, self.starts)
        return (sums / np.add.reduceat(shares, self.starts)).astype(np.float32)


def group_repeats(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Repeats:
    # The sort is stable and moves its values untouched, so it can carry positions in their place.
    matrix = sort_entries(rows, columns, np.arange(len(rows), dtype=np.int32).view(np.float32), shape)
    return Repeats(matrix.data.view(np.int32), np.flatnonzero(_firsts(matrix)[:-1]))


def _firsts(matrix: Csr) -> np.ndarray:
    """Return whether each entry starts a cell, and True for the end."""
    first = np.ones(len(matrix.indices) + 1, bool)
    np.not_equal(matrix.indices[1:], matrix.indices[:-1], out=first[1:-1])
    first[matrix.indptr] = True
    return first
