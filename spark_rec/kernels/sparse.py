"""Compressed sparse rows, and the linear-time rearrangements that build blocks."""

from collections.abc import Sequence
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

    @property
    def values_or_empty(self) -> np.ndarray:
        """For a kernel, which would be compiled again for None."""
        return _or_empty(self.values)

    def entry_rows(self) -> np.ndarray:
        """Return the row of each entry."""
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
        """Return the same rows and columns, with only the entries marked in `keep`."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        values = None if self.values is None else self.values[kept]
        return Csr(np.searchsorted(kept, self.indptr), self.indices[kept], values, self.width)

    def take(self, rows: np.ndarray) -> "Csr":
        """Return the given rows, in that order. Row -1 is an empty one."""
        indptr = np.concatenate([[0], np.cumsum(np.append(self.sizes, 0)[rows])])

        def taken(entries: np.ndarray) -> np.ndarray:
            _copy_runs(entries, self.indptr[rows], out := np.empty(indptr[-1], entries.dtype), indptr)
            return out

        return Csr(
            indptr, taken(self.indices), None if self.values is None else taken(self.values), self.width
        )

    def split_columns(self, partitions: np.ndarray, count: int) -> list[tuple[np.ndarray, "Csr"]]:
        """Split the columns among `count` partitions. Return each one's nonempty rows and their matrix."""
        columns, local = group(partitions, count), np.empty(self.width, np.int32)
        for own in columns:
            local[own] = np.arange(len(own))
        sizes = np.bincount(partitions, tally(self.indices, self.width), count).astype(np.int64)
        # Each partition has a range of the entry arrays, and one of the row arrays with room for an end.
        entries, runs = (np.cumsum(room) - room for room in (sizes, np.minimum(sizes, len(self)) + 1))
        room = int(runs[-1] + min(sizes[-1], len(self)) + 1)
        new = np.empty_like(self.indices), np.empty_like(self.values_or_empty)
        rows, starts, ends = np.empty(room, np.int32), np.empty(room, np.int64), runs.copy()
        old = self.indptr, self.indices, self.values_or_empty
        _split_entries(*old, partitions, local, entries.copy(), ends, *new, rows, starts)
        starts[ends] = entries + sizes
        pieces = []
        for own, first, size, run, end in zip(columns, entries, sizes, runs, ends, strict=True):
            indices, values = (array[first : first + size] for array in new)
            piece = Csr(
                starts[run : end + 1] - first, indices, None if self.values is None else values, len(own)
            )
            pieces.append((rows[run:end], piece))
        return pieces

    @staticmethod
    def stacked(parts: Sequence["Csr"]) -> "Csr":
        """Return the rows of each in turn."""
        indptr = np.concatenate([[0], np.cumsum(np.concatenate([part.sizes for part in parts]))])
        plain = all(part.values is None for part in parts)
        values = None if plain else np.concatenate([part.data for part in parts])
        return Csr(indptr, np.concatenate([part.indices for part in parts]), values, parts[-1].width)

    def renumbered(self, columns: np.ndarray, width: int) -> "Csr":
        """Column c becomes `columns[c]`, or is dropped where that is -1. `columns` must keep the order."""
        moved = replace(self, indices=recode(self.indices, columns), width=width)
        return moved if columns.min(initial=0) >= 0 else moved.where(moved.indices >= 0)

    def transposed(self) -> "Csr":
        indptr, indices, values = _bucket(self.indices, self.entry_rows(), self.values_or_empty, self.width)
        return Csr(indptr, indices, None if self.values is None else values, len(self))


def _unpacked(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray | None, width: int) -> Csr:
    return Csr(indptr, indices.astype(np.int32, copy=False), values, width)


def _or_empty(values: np.ndarray | None) -> np.ndarray:
    return np.empty(0, np.float32) if values is None else values


def narrowed(codes: np.ndarray, count: int) -> np.ndarray:
    """Return codes below `count` in half the bytes where they fit, for travel."""
    return codes.astype(np.uint16) if count <= 2**16 else codes


def sort_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | None, shape: tuple[int, int]
) -> Csr:
    """Return entries in any order as a matrix, by two counting sorts. Repeated cells end up side by side."""
    indptr, indices, moved = _bucket(columns, rows, _or_empty(values), shape[1])
    return Csr(indptr, indices, None if values is None else moved, shape[0]).transposed()


def group(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """For each key below `count`, return the positions that hold it, ascending."""
    indptr, order, _ = _bucket(keys, np.arange(len(keys), dtype=np.int32), _or_empty(None), count)
    return np.split(order, indptr[1:-1])


def compact(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct codes, ascending, and each code's position among them."""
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
    """Return how often each code below `count` occurs."""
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


@kernel
def _copy_runs(source: np.ndarray, starts: np.ndarray, target: np.ndarray, bounds: np.ndarray) -> None:
    for run in range(len(starts)):
        into, some = target[bounds[run] : bounds[run + 1]], source[starts[run] :]
        for at in range(len(into)):
            into[at] = some[at]


@kernel
def _split_entries(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    partitions: np.ndarray,
    local: np.ndarray,
    next_entry: np.ndarray,
    next_run: np.ndarray,
    new_indices: np.ndarray,
    new_values: np.ndarray,
    run_rows: np.ndarray,
    run_starts: np.ndarray,
) -> None:
    last_row = np.full(len(next_run), -1)
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            partition = partitions[indices[at]]
            place = next_entry[partition]
            if last_row[partition] != row:
                last_row[partition], run_rows[next_run[partition]], run_starts[next_run[partition]] = (
                    row,
                    row,
                    place,
                )
                next_run[partition] += 1
            next_entry[partition], new_indices[place] = place + 1, local[indices[at]]
            if len(values):
                new_values[place] = values[at]
