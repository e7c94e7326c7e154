"""The scorer of neighborhood models, whose scores are a sum of products of two sparse matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, T, map_blocks
from spark_rec.engine.ids import find, merge
from spark_rec.engine.join import Tile, block_join
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.ranking.sparse_top import product_cells, sparse_top
from spark_rec.kernels.sparse import Csr, recode
from spark_rec.ranking.ranked import RankedLists, entry_ids, identity
from spark_rec.ranking.scorers.protocols import Reasons, Role, Scores
from spark_rec.ranking.scorers.similarity_join import Profiles, by_cosine


@dataclass(frozen=True)
class Term:
    """One product, `left` times `right`.

    In an item-based term, `through` is "item", and the product is the users' likes times the items'
    neighbors. In a user-based term, it is the users' neighbors times the likes.
    """

    through: Role
    left: Blocked[Block]
    right: Blocked[Block]
    unscaled: Blocked[Block] | None = None
    """The neighbors with their plain similarities, if the product uses other weights."""

    @property
    def likes(self) -> Blocked[Block]:
        return self.left if self.through == "item" else self.right

    @property
    def neighbors(self) -> Blocked[Block]:
        return self.unscaled or (self.right if self.through == "item" else self.left)


@dataclass(frozen=True)
class SparseScorer:
    """A scorer that adds up its terms, and lists only positive scores. The first term explains them."""

    terms: tuple[Term, ...]
    items: Blocked[pa.Array]

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        return self.join(
            map_blocks(Table, eligible), _rank, partial(RankedLists.best_with, size=size), excluded, size
        )

    def rank_pairs(self, pairs: Blocked[Block], size: int) -> Blocked[RankedLists]:
        """Rank only the entries of each row, in the order and with the scores that `rank` gives them."""
        scores = map_blocks(lambda pairs: (pairs.sums, pairs.sums > 0), self._pair_sums(*entry_ids(pairs), 0))
        return map_blocks(RankedLists.of_entries, pairs, scores, size)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return map_blocks(
            lambda pairs: (pairs.sums.astype(np.float64), pairs.known), self._pair_sums(users, items, 0)
        )

    def transposed(self, users: Blocked[Table], count: int) -> "SparseScorer":
        terms = (Term(term.through, transpose(term.right), transpose(term.left)) for term in self.terms)
        return SparseScorer(tuple(terms), ids_of(users))

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[RankedLists]:
        """Return the model's own neighbors if it has them, and otherwise rank by the cosine of the likes."""
        for term in self.terms:
            if term.through == role:
                itself = map_blocks(identity, asked)
                return SparseScorer((Term(role, itself, term.neighbors),), eligible).rank(
                    itself, eligible, size
                )
        sides = self.terms[0].likes, transpose(self.terms[0].likes)
        rows, index = sides if role == "user" else sides[::-1]
        comparison = by_cosine(rows, index, eligible)
        return replace(comparison, asking=map_blocks(Profiles.only, comparison.asking, asked)).nearest(size)

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        term = self.terms[0]
        return term.through, map_blocks(
            _reasons, term.left, replace(self, terms=(term,))._pair_sums(users, items, size)
        )

    def join(
        self, items: Blocked[Table], visit: Callable[..., T], merge: Callable[[T, T], T], *args: Any
    ) -> Blocked[T]:
        """Run the block join over the terms' right sides. `visit` gets their left sides after `args`."""
        lefts, rights = [term.left for term in self.terms], [term.right for term in self.terms]
        return block_join(items, rights, visit, merge, *args, *lefts)

    def _pair_sums(
        self, users: Blocked[pa.Array], items: Blocked[pa.Array], terms: int
    ) -> Blocked["_PairSums"]:
        return self.join(map_blocks(Table, self.items), _pair_sums, _PairSums.merge, users, items, terms)


def as_product(tile: Tile, lefts: Sequence[Block], users: pa.Array) -> tuple[Csr, Csr]:
    """Return the terms as one product, of the left sides' rows side by side and the right sides stacked."""
    rows: list[Csr] = []
    rights: list[Csr] = []
    for number, left in enumerate(lefts):
        right, right_rows = tile.matrix(number, left.column_ids)
        right_rows += sum(map(len, rights))
        matrix = left.rows(users).matrix
        rows.append(replace(matrix, indices=recode(matrix.indices, right_rows)))
        rights.append(right)
    if len(lefts) == 1:
        return rows[0], rights[0]
    interleaved = Csr.stacked(rows).take(
        np.arange(len(lefts) * len(rows[0])).reshape(len(lefts), -1).T.ravel()
    )
    return replace(interleaved, indptr=interleaved.indptr[:: len(lefts)].copy()), Csr.stacked(rights)


def _rank(tile: Tile, excluded: Block, size: int, *lefts: Block) -> RankedLists:
    items = tile.candidates.ids
    left, right = as_product(tile, lefts, excluded.ids)
    return RankedLists(
        excluded.ids, items, *sparse_top(left, right, excluded.reindex_columns(items), size)
    ).trimmed()


@dataclass(frozen=True)
class _PairSums:
    sums: np.ndarray
    known: np.ndarray
    entries: np.ndarray
    """The entries of the left side that contribute most to each pair, padded with -1."""

    def merge(self, other: "_PairSums") -> "_PairSums":
        """Merge the results of two tiles. A pair's item is in one tile, and the others leave it blank."""
        return _PairSums(
            self.sums + other.sums, self.known | other.known, np.maximum(self.entries, other.entries)
        )


def _pair_sums(tile: Tile, users: pa.Array, items: pa.Array, terms: int, *lefts: Block) -> _PairSums:
    ids = merge([left.ids for left in lefts])[0]
    left, right = as_product(tile, lefts, ids)
    rows, columns = find(users, ids), find(items, tile.candidates.ids)
    known = (np.append(left.sizes, 0)[rows] > 0) & (columns >= 0)
    stride = np.int64(max(right.width, 1))
    unique_cells, inverse = np.unique(rows[known] * stride + columns[known], return_inverse=True)
    indptr = np.searchsorted(unique_cells, np.arange(len(left) + 1) * stride)
    found = product_cells(
        left, right, Csr(indptr, (unique_cells % stride).astype(np.int32), None, right.width), terms
    )
    sums, entries = np.zeros(len(rows), np.float32), np.full((len(rows), terms), -1, np.int32)
    sums[known], entries[known] = (array[inverse] for array in found)
    return _PairSums(sums, known, entries)


def _reasons(left: Block, pairs: _PairSums) -> Reasons:
    return left.column_ids, np.append(left.matrix.indices, np.int32(-1))[pairs.entries]
