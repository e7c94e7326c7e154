"""Scores of the form: a user's weighted row times a sparse matrix, summed over one or more such terms."""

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
from spark_rec.engine.tables import Table
from spark_rec.kernels.ranking.sparse_top import product_cells, sparse_top
from spark_rec.kernels.sparse import Csr, recode
from spark_rec.ranking.ranked import Ranked, entry_ids, identity
from spark_rec.ranking.scorers.protocols import Reasons, Role, Scores
from spark_rec.ranking.scorers.similarity_join import Profiles, by_cosine


@dataclass(frozen=True)
class Term:
    """Through items, the user's likes times the items' neighbors. Through users, neighbors times likes."""

    through: Role
    left: Blocked[Block]
    right: Blocked[Block]
    unscaled: Blocked[Block] | None = None
    """The neighbors with their own similarities, where the product uses other weights."""

    @property
    def likes(self) -> Blocked[Block]:
        return self.left if self.through == "item" else self.right

    @property
    def neighbors(self) -> Blocked[Block]:
        return self.unscaled or (self.right if self.through == "item" else self.left)


@dataclass(frozen=True)
class Sparse:
    """Only positive scores are listed. The first term gives the reasons."""

    terms: tuple[Term, ...]
    items: Blocked[pa.Array]

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        return self.join(
            map_blocks(Table, eligible), _rank, partial(Ranked.best_with, size=size), excluded, size
        )

    def rank_pairs(self, pairs: Blocked[Block], size: int) -> Blocked[Ranked]:
        """Rank only the entries of each row, in the order and with the scores that `rank` gives them."""
        scores = map_blocks(lambda cells: (cells.sums, cells.sums > 0), self._cells(*entry_ids(pairs), 0))
        return map_blocks(Ranked.of_entries, pairs, scores, size)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return map_blocks(
            lambda cells: (cells.sums.astype(np.float64), cells.known), self._cells(users, items, 0)
        )

    def transposed(self, users: Blocked[Table], count: int) -> "Sparse":
        terms = (Term(term.through, transpose(term.right), transpose(term.left)) for term in self.terms)
        return Sparse(tuple(terms), map_blocks(lambda table: table.ids, users))

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[Ranked]:
        """The model's own neighbors where it has them, and otherwise by the cosine of the likes."""
        for term in self.terms:
            if term.through == role:
                itself = map_blocks(identity, asked)
                return Sparse((Term(role, itself, term.neighbors),), eligible).rank(itself, eligible, size)
        sides = self.terms[0].likes, transpose(self.terms[0].likes)
        rows, index = sides if role == "user" else sides[::-1]
        comparison = by_cosine(rows, index, eligible)
        return replace(comparison, asking=map_blocks(Profiles.only, comparison.asking, asked)).nearest(size)

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        term = self.terms[0]
        return term.through, map_blocks(
            _reasons, term.left, replace(self, terms=(term,))._cells(users, items, size)
        )

    def join(
        self, items: Blocked[Table], meet: Callable[..., T], merge: Callable[[T, T], T], *args: Any
    ) -> Blocked[T]:
        """The block join over the terms' right sides. `meet` gets their left sides after `args`."""
        lefts, rights = [term.left for term in self.terms], [term.right for term in self.terms]
        return block_join(items, rights, meet, merge, *args, *lefts)

    def _cells(self, users: Blocked[pa.Array], items: Blocked[pa.Array], terms: int) -> Blocked["_Cells"]:
        return self.join(map_blocks(Table, self.items), _cells, _Cells.merge, users, items, terms)


def as_product(tile: Tile, lefts: Sequence[Block], users: pa.Array) -> tuple[Csr, Csr]:
    """The terms as one product: the rows of `users` in the lefts side by side, and the rights stacked."""
    rows: list[Csr] = []
    rights: list[Csr] = []
    for number, left in enumerate(lefts):
        right, places = tile.matrix(number, left.column_ids)
        places += sum(map(len, rights))
        own = left.rows(users).matrix
        rows.append(replace(own, indices=recode(own.indices, places)))
        rights.append(right)
    if len(lefts) == 1:
        return rows[0], rights[0]
    woven = Csr.stacked(rows).take(np.arange(len(lefts) * len(rows[0])).reshape(len(lefts), -1).T.ravel())
    return replace(woven, indptr=woven.indptr[:: len(lefts)].copy()), Csr.stacked(rights)


def _rank(tile: Tile, excluded: Block, size: int, *lefts: Block) -> Ranked:
    items = tile.candidates.ids
    left, right = as_product(tile, lefts, excluded.ids)
    return Ranked(
        excluded.ids, items, *sparse_top(left, right, excluded.reindex_columns(items), size)
    ).trimmed()


@dataclass(frozen=True)
class _Cells:
    sums: np.ndarray
    known: np.ndarray
    entries: np.ndarray
    """The left entries behind each pair's largest terms, or -1."""

    def merge(self, other: "_Cells") -> "_Cells":
        """A pair's item is in one tile, and the others leave it blank."""
        return _Cells(
            self.sums + other.sums, self.known | other.known, np.maximum(self.entries, other.entries)
        )


def _cells(tile: Tile, users: pa.Array, items: pa.Array, terms: int, *lefts: Block) -> _Cells:
    ids = merge([left.ids for left in lefts])[0]
    left, right = as_product(tile, lefts, ids)
    rows, columns = find(users, ids), find(items, tile.candidates.ids)
    known = (np.append(left.sizes, 0)[rows] > 0) & (columns >= 0)
    stride = np.int64(max(right.width, 1))
    cells, places = np.unique(rows[known] * stride + columns[known], return_inverse=True)
    indptr = np.searchsorted(cells, np.arange(len(left) + 1) * stride)
    found = product_cells(
        left, right, Csr(indptr, (cells % stride).astype(np.int32), None, right.width), terms
    )
    sums, entries = np.zeros(len(rows), np.float32), np.full((len(rows), terms), -1, np.int32)
    sums[known], entries[known] = (each[places] for each in found)
    return _Cells(sums, known, entries)


def _reasons(left: Block, cells: _Cells) -> Reasons:
    return left.column_ids, np.append(left.matrix.indices, np.int32(-1))[cells.entries]
