"""Pieces of inner loops over vectors that lie scattered in a table, as those of a sparse row's entries do.

A vector is named by its flat offset. Eight at a time share each load and store of the row's own vector, and
their sums do not wait for one another.
"""

from typing import Any

import numpy as np

from spark_rec.kernels.compile import inlined
from spark_rec.kernels.lanes import LANES, add, fma, load, mul, prefetch, splat, spread, store, totals

_LINE = 16  # float32 values in a cache line


@inlined
def fetch_vector(table: np.ndarray, start: int, size: int) -> None:
    """Start to bring a vector into the cache. An offset outside the table is harmless."""
    for offset in range(0, size, _LINE):
        prefetch(table, start + offset)


@inlined
def eight_starts(indices: np.ndarray, first: int, last: int, width: int) -> tuple[int, ...]:
    """Return where the vectors of eight entries start. Any past the entry `last` repeat that one."""
    return (
        indices[np.uint64(min(first, last))] * width,
        indices[np.uint64(min(first + 1, last))] * width,
        indices[np.uint64(min(first + 2, last))] * width,
        indices[np.uint64(min(first + 3, last))] * width,
        indices[np.uint64(min(first + 4, last))] * width,
        indices[np.uint64(min(first + 5, last))] * width,
        indices[np.uint64(min(first + 6, last))] * width,
        indices[np.uint64(min(first + 7, last))] * width,
    )


@inlined
def row_space(indptr: np.ndarray) -> np.ndarray:
    """Room for a number for each entry of the longest row, and for the rest of its last lanes."""
    longest = 0
    for row in range(len(indptr) - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    return np.zeros(longest + LANES, np.float32)


@inlined
def eight_dots(table: np.ndarray, starts: tuple[int, ...], own: np.ndarray, here: int, size: int) -> Any:
    """In each lane, the dot product of one of the vectors with that at the offset `here` of `own`."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
    for f in range(0, size, LANES):
        x = load(own, here + f)
        s0 = fma(load(table, starts[0] + f), x, s0)
        s1 = fma(load(table, starts[1] + f), x, s1)
        s2 = fma(load(table, starts[2] + f), x, s2)
        s3 = fma(load(table, starts[3] + f), x, s3)
        s4 = fma(load(table, starts[4] + f), x, s4)
        s5 = fma(load(table, starts[5] + f), x, s5)
        s6 = fma(load(table, starts[6] + f), x, s6)
        s7 = fma(load(table, starts[7] + f), x, s7)
    return totals((s0, s1, s2, s3, s4, s5, s6, s7))


@inlined
def add_eight(
    table: np.ndarray, starts: tuple[int, ...], scales: Any, out: np.ndarray, here: int, size: int
) -> None:
    """Add the vectors, each times its lane of `scales`, to that at the offset `here` of `out`."""
    c0, c1, c2, c3, c4, c5, c6, c7 = spread(scales)
    for f in range(0, size, LANES):
        even, odd = mul(c0, load(table, starts[0] + f)), mul(c1, load(table, starts[1] + f))
        even, odd = fma(c2, load(table, starts[2] + f), even), fma(c3, load(table, starts[3] + f), odd)
        even, odd = fma(c4, load(table, starts[4] + f), even), fma(c5, load(table, starts[5] + f), odd)
        even, odd = fma(c6, load(table, starts[6] + f), even), fma(c7, load(table, starts[7] + f), odd)
        store(out, here + f, add(load(out, here + f), add(even, odd)))
