"""A scorer made of two: one that finds candidates cheaply, and one that predicts their ratings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.owner_queries import score_on_owner
from spark_rec.engine.tables import Table
from spark_rec.ranking.candidates import Candidates, restricted
from spark_rec.ranking.ranked import Ranked, among
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Ranker, Reasons, Role, Scorer, Scores
from spark_rec.ranking.top_n import filled_lists, pairs_of

Predict = Callable[[Blocked[pa.Array], Blocked[pa.Array]], Blocked[Scores]]


@dataclass(frozen=True)
class Reranked:
    """Orders a shortlist by prediction. Popular candidates fill the shortlist where the first falls short."""

    first: Ranker
    popular: Ranker
    predict: Predict
    shortlist: int
    listable: Blocked[pa.Array] | None = None
    """The only items that the shortlist may hold, where there is such a limit."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        if self.listable:
            eligible = map_blocks(among, eligible, self.listable)
        lists = filled_lists(self.first, self.popular, excluded, eligible, max(size, self.shortlist))
        ranked = map_blocks(lambda part: part.ranked, lists)
        scores = self.predict(*pairs_of(ranked))
        return map_blocks(lambda part, found: part.rescored(found[0], found[1], size), ranked, scores)


@dataclass(frozen=True)
class Rated:
    """Lists by affinity, or by prediction if there is a `shortlist`, and predictions for given pairs."""

    affinity: Callable[[], Scorer]
    """Built on demand, as predictions do not need it."""
    predict: Predict
    popular: Ranker
    shortlist: int | None
    listable: Blocked[pa.Array] | None = None
    """As in `Reranked`. It does not limit audiences."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        return self.ranker().rank(excluded, eligible, size)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return self.predict(users, items)

    def transposed(self, users: Blocked[Table], count: int) -> Ranker:
        def predict(items: Blocked[pa.Array], listed: Blocked[pa.Array]) -> Blocked[Scores]:
            return score_on_owner(self.predict, listed, items)

        first = self.affinity().transposed(users, count)
        if self.shortlist is None:
            return first
        return Reranked(first, popularity(users, count), predict, self.shortlist)

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[Ranked]:
        return self.affinity().similar(role, asked, eligible, size, count)

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        return self.affinity().explain(likes, users, items, size)

    def ranker(self) -> Ranker:
        if self.shortlist is None:
            return self.affinity()
        return Reranked(self.affinity(), self.popular, self.predict, self.shortlist, self.listable)


@restricted.register
def _restricted_shortlist(ranker: Reranked, candidates: Candidates) -> Ranker:
    """The shortlist is drawn from the candidates."""
    first, popular = (restricted(part, candidates) for part in (ranker.first, ranker.popular))
    return replace(ranker, first=first, popular=popular)


@restricted.register
def _restricted_rated(rated: Rated, candidates: Candidates) -> Ranker:
    return restricted(rated.ranker(), candidates)
