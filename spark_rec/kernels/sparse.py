"""Compressed sparse rows, and the linear-time rearrangements that build blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_rec.kernels.compile import kernel


@dataclass(frozen=True)
class Csr:
    """A sparse matrix in which a stored zero is a real entry."""

    indptr: np.ndarray
    """int64: row r owns the entries from `indptr[r]` up to `indptr[r + 1]`."""
    indices: np.ndarray
    """int32: the column of each entry, ascending within a row."""
    values: np.ndarray | None
    """float32, or None when every value is 1."""
    width: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.indptr, narrowed(self.indices, self.width), self.values, self.width)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def data(self) -> np.ndarray:
        """`values`, with the ones written out."""
        return np.ones(len(self.indices), np.float32) if self.values is None else self.values

    def entry_rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def row_sums(self, per_entry: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(self))
        filled = np.flatnonzero(self.sizes)
        sums[filled] = np.add.reduceat(per_entry, self.indptr[filled], dtype=np.float64)
        return sums

    def with_values(self, values: np.ndarray | None) -> "Csr":
        if values is None or (values == 1).all():
            return replace(self, values=None)
        return replace(self, values=values.astype(np.float32, copy=False))

    def where(self, keep: np.ndarray) -> "Csr":
        """The same rows and columns, with only the entries marked in `keep`."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return self._pick(np.searchsorted(kept, self.indptr), kept)

    def take(self, rows: np.ndarray) -> "Csr":
        """The given rows, in that order. Row -1 is an empty one."""
        sizes = np.append(self.sizes, 0)[rows]
        indptr = np.concatenate([[0], np.cumsum(sizes)])
        return self._pick(indptr, np.repeat(self.indptr[rows] - indptr[:-1], sizes) + np.arange(indptr[-1]))

    def renumbered(self, columns: np.ndarray, width: int) -> "Csr":
        """Column c becomes `columns[c]`, or is dropped where that is -1. `columns` must keep the order."""
        moved = replace(self, indices=recode(self.indices, columns), width=width)
        return moved if columns.min(initial=0) >= 0 else moved.where(moved.indices >= 0)

    def transposed(self) -> "Csr":
        indptr, indices, values = _bucket(self.indices, self.entry_rows(), _or_empty(self.values), self.width)
        return Csr(indptr, indices, None if self.values is None else values, len(self))

    def _pick(self, indptr: np.ndarray, entries: np.ndarray) -> "Csr":
        return Csr(
            indptr, self.indices[entries], None if self.values is None else self.values[entries], self.width
        )


def _unpacked(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray | None, width: int) -> Csr:
    return Csr(indptr, indices.astype(np.int32, copy=False), values, width)


def _or_empty(values: np.ndarray | None) -> np.ndarray:
    return np.empty(0, np.float32) if values is None else values


def narrowed(codes: np.ndarray, count: int) -> np.ndarray:
    """Codes below `count` in half the bytes where they fit, for travel."""
    return codes.astype(np.uint16) if count <= 2**16 else codes


def sort_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | None, shape: tuple[int, int]
) -> Csr:
    """Entries in any order as a matrix, by two counting sorts. Repeated cells end up side by side."""
    indptr, indices, moved = _bucket(columns, rows, _or_empty(values), shape[1])
    return Csr(indptr, indices, None if values is None else moved, shape[0]).transposed()


def group(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """For each key below `count`, the positions that hold it, ascending."""
    indptr, order, _ = _bucket(keys, np.arange(len(keys), dtype=np.int32), _or_empty(None), count)
    return np.split(order, indptr[1:-1])


def compact(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, ascending, and each code's position among them."""
    used = tally(codes, count) > 0
    return np.flatnonzero(used), codes if used.all() else recode(codes, np.cumsum(used, dtype=np.int32) - 1)


def recode(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[codes]`, without NumPy's 64-bit copy of the codes."""
    _recode(codes, table, out := np.empty(len(codes), table.dtype))
    return out


def _bucket(keys: np.ndarray, indices: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """A counting sort of the entries by key, as a matrix's three arrays."""
    # Shifted by one, so that filling bucket k through `starts[k + 1]` leaves an indptr behind.
    starts = np.concatenate([[0, 0], np.cumsum(tally(keys, count))])[:-1]
    # Only NumPy asks for huge pages, so large arrays are made outside the kernels.
    moved = np.empty_like(indices), np.empty_like(values)
    _fill_buckets(keys, indices, values, starts, *moved)
    return starts, *moved


@kernel
def _recode(codes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(codes)):
        out[at] = table[codes[at]]


@kernel
def tally(codes: np.ndarray, count: int) -> np.ndarray:
    """How often each code below `count` occurs."""
    counts = np.zeros(count, np.int64)
    for code in codes:
        counts[code] += 1
    return counts


@kernel
def copy_rows(source: np.ndarray, take: np.ndarray, target: np.ndarray, put: np.ndarray) -> None:
    """`target[put] = source[take]` in one pass."""
    for at in range(len(take)):
        row, into = source[take[at]], target[put[at]]
        for column in range(len(row)):
            into[column] = row[column]


@kernel
def _fill_buckets(
    keys: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    new_indices: np.ndarray,
    new_values: np.ndarray,
) -> None:
    for at in range(len(keys)):
        place = starts[keys[at] + 1]
        starts[keys[at] + 1] = place + 1
        new_indices[place] = indices[at]
        if len(values):
            new_values[place] = values[at]
