"""Scoring in two steps, in which a cheap scorer finds candidates and their predicted ratings order them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import intersection
from spark_rec.engine.routing import score_on_owner
from spark_rec.engine.tables import Table
from spark_rec.ranking.candidates import Candidates, restricted
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Reasons, Retriever, Role, Scorer, Scores
from spark_rec.ranking.top_n import pairs_of, with_fallback

Predict = Callable[[Blocked[pa.Array], Blocked[pa.Array]], Blocked[Scores]]


@dataclass(frozen=True)
class Reranked:
    """A retriever that reorders the top `shortlist` items of `first` by their predicted ratings.

    Popular items fill the shortlist where `first` proposes too few.
    """

    first: Retriever
    popular: Retriever
    predict: Predict
    shortlist: int
    listable: Blocked[pa.Array] | None = None
    """If this is set, the shortlist holds only these items."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        if self.listable:
            eligible = map_blocks(intersection, eligible, self.listable)
        depth = max(size, self.shortlist)
        lists = with_fallback(
            self.first.rank(excluded, eligible, depth), self.popular, excluded, eligible, depth
        )
        ranked = map_blocks(lambda part: part.ranked, lists)
        scores = self.predict(*pairs_of(ranked))
        return map_blocks(lambda part, scored: part.rescored(scored[0], scored[1], size), ranked, scores)


@dataclass(frozen=True)
class RatingScorer:
    """The scorer of a model whose predicted ratings cost too much to compute for the whole catalog.

    It scores given pairs with `predict`. It ranks by `affinity`, and if there is a `shortlist`, reorders that
    many items by their predictions.
    """

    affinity: Callable[[], Scorer]
    """This builds the cheap scorer on demand, because predictions do not need it."""
    predict: Predict
    popular: Retriever
    shortlist: int | None
    listable: Blocked[pa.Array] | None = None
    """This limits the shortlist as in `Reranked`. It does not limit audiences."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        return self.retriever().rank(excluded, eligible, size)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return self.predict(users, items)

    def transposed(self, users: Blocked[Table], count: int) -> Retriever:
        def predict(items: Blocked[pa.Array], listed: Blocked[pa.Array]) -> Blocked[Scores]:
            return score_on_owner(self.predict, listed, items)

        first = self.affinity().transposed(users, count)
        if self.shortlist is None:
            return first
        return Reranked(first, popularity(users, count), predict, self.shortlist)

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[RankedLists]:
        return self.affinity().similar(role, asked, eligible, size, count)

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        return self.affinity().explain(likes, users, items, size)

    def retriever(self) -> Retriever:
        if self.shortlist is None:
            return self.affinity()
        return Reranked(self.affinity(), self.popular, self.predict, self.shortlist, self.listable)


@restricted.register
def _restricted_shortlist(reranked: Reranked, candidates: Candidates) -> Retriever:
    """Draw the shortlist from the candidates."""
    first, popular = (restricted(part, candidates) for part in (reranked.first, reranked.popular))
    return replace(reranked, first=first, popular=popular)


@restricted.register
def _restricted_rated(rated: RatingScorer, candidates: Candidates) -> Retriever:
    return restricted(rated.retriever(), candidates)
