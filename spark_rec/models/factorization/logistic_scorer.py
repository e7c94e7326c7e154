"""Dense scores that are log odds of a place on the rating scale."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scores


@dataclass(frozen=True)
class Logistic(DenseScorer):
    """The link keeps the order, so lists are selected before it applies."""

    scale: tuple[float, float] = (0.0, 1.0)

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        return map_blocks(_lists_to_ratings, super().rank(excluded, eligible, size), self.scale)

    def rank_pairs(self, pairs: Blocked[Block], size: int) -> Blocked[RankedLists]:
        return map_blocks(_lists_to_ratings, super().rank_pairs(pairs, size), self.scale)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return map_blocks(
            lambda found, scale: (_to_ratings(found[0], scale), found[1]),
            super().score(users, items),
            self.scale,
        )


def _to_ratings(scores: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    return scale[0] + (scale[1] - scale[0]) * (1 + np.tanh(scores / 2)) / 2


def _lists_to_ratings(ranked: RankedLists, scale: tuple[float, float]) -> RankedLists:
    scores = np.where(ranked.indices >= 0, _to_ratings(ranked.scores, scale), -np.inf)
    return replace(ranked, scores=scores.astype(np.float32))
