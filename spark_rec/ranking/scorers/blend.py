"""A weighted sum of dense and sparse scorers, ranked exactly.

Dense scorers add up to one of a higher rank, and sparse ones to one with more terms. One kernel ranks the sum
of the two, so a pair's score does not depend on the filters, the list's length or which side is ranked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, merge
from spark_rec.engine.join import Tile
from spark_rec.engine.tables import Table
from spark_rec.kernels.ranking.blend_top import blend_top
from spark_rec.ranking.ranked import Ranked
from spark_rec.ranking.scorers.dense import Dense, bias_of, factors_of, with_user_terms
from spark_rec.ranking.scorers.protocols import Ranker, Scores
from spark_rec.ranking.scorers.sparse import Sparse, as_product

Part = tuple[float, Dense | Sparse]
"""A weight and a scorer. A dense one must have users."""


@dataclass(frozen=True)
class Blend:
    parts: Sequence[Part]
    only_positive: bool = False
    """Whether nobody gets an item whose score is not positive, as with a sparse scorer."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        """A dense part decides which items are known. Users whom it lacks get only their positive scores."""
        dense, sparse = self._dense(), self._sparse()
        if not (dense and sparse):
            alone = dense or sparse
            assert alone is not None
            return alone.rank(excluded, eligible, size)
        candidates = map_blocks(
            lambda items, ids: items.where(find(items.ids, ids) >= 0), dense.items, eligible
        )
        best = partial(Ranked.best_with, size=size)
        ranked = sparse.join(candidates, _rank, best, dense.users, excluded, size, self.only_positive)
        return map_blocks(with_user_terms, ranked, dense.users, dense.mean)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        sums = [scorer.score(users, items) for scorer in (self._dense(), self._sparse()) if scorer]
        return weighted_scores([1.0] * len(sums), sums)

    def transposed(self, users: Blocked[Table], count: int) -> Ranker:
        return replace(
            self, parts=[(weight, scorer.transposed(users, count)) for weight, scorer in self.parts]
        )

    def _dense(self) -> Dense | None:
        parts = [(weight, scorer) for weight, scorer in self.parts if isinstance(scorer, Dense)]
        if not parts:
            return None
        weights, scorers = zip(*parts, strict=True)
        return Dense(
            map_blocks(_side_by_side, weights, weights, *(scorer.users for scorer in scorers)),
            map_blocks(_side_by_side, [1.0] * len(parts), weights, *(scorer.items for scorer in scorers)),
            max(scorer.catalog_size for scorer in scorers),
            sum(scorer.width for scorer in scorers),
            sum(weight * scorer.mean for weight, scorer in parts),
        )

    def _sparse(self) -> Sparse | None:
        parts = [(weight, scorer) for weight, scorer in self.parts if isinstance(scorer, Sparse)]
        if not parts:
            return None
        terms = [
            replace(term, left=map_blocks(_times, term.left, weight))
            for weight, scorer in parts
            for term in scorer.terms
        ]
        return Sparse(tuple(terms), parts[0][1].items)


def weighted_scores(weights: Sequence[float], scores: Sequence[Blocked[Scores]]) -> Blocked[Scores]:
    """The weighted sum for each pair, which is known if any of the scorers knows it."""

    def combine(*parts: Scores) -> Scores:
        values, known = zip(*parts, strict=True)
        return np.sum([w * part for w, part in zip(weights, values, strict=True)], 0), np.any(known, axis=0)

    return map_blocks(combine, *scores)


def scaled_by_user(scorer: Dense | Sparse, scales: Blocked[Table]) -> Dense | Sparse:
    """Return a scorer whose scores are multiplied by each user's `scale`."""
    if isinstance(scorer, Sparse):
        terms = (replace(term, left=map_blocks(_scaled_rows, term.left, scales)) for term in scorer.terms)
        return replace(scorer, terms=tuple(terms))
    users = map_blocks(_scaled_users, scorer.users, scales, scorer.mean)
    return Dense(users, map_blocks(_bias_as_factor, scorer.items), scorer.catalog_size, scorer.width + 1)


def _scaled_rows(block: Block, scales: Table) -> Block:
    scale = np.repeat(scales.lookup(block.ids)["scale"], block.matrix.sizes)
    return block.with_values(scale * block.matrix.data).where(scale > 0)


def _scaled_users(users: Table, scales: Table, mean: float) -> Table:
    """The last factor meets the items' biases, which could not be scaled for each user as biases."""
    scale = scales.lookup(users.ids)["scale"]
    factors = np.column_stack([scale[:, None] * factors_of(users), scale])
    return Table(users.ids, {"factors": factors, "bias": scale * (bias_of(users) + np.float32(mean))})


def _bias_as_factor(items: Table) -> Table:
    return Table(items.ids, {"factors": np.column_stack([factors_of(items), bias_of(items)])})


def _side_by_side(of_factors: Sequence[float], of_biases: Sequence[float], *tables: Table) -> Table:
    ids = merge([table.ids for table in tables])[0]
    rows = [table.lookup(ids) for table in tables]
    factors = [np.float32(weight) * factors_of(own) for weight, own in zip(of_factors, rows, strict=True)]
    biases = [np.float32(weight) * bias_of(own) for weight, own in zip(of_biases, rows, strict=True)]
    return Table(ids, {"factors": np.hstack(factors), "bias": np.sum(biases, axis=0)})


def _times(block: Block, weight: float) -> Block:
    return block.with_values(np.float32(weight) * block.matrix.data)


def _rank(tile: Tile, users: Table, excluded: Block, size: int, only_positive: bool, *lefts: Block) -> Ranked:
    items, has_vector = tile.candidates, find(excluded.ids, users.ids) >= 0
    has_terms = sum(np.append(left.matrix.sizes, 0)[find(excluded.ids, left.ids)] for left in lefts) > 0
    known = np.flatnonzero(has_vector | has_terms)
    served = excluded.rows(excluded.ids.take(known))
    dense = users.lookup(served.ids)["factors"], items["factors"], items["bias"]
    sparse = as_product(tile, lefts, served.ids)
    scores, indices = blend_top(*dense, *sparse, served.reindex_columns(items.ids), size)
    unfounded = (scores <= 0) & (only_positive | ~has_vector[known, None])
    scores[unfounded], indices[unfounded] = -np.inf, -1
    return Ranked(served.ids, items.ids, scores, indices).trimmed().spread(excluded.ids, known)
