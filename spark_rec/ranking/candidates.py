"""Ranking in which each user has their own candidates, from the (user, item) pairs of `recommend.allow`.

The pairs are scored one by one, so the cost follows their number. Only the items that are allowed for
everyone are ranked for every user.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import cast

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, intersection
from spark_rec.engine.routing import filter_columns
from spark_rec.engine.tables import Table
from spark_rec.ranking.ranked import RankedLists, entry_ids
from spark_rec.ranking.scorers.blend import Blend
from spark_rec.ranking.scorers.dense import DenseScorer, with_user_terms
from spark_rec.ranking.scorers.protocols import Retriever, Scorer, Scores
from spark_rec.ranking.scorers.sparse import SparseScorer


@dataclass(frozen=True)
class Candidates:
    pairs: Blocked[Block]
    """A row for each user, with the items that this user's list may hold."""
    common: Blocked[pa.Array] | None
    """The items that are allowed for everyone, if there are any. `pairs` has none of them."""
    by_item: bool = False
    """Whether the roles are swapped, as in audiences, where each item has a list of users."""

    def transposed(self) -> "Candidates":
        return replace(self, pairs=transpose(self.pairs), by_item=True)


@dataclass(frozen=True)
class Restricted:
    """A retriever that lists only the candidates, in the order and with the scores of `retriever`."""

    retriever: Retriever
    rank_pairs: Callable[[Blocked[Block], int], Blocked[RankedLists]]
    candidates: Candidates

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        pairs, common = map_blocks(_without, self.candidates.pairs, excluded), self.candidates.common
        personal = self.rank_pairs(filter_columns(pairs, eligible), size)
        if common is None:
            return personal
        if self.candidates.by_item:
            rows = map_blocks(lambda block, ids: block.rows(intersection(block.ids, ids)), excluded, common)
            shared = map_blocks(RankedLists.for_ids_of, self.retriever.rank(rows, eligible, size), excluded)
        else:
            shared = self.retriever.rank(excluded, map_blocks(intersection, eligible, common), size)
        return map_blocks(RankedLists.best_with, personal, shared, size)


def _without(pairs: Block, excluded: Block) -> Block:
    """Return a row of `pairs` for each row of `excluded`, without the entries of that row."""
    pairs = pairs.rows(excluded.ids).trimmed().rows(excluded.ids)
    wanted, unwanted = (
        matrix.entry_rows() * np.int64(matrix.width) + matrix.indices
        for matrix in (pairs.matrix, excluded.reindex_columns(pairs.column_ids))
    )
    return pairs.where(~np.isin(wanted, unwanted))


@singledispatch
def restricted(retriever: Retriever, candidates: Candidates) -> Retriever:
    """Return a retriever that lists only the candidates. By default it ranks them by `Scorer.score`."""

    def rank_pairs(pairs: Blocked[Block], size: int) -> Blocked[RankedLists]:
        return map_blocks(
            RankedLists.of_entries, pairs, cast(Scorer, retriever).score(*entry_ids(pairs)), size
        )

    return Restricted(retriever, rank_pairs, candidates)


@restricted.register
def _restricted_model(scorer: DenseScorer | SparseScorer, candidates: Candidates) -> Retriever:
    return Restricted(scorer, scorer.rank_pairs, candidates)


@restricted.register
def _restricted_blend(blend: Blend, candidates: Candidates) -> Retriever:
    dense, sparse = blend.dense(), blend.sparse()
    if dense and sparse:
        return Restricted(blend, partial(_rank_blended_pairs, dense, sparse, blend.only_positive), candidates)
    alone = dense or sparse
    assert alone is not None
    return restricted(alone, candidates)


def _rank_blended_pairs(
    dense: DenseScorer, sparse: SparseScorer, only_positive: bool, pairs: Blocked[Block], size: int
) -> Blocked[RankedLists]:
    terms = dense.pair_terms(pairs), sparse.score(*entry_ids(pairs))
    scores = map_blocks(_blended, pairs, dense.users, *terms, only_positive)
    return map_blocks(
        with_user_terms, map_blocks(RankedLists.of_entries, pairs, scores, size), dense.users, dense.mean
    )


def _blended(pairs: Block, users: Table, dense: Scores, sparse: Scores, only_positive: bool) -> Scores:
    """Add the dense and sparse scores. As in `Blend.rank`, a user with no factors gets only positive ones."""
    scores = dense[0] + sparse[0].astype(np.float32)
    has_vector = np.repeat(find(pairs.ids, users.ids) >= 0, pairs.matrix.sizes)
    return scores, dense[1] & np.where(scores > 0, has_vector | sparse[1], has_vector & (not only_positive))
