"""The sparse matrix of interactions, partitioned into blocks of rows.

The hash of an id chooses its block. Take these ratings and two blocks, and say that the users u1 and u3 hash
to block 0, and u2 to block 1:

         i1  i2  i3
    u1    5   .   3
    u2    .   4   1
    u3    2   .   .

Each `Block` stores its rows as a CSR matrix, and numbers only the columns that those rows use:

             ids       column_ids  indptr     indices    values
    block 0  [u1, u3]  [i1, i3]    [0, 2, 3]  [0, 1, 0]  [5, 3, 2]
    block 1  [u2]      [i2, i3]    [0, 2]     [0, 1]     [4, 1]

`build_blocks` makes these from unsorted `Entries` with one shuffle. `transpose` gives the same ratings in
blocks of items. `routing` continues the example, and shows how a block gets the factors of its columns.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.dataflow import Blocked, Engine, Source, exchange, map_blocks
from spark_rec.engine.ids import by_partition, encode, find, merge, partition_of
from spark_rec.kernels.repeats import group_repeats, settle_repeats
from spark_rec.kernels.sparse import Csr, compact, group, narrowed, recode

NO_TIME = -(2**53)


@dataclass(frozen=True)
class Entries:
    """Unsorted matrix entries in coordinate (COO) form, in which a pair may occur more than once.

    `rows` and `columns` are positions in `row_ids` and `column_ids`. The other arrays have a value for each
    entry.
    """

    row_ids: pa.Array
    column_ids: pa.Array
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    contexts: pa.DictionaryArray | None = None
    weights: np.ndarray | None = None
    seen: np.ndarray | None = None
    """False for an event that is trained on but does not count as seen. None means all True."""
    types: pa.DictionaryArray | None = None
    baskets: pa.DictionaryArray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        codes = narrowed(self.rows, len(self.row_ids)), narrowed(self.columns, len(self.column_ids))
        return _unpickle_entries, (self.row_ids, self.column_ids, *codes, *self._arrays())

    @classmethod
    def of(cls, table: pa.Table) -> "Entries":
        """Return the entries of a table of `user`, `item`, and optionally `value`, `time` and `context`."""
        (users, rows), (items, columns) = encode(table["user"]), encode(table["item"])
        values = times = contexts = None
        if "value" in table.column_names:
            values = table["value"].to_numpy().astype(np.float32)
        if "time" in table.column_names:
            times = table["time"].fill_null(NO_TIME).to_numpy()
        if "context" in table.column_names:
            contexts = table["context"].combine_chunks().dictionary_encode()
        return cls(users, items, rows, columns, values, times, contexts)

    @classmethod
    def merged(cls, pieces: Iterable["Entries"]) -> "Entries":
        """Return the entries of all the pieces, with sorted ids and a sorted dictionary of contexts."""
        pieces = list(pieces)
        row_ids, row_positions = merge([piece.row_ids for piece in pieces])
        column_ids, column_positions = merge([piece.column_ids for piece in pieces])

        def joined(name: str, default: Any = None, join: Callable[[Any], Any] = np.concatenate) -> Any:
            parts = [(getattr(piece, name), len(piece.rows)) for piece in pieces]
            if all(part is None for part, _ in parts):
                return None
            return join([np.full(size, default) if part is None else part for part, size in parts])

        return cls(
            row_ids,
            column_ids,
            _recoded([piece.rows for piece in pieces], row_positions),
            _recoded([piece.columns for piece in pieces], column_positions),
            joined("values", np.float32(1)),
            joined("times", NO_TIME),
            joined("contexts", join=_merged_contexts),
            joined("weights", np.float32(1)),
            joined("seen", True),
            joined("types", join=pa.concat_arrays),
            joined("baskets", join=pa.concat_arrays),
        )

    def where(self, keep: np.ndarray) -> "Entries":
        """Return the entries for which `keep` is True, with only the ids that they use."""
        return (self if keep.all() else self.take(np.flatnonzero(keep))).trimmed()

    def take(self, positions: np.ndarray) -> "Entries":
        """Return the entries at these positions, and keep every id."""
        arrays = _taken((self.rows, self.columns, *self._arrays()), positions)
        return Entries(self.row_ids, self.column_ids, *arrays)

    def trimmed(self) -> "Entries":
        """Return the same entries without the ids that none of them uses."""
        used_rows, rows = compact(self.rows, len(self.row_ids))
        used_columns, columns = compact(self.columns, len(self.column_ids))
        ids = self.row_ids.take(used_rows), self.column_ids.take(used_columns)
        return Entries(*ids, rows, columns, *self._arrays())

    def _arrays(self) -> tuple[Any, ...]:
        return self.values, self.times, *_entry_arrays(self), self.types, self.baskets

    def split(self, blocks: int) -> dict[int, "Entries"]:
        """Return a piece for every block, with that block's row ids and only the column ids that they use."""
        rows_by_block = by_partition(self.row_ids, blocks)
        local = np.empty(len(self.row_ids), np.int32)
        for positions in rows_by_block.values():
            local[positions] = np.arange(len(positions))
        pieces = {}
        for block, entries in enumerate(group(recode(self.rows, partition_of(self.row_ids, blocks)), blocks)):
            used, columns = compact(recode(entries, self.columns), len(self.column_ids))
            piece = Entries(
                self.row_ids.take(rows_by_block[block]),
                self.column_ids.take(used),
                recode(recode(entries, self.rows), local),
                columns,
                *_taken(self._arrays(), entries),
            )
            if piece.baskets is not None:
                # There are too many baskets for every piece to carry the whole dictionary.
                piece = replace(piece, baskets=piece.baskets.dictionary_decode().dictionary_encode())
            pieces[block] = piece
        return pieces


