"""Adding a multiple of a sparse row to dense sums: the inner loop of similarities and of sparse scores."""

from typing import Any

import numpy as np

from spark_rec.kernels.compile import inlined
from spark_rec.kernels.lanes import prefetch
from spark_rec.kernels.sparse import Csr, narrowed, tally

_BOUNDS_AHEAD, _ROW_AHEAD = 8, 3  # entries between asking for memory and reading it
_LINE, _LINES = 64, 8  # bytes, and lines of a row to ask for; past those, the processor sees the pattern


def by_frequency(matrix: Csr) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns, fullest first so that their sums share cache lines, and each one's slot.

    Slots are unsigned, which spares the inner loops a test for a negative index.
    """
    columns = np.argsort(-tally(matrix.indices, matrix.width), kind="stable").astype(np.int32)
    return columns, narrowed(np.argsort(columns).astype(np.uint32), matrix.width)


@inlined
def look_ahead(
    rows: np.ndarray, entry: int, starts: np.ndarray, slots: np.ndarray, values: np.ndarray
) -> int:
    """Start to bring in the `rows` that come after `entry`. Returns the farthest of them."""
    near, far = rows[min(entry + _ROW_AHEAD, len(rows) - 1)], rows[min(entry + _BOUNDS_AHEAD, len(rows) - 1)]
    prefetch(starts, far)
    low, high = starts[near], starts[near + 1]
    _ask_for(slots, low, high)
    if len(values):
        _ask_for(values, low, high)
    return far


@inlined
def _ask_for(entries: np.ndarray, low: int, high: int) -> None:
    """The loop has a fixed length, which the processor can foresee."""
    step = _LINE // entries.itemsize
    for line in range(_LINES):
        prefetch(entries, min(low + line * step, high))


@inlined
def add_scaled(
    sums: np.ndarray, slots: np.ndarray, values: np.ndarray, low: int, high: int, weight: Any
) -> None:
    """`values` is empty where all are 1. A row's slots are distinct, so four sums can be read at once."""
    at, end, one, two, three = np.uint64(low), np.uint64(high), np.uint64(1), np.uint64(2), np.uint64(3)
    p = q = r = s = weight
    while at + three < end:
        a, b, c, d = slots[at], slots[at + one], slots[at + two], slots[at + three]
        if len(values):
            p, q = weight * values[at], weight * values[at + one]
            r, s = weight * values[at + two], weight * values[at + three]
        sums[a], sums[b], sums[c], sums[d] = sums[a] + p, sums[b] + q, sums[c] + r, sums[d] + s
        at += two + two
    for rest in range(at, end):
        sums[slots[rest]] += weight * values[rest] if len(values) else weight
