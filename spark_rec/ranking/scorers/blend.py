"""A weighted sum of dense and sparse scorers, ranked exactly.

The dense scorers are concatenated into one of a higher rank, and the sparse ones into one with more terms.
One kernel ranks the sum of the two, so a pair's score does not depend on the filters, on the list's length or
on which side is ranked.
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
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.dense import DenseScorer, bias_of, factors_of, with_user_terms
from spark_rec.ranking.scorers.protocols import Retriever, Scores
from spark_rec.ranking.scorers.sparse import SparseScorer, as_product

Part = tuple[float, DenseScorer | SparseScorer]
"""A weight and a scorer. A dense scorer must have a table of users."""


@dataclass(frozen=True)
class Blend:
    parts: Sequence[Part]
    only_positive: bool = False
    """Whether only items with a positive score are listed, as with a sparse scorer."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        """Rank the items that the dense part knows. A user whom it lacks gets only positive scores."""
        dense, sparse = self.dense(), self.sparse()
        if not (dense and sparse):
            alone = dense or sparse
            assert alone is not None
            return alone.rank(excluded, eligible, size)
        candidates = map_blocks(
            lambda items, ids: items.where(find(items.ids, ids) >= 0), dense.items, eligible
        )
        best = partial(RankedLists.best_with, size=size)
        ranked = sparse.join(candidates, _rank, best, dense.users, excluded, size, self.only_positive)
        return map_blocks(with_user_terms, ranked, dense.users, dense.mean)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        sums = [scorer.score(users, items) for scorer in (self.dense(), self.sparse()) if scorer]
        return weighted_scores([1.0] * len(sums), sums)

    def transposed(self, users: Blocked[Table], count: int) -> Retriever:
        return replace(
            self, parts=[(weight, scorer.transposed(users, count)) for weight, scorer in self.parts]
        )

    def dense(self) -> DenseScorer | None:
        """Return the weighted sum of the dense parts as one scorer, or None if there are none."""
        parts = [(weight, scorer) for weight, scorer in self.parts if isinstance(scorer, DenseScorer)]
        if not parts:
            return None
        weights, scorers = zip(*parts, strict=True)
        return DenseScorer(
            map_blocks(_concatenated, weights, weights, *(scorer.users for scorer in scorers)),
            map_blocks(_concatenated, [1.0] * len(parts), weights, *(scorer.items for scorer in scorers)),
            max(scorer.catalog_size for scorer in scorers),
            sum(scorer.width for scorer in scorers),
            sum(weight * scorer.mean for weight, scorer in parts),
        )

    def sparse(self) -> SparseScorer | None:
        """Return the weighted sum of the sparse parts as one scorer, or None if there are none."""
        parts = [(weight, scorer) for weight, scorer in self.parts if isinstance(scorer, SparseScorer)]
        if not parts:
            return None
        terms = [
            replace(term, left=map_blocks(_scaled, term.left, weight))
            for weight, scorer in parts
            for term in scorer.terms
        ]
        return SparseScorer(tuple(terms), parts[0][1].items)


def weighted_scores(weights: Sequence[float], scores: Sequence[Blocked[Scores]]) -> Blocked[Scores]:
    """Return the weighted sum of each pair's scores. A pair is known if any of the scorers knows it."""

    def combine(*parts: Scores) -> Scores:
        values, known = zip(*parts, strict=True)
        return np.sum([w * part for w, part in zip(weights, values, strict=True)], 0), np.any(known, axis=0)

    return map_blocks(combine, *scores)


def scaled_by_user(scorer: DenseScorer | SparseScorer, scales: Blocked[Table]) -> DenseScorer | SparseScorer:
    """Return a scorer whose scores are multiplied by each user's `scale`."""
    if isinstance(scorer, SparseScorer):
        terms = (replace(term, left=map_blocks(_scaled_rows, term.left, scales)) for term in scorer.terms)
        return replace(scorer, terms=tuple(terms))
    users = map_blocks(_scaled_users, scorer.users, scales, scorer.mean)
    return DenseScorer(
        users, map_blocks(_bias_as_factor, scorer.items), scorer.catalog_size, scorer.width + 1
    )


def _scaled_rows(block: Block, scales: Table) -> Block:
    scale = np.repeat(scales.lookup(block.ids)["scale"], block.matrix.sizes)
    return block.with_values(scale * block.matrix.data).where(scale > 0)


def _scaled_users(users: Table, scales: Table, mean: float) -> Table:
    """Scale each user's terms, and append the scale as a factor, which multiplies the item's bias."""
    scale = scales.lookup(users.ids)["scale"]
    factors = np.column_stack([scale[:, None] * factors_of(users), scale])
    return Table(users.ids, {"factors": factors, "bias": scale * (bias_of(users) + np.float32(mean))})


def _bias_as_factor(items: Table) -> Table:
    return Table(items.ids, {"factors": np.column_stack([factors_of(items), bias_of(items)])})


def _concatenated(factor_weights: Sequence[float], bias_weights: Sequence[float], *tables: Table) -> Table:
    ids = merge([table.ids for table in tables])[0]
    rows = [table.lookup(ids) for table in tables]
    factors = [np.float32(weight) * factors_of(row) for weight, row in zip(factor_weights, rows, strict=True)]
    biases = [np.float32(weight) * bias_of(row) for weight, row in zip(bias_weights, rows, strict=True)]
    return Table(ids, {"factors": np.hstack(factors), "bias": np.sum(biases, axis=0)})


def _scaled(block: Block, weight: float) -> Block:
    return block.with_values(np.float32(weight) * block.matrix.data)


def _rank(
    tile: Tile, users: Table, excluded: Block, size: int, only_positive: bool, *lefts: Block
) -> RankedLists:
    items, has_vector = tile.candidates, find(excluded.ids, users.ids) >= 0
    has_terms = sum(np.append(left.matrix.sizes, 0)[find(excluded.ids, left.ids)] for left in lefts) > 0
    known = np.flatnonzero(has_vector | has_terms)
    served = excluded.rows(excluded.ids.take(known))
    dense = users.lookup(served.ids)["factors"], items["factors"], items["bias"]
    sparse = as_product(tile, lefts, served.ids)
    scores, indices = blend_top(*dense, *sparse, served.reindex_columns(items.ids), size)
    unlisted = (scores <= 0) & (only_positive | ~has_vector[known, None])
    scores[unlisted], indices[unlisted] = -np.inf, -1
    return RankedLists(served.ids, items.ids, scores, indices).trimmed().for_ids_of(excluded)