def _entry_arrays(entries: "Entries | Block") -> tuple[Any, ...]:
    return entries.contexts, entries.weights, entries.seen


def _taken(arrays: Iterable[Any], positions: np.ndarray) -> list[Any]:
    return [None if array is None else array.take(positions) for array in arrays]


def _unpickle_entries(
    row_ids: pa.Array, column_ids: pa.Array, rows: np.ndarray, columns: np.ndarray, *rest: Any
) -> Entries:
    codes = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return Entries(row_ids, column_ids, *codes, *rest)


@dataclass(frozen=True)
class Block:
    """The matrix rows whose ids hash to one block. Both id arrays are sorted, and `matrix` indexes them."""

    ids: pa.Array
    column_ids: pa.Array
    matrix: Csr
    contexts: pa.DictionaryArray | None = None
    """Each entry's context, from a sorted dictionary. A row then holds a column once for each context."""
    weights: np.ndarray | None = None
    """Each entry's time-decay weight, from 0 to 1."""
    seen: np.ndarray | None = None
    """False for a pair that may still be recommended, as after a view. None means all True."""

    @classmethod
    def assemble(cls, pieces: Iterable[Entries], repeats: str = "sum") -> "Block":
        """Return the block of these entries, with repeated pairs aggregated by the rule `repeats`."""
        events = Entries.merged(pieces)
        ids, column_ids, rows, columns = events.row_ids, events.column_ids, events.rows, events.columns
        values, times = events.values, events.times
        shape, contexts = (len(ids), len(column_ids)), None
        if events.contexts is not None:
            # A column in one context counts as a column of its own while repeats are aggregated.
            names, codes = events.contexts.dictionary, events.contexts.indices.to_numpy()
            stride = np.int64(max(len(names), 1))
            cells, columns = np.unique(columns * stride + codes, return_inverse=True)
            shape, columns = (len(ids), len(cells)), columns.astype(np.int32)
        matrix = settle_repeats(rows, columns, values, times, shape, repeats)
        if events.contexts is not None:
            indices, codes = (part.astype(np.int32) for part in np.divmod(cells[matrix.indices], stride))
            matrix = replace(matrix, indices=indices, width=len(column_ids))
            contexts = pa.DictionaryArray.from_arrays(codes, names)

        weights, seen = events.weights, events.seen
        if weights is not None or seen is not None:
            repeated = group_repeats(rows, columns, shape)
            if weights is not None:
                weights = repeated.mean(weights, values) if repeats == "sum" else repeated.largest(weights)
            seen = None if seen is None else repeated.largest(seen)
        return cls(ids, column_ids, matrix, contexts, weights, seen)

    def entries(self) -> Entries:
        return Entries(
            self.ids, self.column_ids, self.matrix.entry_rows(), self.matrix.indices, self.matrix.values
        )

    def where(self, keep: np.ndarray) -> "Block":
        """Return the entries for which `keep` is True. Every id stays, even if its row or column is empty."""
        return self._selected(self.ids, self.column_ids, lambda matrix: matrix.where(keep))

    def only_seen(self) -> "Block":
        """Return the entries of a history that count as seen. Every user stays."""
        return self if self.seen is None else replace(self, seen=None).where(self.seen)

    def with_values(self, values: np.ndarray | None) -> "Block":
        return replace(self, matrix=self.matrix.with_values(values))

    def rows(self, ids: pa.Array) -> "Block":
        """Return a block with a row for each of `ids`. The row of an id that this block lacks is empty."""
        if ids.equals(self.ids):
            return self
        rows = find(ids, self.ids)
        return self._selected(ids, self.column_ids, lambda matrix: matrix.take(rows))

    def columns(self, column_ids: pa.Array) -> "Block":
        """Return this block with its columns renumbered to match `column_ids`, as in `reindex_columns`."""
        positions = find(self.column_ids, column_ids)
        return self._selected(
            self.ids, column_ids, lambda matrix: matrix.renumbered(positions, len(column_ids))
        )

    def reindex_columns(self, column_ids: pa.Array) -> Csr:
        """Return the matrix with the sorted `column_ids` as its columns, and drop all other columns."""
        if column_ids.equals(self.column_ids):
            return self.matrix
        return self.matrix.renumbered(find(self.column_ids, column_ids), len(column_ids))

    def trimmed(self) -> "Block":
        """Return this block without its empty rows and columns."""
        rows, matrix = np.flatnonzero(self.matrix.sizes), self.matrix
        used, indices = compact(matrix.indices, matrix.width)
        indptr = np.append(matrix.indptr[rows], matrix.indptr[-1])
        matrix = Csr(indptr, indices, matrix.values, len(used))
        return replace(self, ids=self.ids.take(rows), column_ids=self.column_ids.take(used), matrix=matrix)

    def cells(self) -> np.ndarray:
        """Return each entry's position in the flattened dense matrix. The positions ascend."""
        return self.matrix.entry_rows() * np.int64(self.matrix.width) + self.matrix.indices

    def _selected(self, ids: pa.Array, column_ids: pa.Array, pick: Callable[[Csr], Csr]) -> "Block":
        arrays: Sequence[Any] = _entry_arrays(self)
        if any(array is not None for array in arrays):
            positions = replace(self.matrix, values=np.arange(len(self.matrix.indices)))
            arrays = _taken(arrays, pick(positions).data)
        return Block(ids, column_ids, pick(self.matrix), *arrays)


