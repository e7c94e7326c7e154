"""The ranked lists of one block of users, and the ways to merge, reorder and extend them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, merge
from spark_rec.kernels.ranking.caps import distinct_places
from spark_rec.kernels.ranking.sparse_top import row_top
from spark_rec.kernels.sparse import Csr, compact

_ROWS_PER_BATCH = 1 << 18


def identity(ids: pa.Array) -> Block:
    """Return the identity matrix over `ids`, in which each row holds only its own id."""
    return Block(ids, ids, Csr(np.arange(len(ids) + 1), np.arange(len(ids), dtype=np.int32), None, len(ids)))


def entry_ids(blocks: Blocked[Block]) -> tuple[Blocked[pa.Array], Blocked[pa.Array]]:
    """Return the row id and the column id of every entry."""
    return (
        map_blocks(lambda block: block.ids.take(block.matrix.entry_rows()), blocks),
        map_blocks(lambda block: block.column_ids.take(block.matrix.indices), blocks),
    )


@dataclass(frozen=True)
class RankedLists:
    """A list for each of `ids`, best first, as two arrays of shape (ids, list length).

    A short list is padded at its end with the index -1 and the score -inf.
    """

    ids: pa.Array
    candidates: pa.Array
    """The sorted ids that `indices` refer to."""
    scores: np.ndarray
    indices: np.ndarray

    @classmethod
    def of_entries(cls, pairs: Block, scored: tuple[np.ndarray, np.ndarray], size: int) -> "RankedLists":
        """Rank each row's entries. `scored` gives each entry's score, and whether it may be listed."""
        matrix = pairs.matrix.with_values(scored[0].astype(np.float32)).where(scored[1])
        best = row_top(matrix, min(size, matrix.width))
        return cls(pairs.ids, pairs.column_ids, *best).trimmed()

    @property
    def lengths(self) -> np.ndarray:
        return (self.indices >= 0).sum(axis=1)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows and positions of the lists' entries, in order and in batches of a bounded size."""
        step = max(1, _ROWS_PER_BATCH // max(self.indices.shape[1], 1))
        for first in range(0, len(self.ids), step):
            rows, positions = np.nonzero(self.indices[first : first + step] >= 0)
            yield rows + first, positions

    def columns(self, rows: np.ndarray, positions: np.ndarray) -> list[Any]:
        """Return the id, the candidate, the rank and the score of the entries at these rows and positions."""
        listed = self.candidates.take(self.indices[rows, positions])
        ranks, scores = (positions + 1).astype(np.int32), self.scores[rows, positions].astype(np.float32)
        return [self.ids.take(rows), listed, ranks, scores]

    def pairs(self) -> tuple[pa.Array, pa.Array]:
        """Return the id and the candidate of every entry, row by row."""
        filled = self.indices >= 0
        return self.ids.take(np.nonzero(filled)[0]), self.candidates.take(self.indices[filled])

    def as_block(self) -> Block:
        """Return the lists as sparse rows, whose entries stay best first."""
        filled, indptr = self.indices >= 0, np.concatenate([[0], np.cumsum(self.lengths)])
        scores = self.scores[filled].astype(np.float32)
        return Block(
            self.ids, self.candidates, Csr(indptr, self.indices[filled], scores, len(self.candidates))
        )

    def rescored(self, scores: np.ndarray, keep: np.ndarray, size: int) -> "RankedLists":
        """Rerank by new `scores`, keeping the entries in the mask `keep`. Both are ordered as `pairs` is."""
        filled = self.indices >= 0
        new = RankedLists(
            self.ids, self.candidates, np.full(filled.shape, -np.inf, np.float32), self.indices.copy()
        )
        new.scores[filled] = np.where(keep, scores, -np.inf)
        new.indices[filled] = np.where(keep, self.indices[filled], -1)
        return new._take(new._order(size)).trimmed()

    def trimmed(self) -> "RankedLists":
        """Return the same lists without the candidates that none of them holds."""
        filled = self.indices >= 0
        indices = self.indices.copy()
        used, indices[filled] = compact(self.indices[filled], len(self.candidates))
        return RankedLists(self.ids, self.candidates.take(used), self.scores, indices)

    def only(self, ids: pa.Array) -> "RankedLists":
        """Return only the lists of `ids`."""
        rows = np.flatnonzero(find(self.ids, ids) >= 0)
        return RankedLists(self.ids.take(rows), self.candidates, self.scores[rows], self.indices[rows])

    def for_ids_of(self, other: "Block | RankedLists") -> "RankedLists":
        """Return a row for each id of `other`, which has all of these ids. The new rows are empty."""
        rows = find(self.ids, other.ids)
        scores = np.full((len(other.ids), self.scores.shape[1]), -np.inf, np.float32)
        indices = np.full(scores.shape, -1, np.int32)
        scores[rows], indices[rows] = self.scores, self.indices
        return RankedLists(other.ids, self.candidates, scores, indices)

    def best_with(self, other: "RankedLists", size: int) -> "RankedLists":
        """Return the top `size` of two rankings of different candidates for the same ids."""
        return self.merged(other, size)[0]

    def merged(self, other: "RankedLists", size: int) -> tuple["RankedLists", np.ndarray]:
        """Return what `best_with` does, and each entry's position in the concatenation of the two lists."""
        both = self._concatenated(other)
        positions = both._order(size)
        return both._take(positions).trimmed(), positions

    def followed_by(self, other: "RankedLists", size: int) -> "RankedLists":
        """Return these lists, filled up to `size` with those entries of `other` that they lack."""
        if not (other.indices >= 0).any():
            return self
        both = self._concatenated(other)
        return both.at(distinct_places(both.indices, len(both.candidates), min(size, both.indices.shape[1])))

    def at(self, positions: np.ndarray) -> "RankedLists":
        """Return the entries at these positions of each list. The position -1 gives padding."""
        blank = np.full((len(self.ids), 1), -1, np.int32)
        scores = np.hstack([self.scores, np.float32(np.inf) * blank], dtype=self.scores.dtype)
        return RankedLists(self.ids, self.candidates, scores, np.hstack([self.indices, blank]))._take(
            positions
        )

    def _order(self, size: int) -> np.ndarray:
        return np.lexsort((self.indices, -self.scores))[:, :size]

    def _concatenated(self, other: "RankedLists") -> "RankedLists":
        candidates, positions = merge([self.candidates, other.candidates])
        # The appended -1 is where index -1 lands.
        indices = [
            np.append(new_indices, np.int32(-1))[lists.indices]
            for lists, new_indices in zip((self, other), positions, strict=True)
        ]
        return RankedLists(self.ids, candidates, np.hstack([self.scores, other.scores]), np.hstack(indices))

    def _take(self, positions: np.ndarray) -> "RankedLists":
        scores, indices = (
            np.take_along_axis(array, positions, axis=1) for array in (self.scores, self.indices)
        )
        return RankedLists(self.ids, self.candidates, scores, indices)


@dataclass(frozen=True)
class FilledLists:
    """Final lists, in which the model's items come first and the fallback's follow."""

    ranked: RankedLists
    model_lengths: np.ndarray
    """How many items at the start of each list come from the model."""
    because: pa.Array | None = None
    """The explanation of each entry, row by row."""
