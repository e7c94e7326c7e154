"""Lists in which each user has candidates of their own, from the pairs of `recommend.allow`.

The pairs are scored one by one, so the cost follows their number. Only the items that are allowed to everyone
are ranked for every user.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import cast

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.ranking.ranked import Ranked, among, entry_ids
from spark_rec.ranking.scorers.blend import Blend
from spark_rec.ranking.scorers.dense import Dense, with_user_terms
from spark_rec.ranking.scorers.protocols import Ranker, Scorer, Scores
from spark_rec.ranking.scorers.sparse import Sparse


@dataclass(frozen=True)
class Candidates:
    pairs: Blocked[Block]
    """A row for each owner of a list, with the ids that this list may hold."""
    common: Blocked[pa.Array] | None
    """The items that are allowed to everyone, if there are any. `pairs` has none of them."""
    by_item: bool = False
    """Whether the lists are audiences, in which items own the lists and users are listed."""

    def transposed(self) -> "Candidates":
        return replace(self, pairs=transpose(self.pairs), by_item=True)


@dataclass(frozen=True)
class Restricted:
    """The order and the scores of `ranker`, with only the candidates listed."""

    ranker: Ranker
    rank_pairs: Callable[[Blocked[Block], int], Blocked[Ranked]]
    candidates: Candidates

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        pairs, common = map_blocks(_without, self.candidates.pairs, excluded), self.candidates.common
        listable = lookup(map_blocks(lambda block: block.column_ids, pairs), map_blocks(Table, eligible))
        own = self.rank_pairs(
            map_blocks(lambda block, table: block.columns(table.ids), pairs, listable), size
        )
        if common is None:
            return own
        if self.candidates.by_item:
            rows = map_blocks(lambda block, ids: block.rows(among(block.ids, ids)), excluded, common)
            shared = map_blocks(Ranked.for_ids_of, self.ranker.rank(rows, eligible, size), excluded)
        else:
            shared = self.ranker.rank(excluded, map_blocks(among, eligible, common), size)
        return map_blocks(Ranked.best_with, own, shared, size)


def _without(pairs: Block, excluded: Block) -> Block:
    """Return a row of `pairs` for each row of `excluded`, less the entries of that row."""
    pairs = pairs.rows(excluded.ids).trimmed().rows(excluded.ids)
    wanted, unwanted = (
        matrix.entry_rows() * np.int64(matrix.width) + matrix.indices
        for matrix in (pairs.matrix, excluded.reindex_columns(pairs.column_ids))
    )
    return pairs.where(~np.isin(wanted, unwanted))


@singledispatch
def restricted(ranker: Ranker, candidates: Candidates) -> Ranker:
    """Return a ranker that lists only the candidates. By default it goes by `Scorer.score`."""

    def rank_pairs(pairs: Blocked[Block], size: int) -> Blocked[Ranked]:
        return map_blocks(Ranked.of_entries, pairs, cast(Scorer, ranker).score(*entry_ids(pairs)), size)

    return Restricted(ranker, rank_pairs, candidates)


@restricted.register
def _restricted_model(scorer: Dense | Sparse, candidates: Candidates) -> Ranker:
    return Restricted(scorer, scorer.rank_pairs, candidates)


@restricted.register
def _restricted_blend(blend: Blend, candidates: Candidates) -> Ranker:
    dense, sparse = blend._dense(), blend._sparse()
    if dense and sparse:
        return Restricted(blend, partial(_rank_blended_pairs, dense, sparse, blend.only_positive), candidates)
    alone = dense or sparse
    assert alone is not None
    return restricted(alone, candidates)


def _rank_blended_pairs(
    dense: Dense, sparse: Sparse, only_positive: bool, pairs: Blocked[Block], size: int
) -> Blocked[Ranked]:
    terms = dense.pair_terms(pairs), sparse.score(*entry_ids(pairs))
    scores = map_blocks(_blended, pairs, dense.users, *terms, only_positive)
    return map_blocks(
        with_user_terms, map_blocks(Ranked.of_entries, pairs, scores, size), dense.users, dense.mean
    )


def _blended(pairs: Block, users: Table, dense: Scores, sparse: Scores, only_positive: bool) -> Scores:
    """As in `Blend.rank`, a user who has no vector gets only positive scores."""
    scores = dense[0] + sparse[0].astype(np.float32)
    has_vector = np.repeat(find(pairs.ids, users.ids) >= 0, pairs.matrix.sizes)
    return scores, dense[1] & np.where(scores > 0, has_vector | sparse[1], has_vector & (not only_positive))