def by_pair(block: Block, repeats: str) -> Block:
    """Return one entry for each pair, aggregated over its contexts. The rule `latest` takes their mean."""
    if block.contexts is None:
        return block
    entries = replace(block.entries(), weights=block.weights)
    return Block.assemble([entries], "mean" if repeats == "latest" else repeats)


def first_of_pair(block: Block) -> np.ndarray:
    """Return whether each entry is the first of its pair, which has an entry for each context."""
    matrix = block.matrix
    first = np.diff(matrix.indices, prepend=-1) != 0
    first[matrix.indptr[:-1][matrix.sizes > 0]] = True
    return first


def _merged_contexts(parts: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    names, positions = merge([part.dictionary for part in parts])
    codes = [new_codes[part.indices.to_numpy()] for part, new_codes in zip(parts, positions, strict=True)]
    used, compacted = compact(np.concatenate(codes), len(names))
    return pa.DictionaryArray.from_arrays(compacted, names.take(used))


def _recoded(codes: Sequence[np.ndarray], positions: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([recode(part, new_codes) for part, new_codes in zip(codes, positions, strict=True)])


def build_blocks(
    engine: Engine,
    source: Source[Any],
    repeats: str,
    prepare: Callable[[Any], Entries] = lambda chunk: chunk,
) -> Blocked[Block]:
    """Shuffle a non-empty `source` into blocks of rows, and aggregate repeats by the rule `repeats`."""
    blocks = engine.blocks
    pieces = engine.scatter(source, lambda chunk: prepare(chunk).split(blocks))
    return map_blocks(Block.assemble, pieces, repeats)


def transpose(by_row: Blocked[Block]) -> Blocked[Block]:
    """Return the same entries in blocks of columns. Every column id gets a row, even an empty one."""
    return map_blocks(_transposed_block, exchange(map_blocks(_split_by_column, by_row, by_row.engine.blocks)))


def _split_by_column(block: Block, blocks: int) -> dict[int, Block]:
    partitions = partition_of(block.column_ids, blocks)
    pieces = zip(block.matrix.split_columns(partitions, blocks), group(partitions, blocks), strict=True)
    return {
        destination: Block(block.ids.take(rows), block.column_ids.take(columns), matrix)
        for destination, ((rows, matrix), columns) in enumerate(pieces)
    }


def _transposed_block(inbox: dict[int, Block]) -> Block:
    """Stack the pieces and transpose them. No two pieces share a row, so no pair is repeated."""
    pieces = list(inbox.values())
    ids, positions = merge([piece.column_ids for piece in pieces])
    matrix = Csr.stacked(
        [piece.matrix.renumbered(columns, len(ids)) for piece, columns in zip(pieces, positions, strict=True)]
    )
    row_ids = pa.concat_arrays([piece.ids for piece in pieces])
    order = pc.sort_indices(row_ids).to_numpy()
    return Block(ids, row_ids.take(order), matrix.take(order).transposed())
