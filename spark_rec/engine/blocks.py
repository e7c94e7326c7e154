"""From rows in any order to sparse blocks, with one exchange."""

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
    """Unsorted cells on their way to a block. `rows` and `columns` are positions in the two id arrays."""

    row_ids: pa.Array
    column_ids: pa.Array
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    contexts: pa.DictionaryArray | None = None
    weights: np.ndarray | None = None
    seen: np.ndarray | None = None
    """False for an event that is trained on but does not count as seen, such as a view. None is all True."""
    types: pa.DictionaryArray | None = None
    baskets: pa.DictionaryArray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        codes = narrowed(self.rows, len(self.row_ids)), narrowed(self.columns, len(self.column_ids))
        return _widened, (self.row_ids, self.column_ids, *codes, *self._columns())

    @classmethod
    def of(cls, table: pa.Table) -> "Entries":
        """From the columns `user` and `item`, and `value`, `time` and `context` where there are any."""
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
        """Return the cells of all the pieces, with sorted ids and a sorted dictionary of contexts."""
        pieces = list(pieces)
        row_ids, row_places = merge([piece.row_ids for piece in pieces])
        column_ids, column_places = merge([piece.column_ids for piece in pieces])

        def joined(name: str, default: Any = None, join: Callable[[Any], Any] = np.concatenate) -> Any:
            parts = [(getattr(piece, name), len(piece.rows)) for piece in pieces]
            if all(part is None for part, _ in parts):
                return None
            return join([np.full(size, default) if part is None else part for part, size in parts])

        return cls(
            row_ids,
            column_ids,
            _recoded([piece.rows for piece in pieces], row_places),
            _recoded([piece.columns for piece in pieces], column_places),
            joined("values", np.float32(1)),
            joined("times", NO_TIME),
            joined("contexts", join=_merged_contexts),
            joined("weights", np.float32(1)),
            joined("seen", True),
            joined("types", join=pa.concat_arrays),
            joined("baskets", join=pa.concat_arrays),
        )

    def where(self, keep: np.ndarray) -> "Entries":
        """Return the marked cells, with only the ids that they use."""
        return (self if keep.all() else self.take(np.flatnonzero(keep))).trimmed()

    def take(self, cells: np.ndarray) -> "Entries":
        """Those cells, with every id."""
        arrays = _taken((self.rows, self.columns, *self._columns()), cells)
        return Entries(self.row_ids, self.column_ids, *arrays)

    def trimmed(self) -> "Entries":
        """Without the ids that no cell uses."""
        used_rows, rows = compact(self.rows, len(self.row_ids))
        used_columns, columns = compact(self.columns, len(self.column_ids))
        ids = self.row_ids.take(used_rows), self.column_ids.take(used_columns)
        return Entries(*ids, rows, columns, *self._columns())

    def _columns(self) -> tuple[Any, ...]:
        return self.values, self.times, *_entry_arrays(self), self.types, self.baskets

    def split(self, blocks: int) -> dict[int, "Entries"]:
        """A piece for every block, with all the row ids that live there and only the column ids it uses."""
        own_rows = by_partition(self.row_ids, blocks)
        local = np.empty(len(self.row_ids), np.int32)
        for positions in own_rows.values():
            local[positions] = np.arange(len(positions))
        pieces = {}
        for block, cells in enumerate(group(recode(self.rows, partition_of(self.row_ids, blocks)), blocks)):
            used, columns = compact(recode(cells, self.columns), len(self.column_ids))
            piece = Entries(
                self.row_ids.take(own_rows[block]),
                self.column_ids.take(used),
                recode(recode(cells, self.rows), local),
                columns,
                *_taken(self._columns(), cells),
            )
            if piece.baskets is not None:
                # There are too many baskets for every piece to carry the whole dictionary.
                piece = replace(piece, baskets=piece.baskets.dictionary_decode().dictionary_encode())
            pieces[block] = piece
        return pieces


def _entry_arrays(cells: "Entries | Block") -> tuple[Any, ...]:
    return cells.contexts, cells.weights, cells.seen


def _taken(arrays: Iterable[Any], cells: np.ndarray) -> list[Any]:
    return [None if array is None else array.take(cells) for array in arrays]


def _widened(
    row_ids: pa.Array, column_ids: pa.Array, rows: np.ndarray, columns: np.ndarray, *rest: Any
) -> Entries:
    codes = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return Entries(row_ids, column_ids, *codes, *rest)


