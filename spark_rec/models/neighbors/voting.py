"""Predicted ratings: a center, plus the weighted mean of the neighbors' deviations from theirs.

Each pair stays in the block of its row (a user, or an item), and is compared with every candidate in the
block join. So a pair's neighbors are chosen among all who rated its target, not from a pruned list.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.join import Tile, block_join
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.kernels.neighbors.reducers import nearest_voters, voters_among
from spark_rec.kernels.neighbors.similarity import Formula
from spark_rec.models.neighbors.measures import Measure, RatingAxis
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.similarity_join import Profiles, RowComparison

_BYTES_PER_VOTE = 128  # while two tiles' votes merge

VotedScores = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each pair: the prediction, whether both ids are known, and whether any neighbor voted."""


@dataclass(frozen=True)
class Voting:
    measure: Measure
    center: str
    selection: str
    damping: float

    def predict(
        self,
        comparison: RowComparison,
        axes: tuple[RatingAxis, RatingAxis, RatingAxis],
        rows: Blocked[pa.Array],
        targets: Blocked[pa.Array],
    ) -> Blocked[VotedScores]:
        """`axes` are the comparison's asking rows, its candidates, and the targets with their ratings."""
        asking, among, voters = axes
        engine, size = rows.engine, self.measure.neighbors
        own, others = asking.moments(), lookup(targets, voters.moments())
        candidates = map_blocks(self._with_centers, comparison.candidates, among.moments())
        sizes = map_blocks(
            lambda ids, block: (len(ids), block.matrix.sizes.max(initial=1)), rows, voters.blocks
        )
        pairs, most = np.max(sizes.collect(), axis=0).tolist()
        fixed, size = self.selection == "fixed" and size > 0, size or most
        passes = max(1, min(math.ceil(pairs * size * _BYTES_PER_VOTE / engine.task_memory), pairs))
        # Among users, the index already holds the ratings that vote.
        shared = self.measure.similarity != "jaccard" and asking is not among
        matrices = [voters.blocks] if shared or fixed else [comparison.index, voters.blocks]

        sums = map_blocks(lambda ids: np.zeros((2, len(ids))), rows)
        for number in range(passes):
            batch = map_blocks(self._batch, comparison.asking, rows, targets, others, number, passes)
            given = (
                replace(comparison, asking=map_blocks(lambda part: part.asking, batch)).nearest(size)
                if fixed
                else None
            )
            merge = partial(_Votes.merge, size=size)
            votes = block_join(candidates, matrices, _vote, merge, batch, comparison.formula, given, size)
            sums = map_blocks(self._add, sums, batch, votes)
            del batch, given, votes
        return map_blocks(self._finish, sums, own, others, rows, targets)

    def _centers(self, moments: Table) -> np.ndarray:
        if self.center == "baseline":
            return self.measure.mean + moments["bias"]
        return moments["mean"] * (self.center == "mean")

    def _target_centers(self, targets: Table, ids: pa.Array) -> np.ndarray:
        return targets.lookup(ids)["bias"] * (self.center == "baseline")

    def _with_centers(self, candidates: Table, moments: Table) -> Table:
        return candidates.with_columns({"vote_center": self._centers(moments)})

    def _batch(
        self, asking: Profiles, rows: pa.Array, targets: pa.Array, others: Table, number: int, passes: int
    ) -> "_Batch":
        """Return one pass's share of the pairs whose rows are known, grouped by row."""
        found = find(rows, asking.block.ids)
        order = np.argsort(found, kind="stable")[(found < 0).sum() :]
        places = np.array_split(order, passes)[number]
        used, local = np.unique(found[places], return_inverse=True)
        ids = targets.take(places)
        only = asking.only(asking.block.ids.take(used))
        return _Batch(places, only, local.astype(np.int32), ids, self._target_centers(others, ids))

    def _add(self, sums: np.ndarray, batch: "_Batch", votes: "_Votes") -> np.ndarray:
        weights = self.measure.amplified(np.where(votes.ranked.indices >= 0, votes.ranked.scores, 0))
        sums = sums.copy()
        sums[:, batch.places] = (weights * votes.deviations).sum(axis=1), np.abs(weights).sum(axis=1)
        return sums

    def _finish(
        self, sums: np.ndarray, own: Table, others: Table, rows: pa.Array, targets: pa.Array
    ) -> VotedScores:
        own, voted = own.lookup(rows), sums[1] > 0
        known = own["count"] > 0
        centers = self._centers(own)
        alone = np.where(known, centers if self.center == "baseline" else own["mean"], self.measure.mean)
        together = centers + sums[0] / np.where(voted, sums[1] + self.damping, 1)
        predictions = np.where(voted, together, alone) + self._target_centers(others, targets)
        return predictions, known & (others.lookup(targets)["count"] > 0), voted


@dataclass(frozen=True)
class _Batch:
    places: np.ndarray
    """The positions of these pairs among those of the block."""
    asking: Profiles
    rows: np.ndarray
    targets: pa.Array
    target_centers: np.ndarray


@dataclass(frozen=True)
class _Votes:
    """A row for each pair: its neighbors, and their deviations."""

    ranked: RankedLists
    deviations: np.ndarray

    def merge(self, other: "_Votes", size: int) -> "_Votes":
        ranked, places = self.ranked.merged(other.ranked, size)
        return _Votes(ranked, np.take_along_axis(np.hstack([self.deviations, other.deviations]), places, 1))


def _vote(tile: Tile, batch: _Batch, formula: Formula, given: RankedLists | None, size: int) -> _Votes:
    candidates = tile.candidates
    voters, targets = tile.matrix(-1, batch.targets)
    if given is None:
        operands, size = batch.asking.operands(tile), min(size, voters.sizes.max())
        scores, entries = nearest_voters(operands, formula, batch.rows, targets, voters, size)
    else:
        here = np.append(find(given.candidates, candidates.ids), np.int32(-1))[given.indices]
        scores, entries = voters_among((given.scores, here), batch.rows, targets, voters)
    indices = np.append(voters.indices, np.int32(-1))[entries]
    centers = np.append(candidates["vote_center"], 0)[indices] + batch.target_centers[:, None]
    deviations = np.append(voters.data, np.float32(0))[entries] - centers
    return _Votes(RankedLists(batch.targets, candidates.ids, scores, indices), deviations)
