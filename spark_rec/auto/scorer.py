"""How a trained `auto` scores: its members' blend, mixed with popularity by the length of each history."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial, reduce
from typing import cast

import numpy as np
import pyarrow as pa

from spark_rec.auto.floor import Floor, weights_of
from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table, ids_of
from spark_rec.models.neighbors.limits import without_long_rows
from spark_rec.ranking.candidates import Candidates, restricted
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.blend import Blend, Part, scaled_by_user
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Reasons, Retriever, Role, Scorer, Scores
from spark_rec.ranking.scorers.reranking import RatingScorer
from spark_rec.ranking.scorers.similarity_join import by_cosine
from spark_rec.ranking.scorers.sparse import SparseScorer, Term

_NEIGHBORS, _LONGEST_HISTORY = 300, 10_000  # of the item similarities that stand in for reasons


class _Mix(IntEnum):
    PERSONAL = 0
    BOTH = 1
    POPULAR = 2


@dataclass(frozen=True)
class Popularity:
    """Popularity's part in the scores."""

    floor: Floor
    weights: Blocked[Table]
    """Each user's `weight` for it, from 0 to 1."""
    counts: DenseScorer
    factor: float
    """The multiplier that brings the counts to the scale of the members' scores."""

    @classmethod
    def of(cls, floor: Floor, users: Blocked[Table], counts: DenseScorer, factor: float) -> "Popularity":
        return cls(floor, map_blocks(_weights, users, floor), counts, factor)

    def blended(self, members: Sequence[Part]) -> Blend:
        """Return the whole sum. With no `members`, it is only popularity's term."""
        left = map_blocks(lambda users: Table(users.ids, {"scale": 1 - users["weight"]}), self.weights)
        parts = [(factor, scaled_by_user(scorer, left)) for factor, scorer in members]
        sparse = not any(isinstance(scorer, DenseScorer) for _, scorer in members)
        users, items = (
            map_blocks(_user_factors, self.weights, sparse),
            map_blocks(_item_factors, self.counts.items),
        )
        return Blend([*parts, (self.factor, DenseScorer(users, items, self.counts.catalog_size, 1))], sparse)

    def mixed(
        self, scores: Blocked[Scores], users: Blocked[pa.Array], items: Blocked[pa.Array]
    ) -> Blocked[Scores]:
        """Return what `blended` gives for these pairs, from the members' `scores`."""
        return map_blocks(_mixed, scores, self.counts.score(users, items), users, self.weights, self.factor)


@dataclass(frozen=True)
class EnsembleScorer:
    members: Sequence[tuple[float, Scorer]]
    """Each member's factor and scorer. Only a lone member may be neither dense nor sparse."""
    popularity: Popularity | None

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        """Rank in groups, so that only users who mix the members with popularity pay for the sum of both."""
        if not (popularity := self.popularity):
            return self._personal().rank(excluded, eligible, size)
        rankers: dict[_Mix, Retriever] = {_Mix.PERSONAL: self._personal()}
        for mix in sorted(set(_mixes(np.array(list(popularity.floor.values()))).tolist()) - {_Mix.PERSONAL}):
            rankers[mix] = self._with_popularity() if mix == _Mix.BOTH else popularity.blended([])
        lists = [
            map_blocks(
                RankedLists.for_ids_of,
                ranker.rank(map_blocks(_rows_with, excluded, popularity.weights, mix), eligible, size),
                excluded,
            )
            for mix, ranker in rankers.items()
        ]
        return map_blocks(lambda *parts: reduce(partial(RankedLists.best_with, size=size), parts), *lists)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return self._with_popularity().score(users, items)

    def transposed(self, users: Blocked[Table], count: int) -> Retriever:
        return self._with_popularity().transposed(users, count)

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[RankedLists]:
        """Ask the heaviest member. DenseScorer members come first, since they have an answer for any pair."""
        _, guide = max(self.members, key=lambda member: (isinstance(member[1], DenseScorer), member[0]))
        return guide.similar(role, asked, eligible, size, count)

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        """Explain by the user's own likes, whatever the members. A list of popular items has no reasons."""
        role, reasons = self._explainer(likes).explain(likes, users, items, size)
        if self.popularity:
            reasons = map_blocks(_personal_only, reasons, users, self.popularity.weights)
        return role, reasons

    def _with_popularity(self) -> Scorer | Blend:
        return (
            self.popularity.blended(cast(Sequence[Part], self.members))
            if self.popularity
            else self._personal()
        )

    def _personal(self) -> Scorer | Blend:
        return Blend(cast(Sequence[Part], self.members)) if len(self.members) > 1 else self.members[0][1]

    def _explainer(self, likes: Blocked[Block]) -> Scorer:
        heaviest = [scorer for _, scorer in sorted(self.members, key=lambda member: -member[0])]
        scorers = [scorer.affinity() if isinstance(scorer, RatingScorer) else scorer for scorer in heaviest]
        if dense := [scorer for scorer in scorers if isinstance(scorer, DenseScorer)]:
            return dense[0]
        sparse = cast(list[SparseScorer], scorers)
        terms = [term for scorer in sparse for term in scorer.terms]
        if through_items := [term for term in terms if term.through == "item"]:
            return SparseScorer((through_items[0],), sparse[0].items)
        # These members would name other users, so the likes most similar to the listed item stand in.
        by_user = terms[0].likes
        by_item = transpose(by_user)
        similar = without_long_rows(by_cosine(by_item, by_user, ids_of(by_item)), _LONGEST_HISTORY)
        neighbors = map_blocks(RankedLists.as_block, similar.nearest(_NEIGHBORS))
        return SparseScorer((Term("item", likes, neighbors),), sparse[0].items)


@restricted.register
def _restricted_ensemble(scorer: EnsembleScorer, candidates: Candidates) -> Retriever:
    return restricted(scorer._with_popularity(), candidates)


def _mixes(weights: np.ndarray) -> np.ndarray:
    return np.select([weights == 0, weights < 1], [_Mix.PERSONAL, _Mix.BOTH], _Mix.POPULAR)


def _rows_with(block: Block, weights: Table, mix: _Mix) -> Block:
    return block.rows(block.ids.filter(_mixes(_weight_of(block.ids, weights)) == mix))


def _weights(users: Table, floor: Floor) -> Table:
    return Table(users.ids, {"weight": weights_of(floor, users["likes"]).astype(np.float32)})


def _user_factors(users: Table, everyone: bool) -> Table:
    return Table(users.ids, {"factors": users["weight"][:, None]}).where(everyone | (users["weight"] > 0))


def _item_factors(items: Table) -> Table:
    return Table(items.ids, {"factors": items["bias"][:, None]}).where(items["bias"] > 0)


def _weight_of(users: pa.Array, weights: Table) -> np.ndarray:
    return np.append(weights["weight"], 0.0)[find(users, weights.ids)]


def _mixed(own: Scores, counts: Scores, users: pa.Array, weights: Table, factor: float) -> Scores:
    weight = _weight_of(users, weights)
    return (1 - weight) * own[0] + weight * factor * counts[0], own[1] | ((weight > 0) & counts[1])


def _personal_only(reasons: Reasons, users: pa.Array, weights: Table) -> Reasons:
    return reasons[0], np.where(_weight_of(users, weights)[:, None] < 1, reasons[1], np.int32(-1))