@dataclass(frozen=True)
class Block:
    """The rows whose ids live in one block. Both id arrays are sorted, and the matrix indexes them."""

    ids: pa.Array
    column_ids: pa.Array
    matrix: Csr
    contexts: pa.DictionaryArray | None = None
    """Each entry's context, from a sorted dictionary. A row then holds a column once for each context."""
    weights: np.ndarray | None = None
    """What its age leaves of each entry's strength, from 0 to 1."""
    seen: np.ndarray | None = None
    """In a history, False for a pair that may still be recommended, as after a view. None is all True."""

    @classmethod
    def assemble(cls, pieces: Iterable[Entries], repeats: str = "sum") -> "Block":
        """Return one entry for each cell, with its repeats settled by the rule `repeats`."""
        events = Entries.merged(pieces)
        ids, column_ids, rows, columns = events.row_ids, events.column_ids, events.rows, events.columns
        values, times = events.values, events.times
        shape, contexts = (len(ids), len(column_ids)), None
        if events.contexts is not None:
            # A column in one context counts as a column of its own while repeats are settled.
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
        """Only the marked entries. Every id stays, with an empty row or column if need be."""
        return self._cut(self.ids, self.column_ids, lambda matrix: matrix.where(keep))

    def only_seen(self) -> "Block":
        """Return the entries of a history that count as seen. Every user stays."""
        return self if self.seen is None else replace(self, seen=None).where(self.seen)

    def with_values(self, values: np.ndarray | None) -> "Block":
        return replace(self, matrix=self.matrix.with_values(values))

    def rows(self, ids: pa.Array) -> "Block":
        """A row for each of `ids`, empty for one that is not here."""
        if ids.equals(self.ids):
            return self
        rows = find(ids, self.ids)
        return self._cut(ids, self.column_ids, lambda matrix: matrix.take(rows))

    def columns(self, column_ids: pa.Array) -> "Block":
        """`reindex_columns`, as a block."""
        places = find(self.column_ids, column_ids)
        return self._cut(self.ids, column_ids, lambda matrix: matrix.renumbered(places, len(column_ids)))

    def reindex_columns(self, column_ids: pa.Array) -> Csr:
        """The matrix with the sorted `column_ids` as its columns. Entries in other columns are left out."""
        if column_ids.equals(self.column_ids):
            return self.matrix
        return self.matrix.renumbered(find(self.column_ids, column_ids), len(column_ids))

    def trimmed(self) -> "Block":
        """Without the ids that have no entry."""
        rows, matrix = np.flatnonzero(self.matrix.sizes), self.matrix
        used, indices = compact(matrix.indices, matrix.width)
        indptr = np.append(matrix.indptr[rows], matrix.indptr[-1])
        matrix = Csr(indptr, indices, matrix.values, len(used))
        return replace(self, ids=self.ids.take(rows), column_ids=self.column_ids.take(used), matrix=matrix)

    def cells(self) -> np.ndarray:
        """Return a number for each entry's row and column. The numbers ascend."""
        return self.matrix.entry_rows() * np.int64(self.matrix.width) + self.matrix.indices

    def _cut(self, ids: pa.Array, column_ids: pa.Array, pick: Callable[[Csr], Csr]) -> "Block":
        arrays: Sequence[Any] = _entry_arrays(self)
        if any(mark is not None for mark in arrays):
            positions = replace(self.matrix, values=np.arange(len(self.matrix.indices)))
            arrays = _taken(arrays, pick(positions).data)
        return Block(ids, column_ids, pick(self.matrix), *arrays)


def by_pair(block: Block, repeats: str) -> Block:
    """One entry for each row and column, whatever their contexts. `latest` gives the mean of the contexts."""
    if block.contexts is None:
        return block
    cells = replace(block.entries(), weights=block.weights)
    return Block.assemble([cells], "mean" if repeats == "latest" else repeats)


def _merged_contexts(parts: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    names, places = merge([part.dictionary for part in parts])
    codes = [place[part.indices.to_numpy()] for part, place in zip(parts, places, strict=True)]
    used, compacted = compact(np.concatenate(codes), len(names))
    return pa.DictionaryArray.from_arrays(compacted, names.take(used))


def _recoded(codes: Sequence[np.ndarray], places: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([recode(part, place) for part, place in zip(codes, places, strict=True)])


def build_blocks(
    engine: Engine,
    source: Source[Any],
    repeats: str,
    prepare: Callable[[Any], Entries] = lambda chunk: chunk,
) -> Blocked[Block]:
    """Blocks of rows, with each repeated cell settled by the rule `repeats`. `source` must not be empty."""
    blocks = engine.blocks
    pieces = engine.scatter(source, lambda chunk: prepare(chunk).split(blocks))
    return map_blocks(Block.assemble, pieces, repeats)


def transpose(by_row: Blocked[Block]) -> Blocked[Block]:
    """The same entries in blocks of columns. Every column id gets a row, even one with no entries."""
    return map_blocks(_turned, exchange(map_blocks(_by_column_home, by_row, by_row.engine.blocks)))


def _by_column_home(block: Block, blocks: int) -> dict[int, Block]:
    places = partition_of(block.column_ids, blocks)
    pieces = zip(block.matrix.dealt(places, blocks), group(places, blocks), strict=True)
    return {
        home: Block(block.ids.take(rows), block.column_ids.take(columns), matrix)
        for home, ((rows, matrix), columns) in enumerate(pieces)
    }


def _turned(inbox: dict[int, Block]) -> Block:
    """No two pieces share a row, so there are no repeats to settle."""
    pieces = list(inbox.values())
    ids, places = merge([piece.column_ids for piece in pieces])
    matrix = Csr.stacked(
        [piece.matrix.renumbered(at, len(ids)) for piece, at in zip(pieces, places, strict=True)]
    )
    row_ids = pa.concat_arrays([piece.ids for piece in pieces])
    order = pc.sort_indices(row_ids).to_numpy()
    return Block(ids, row_ids.take(order), matrix.take(order).transposed())
