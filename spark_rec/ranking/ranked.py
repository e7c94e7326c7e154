"""A block's lists, and the two ways that lists combine."""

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
    """A row for each id that holds only itself."""
    return Block(ids, ids, Csr(np.arange(len(ids) + 1), np.arange(len(ids), dtype=np.int32), None, len(ids)))


def among(ids: pa.Array, listed: pa.Array, wanted: bool = True) -> pa.Array:
    """Return those of `ids` that are in `listed`, or with `wanted=False` those that are not."""
    return ids.filter((find(ids, listed) >= 0) == wanted)


def entry_ids(blocks: Blocked[Block]) -> tuple[Blocked[pa.Array], Blocked[pa.Array]]:
    """Return the row id and the column id of every entry."""
    return (
        map_blocks(lambda block: block.ids.take(block.matrix.entry_rows()), blocks),
        map_blocks(lambda block: block.column_ids.take(block.matrix.indices), blocks),
    )


@dataclass(frozen=True)
class Ranked:
    """A row for each id, best first. Unfilled places come last, with index -1 and score -inf."""

    ids: pa.Array
    candidates: pa.Array
    """The sorted ids that `indices` refer to."""
    scores: np.ndarray
    indices: np.ndarray

    @classmethod
    def of_entries(cls, pairs: Block, scored: tuple[np.ndarray, np.ndarray], size: int) -> "Ranked":
        """Rank each row's entries. `scored` gives each entry's score, and whether it may be listed."""
        matrix = pairs.matrix.with_values(scored[0].astype(np.float32)).where(scored[1])
        best = row_top(matrix, min(size, matrix.width))
        return cls(pairs.ids, pairs.column_ids, *best).trimmed()

    @property
    def lengths(self) -> np.ndarray:
        return (self.indices >= 0).sum(axis=1)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and places that are filled, in order, a bounded number at a time."""
        step = max(1, _ROWS_PER_BATCH // max(self.indices.shape[1], 1))
        for first in range(0, len(self.ids), step):
            rows, places = np.nonzero(self.indices[first : first + step] >= 0)
            yield rows + first, places

    def columns(self, rows: np.ndarray, places: np.ndarray) -> list[Any]:
        """The id, the candidate, the rank and the score of those entries."""
        listed = self.candidates.take(self.indices[rows, places])
        ranks, scores = (places + 1).astype(np.int32), self.scores[rows, places].astype(np.float32)
        return [self.ids.take(rows), listed, ranks, scores]

    def pairs(self) -> tuple[pa.Array, pa.Array]:
        """The id and the candidate of every entry, row by row."""
        filled = self.indices >= 0
        return self.ids.take(np.nonzero(filled)[0]), self.candidates.take(self.indices[filled])

    def as_block(self) -> Block:
        """The lists as sparse rows, whose entries stay best first."""
        filled, indptr = self.indices >= 0, np.concatenate([[0], np.cumsum(self.lengths)])
        scores = self.scores[filled].astype(np.float32)
        return Block(
            self.ids, self.candidates, Csr(indptr, self.indices[filled], scores, len(self.candidates))
        )

    def rescored(self, scores: np.ndarray, keep: np.ndarray, size: int) -> "Ranked":
        """The best by new scores, which are in the order of `pairs`, of the entries marked in `keep`."""
        filled = self.indices >= 0
        new = Ranked(
            self.ids, self.candidates, np.full(filled.shape, -np.inf, np.float32), self.indices.copy()
        )
        new.scores[filled] = np.where(keep, scores, -np.inf)
        new.indices[filled] = np.where(keep, self.indices[filled], -1)
        return new._pick(new._order(size)).trimmed()

    def trimmed(self) -> "Ranked":
        """Without the candidates that no list holds."""
        filled = self.indices >= 0
        indices = self.indices.copy()
        used, indices[filled] = compact(self.indices[filled], len(self.candidates))
        return Ranked(self.ids, self.candidates.take(used), self.scores, indices)

    def only(self, ids: pa.Array) -> "Ranked":
        rows = np.flatnonzero(find(self.ids, ids) >= 0)
        return Ranked(self.ids.take(rows), self.candidates, self.scores[rows], self.indices[rows])

    def spread(self, ids: pa.Array, rows: np.ndarray) -> "Ranked":
        """These lists as the given rows among `ids`. The other rows are empty."""
        scores = np.full((len(ids), self.scores.shape[1]), -np.inf, np.float32)
        indices = np.full(scores.shape, -1, np.int32)
        scores[rows], indices[rows] = self.scores, self.indices
        return Ranked(ids, self.candidates, scores, indices)

    def for_ids_of(self, block: Block) -> "Ranked":
        """Return a row for each row of `block`, which has all of these ids. The new rows are empty."""
        return self.spread(block.ids, find(self.ids, block.ids))

    def best_with(self, other: "Ranked", size: int) -> "Ranked":
        """The best of both, which rank different candidates for the same ids."""
        return self.merged(other, size)[0]

    def merged(self, other: "Ranked", size: int) -> tuple["Ranked", np.ndarray]:
        """`best_with`, and the place that each entry had when the two stood side by side."""
        both = self._beside(other)
        places = both._order(size)
        return both._pick(places).trimmed(), places

    def followed_by(self, other: "Ranked", size: int) -> "Ranked":
        """These lists, filled up with those of the other's entries that they lack."""
        if not (other.indices >= 0).any():
            return self
        both = self._beside(other)
        return both.at(distinct_places(both.indices, len(both.candidates), min(size, both.indices.shape[1])))

    def at(self, places: np.ndarray) -> "Ranked":
        """The entries at those places of each row. Place -1 is an unfilled one."""
        blank = np.full((len(self.ids), 1), -1, np.int32)
        scores = np.hstack([self.scores, np.float32(np.inf) * blank], dtype=self.scores.dtype)
        return Ranked(self.ids, self.candidates, scores, np.hstack([self.indices, blank]))._pick(places)

    def _order(self, size: int) -> np.ndarray:
        return np.lexsort((self.indices, -self.scores))[:, :size]

    def _beside(self, other: "Ranked") -> "Ranked":
        candidates, places = merge([self.candidates, other.candidates])
        # The appended -1 is where index -1 lands.
        indices = [
            np.append(place, np.int32(-1))[each.indices]
            for each, place in zip((self, other), places, strict=True)
        ]
        return Ranked(self.ids, candidates, np.hstack([self.scores, other.scores]), np.hstack(indices))

    def _pick(self, places: np.ndarray) -> "Ranked":
        scores, indices = (np.take_along_axis(each, places, axis=1) for each in (self.scores, self.indices))
        return Ranked(self.ids, self.candidates, scores, indices)


@dataclass(frozen=True)
class Lists:
    ranked: Ranked
    own: np.ndarray
    """How many of each user's first items are the model's."""
    because: pa.Array | None = None
    """The reasons for each entry, row by row."""
