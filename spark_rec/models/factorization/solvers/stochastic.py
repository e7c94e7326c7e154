"""Stochastic gradient descent on the ratings, over the engine's strata."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import truediv

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import Moved, top_curvature
from spark_rec.engine.sgd_pass import Strata, Visit, sgd_pass
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.lanes import padded
from spark_rec.kernels.sgd.ratings import BIAS, BIAS_PENALTY, PENALTY, TAIL, Rates, train_ratings
from spark_rec.kernels.sparse import tally
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.units import Pair, Units
from spark_rec.models.steps import decay, shuffled
from spark_rec.models.training import Epoch

_NO_ANCHORS = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class RatingStep:
    """One visit's steps. `offset` and `span` are those of `train_ratings`."""

    rates: Rates
    offset: float = 0.0
    span: float = 0.0

    def at(self, epoch: int, epochs: int) -> "RatingStep":
        return replace(self, rates=Rates(*(rate * decay(epoch, epochs) for rate in self.rates)))

    def __call__(
        self, visit: Visit, users: np.ndarray, anchors: np.ndarray = _NO_ANCHORS
    ) -> tuple[np.ndarray, Moved, float]:
        matrix, items, users = visit.matrix, visit.items, users.copy()
        entries, order = (matrix.indptr, matrix.indices, matrix.data), shuffled(len(users), visit.seed)
        squares = train_ratings(*entries, order, users, items, anchors, self.rates, self.offset, self.span)
        return users, moved_items(visit, users, self.rates.items), squares


def moved_items(visit: Visit, users: np.ndarray, rate: float) -> Moved:
    """The visiting rows, once each entry has moved them at this `rate`."""
    curvature = np.ones(visit.items.shape[1], np.float32)
    curvature[:BIAS] = top_curvature(users[:, :BIAS])
    return Moved(visit.items, rate * tally(visit.matrix.indices, visit.matrix.width), curvature)


class Terms:
    """What a model adds to the ratings' loss, with the rows that only it learns. This one adds nothing."""

    anchors: Blocked[np.ndarray] | None = None
    """What the penalty pulls the users' factors toward in the coming pass, if not toward zero."""

    def before(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> Blocked[np.ndarray]:
        """The users' rows for a pass over the ratings."""
        return users

    def after(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> None:
        """Learn from the rows that the pass has left."""

    def added_to(self, learned: Parameters) -> Parameters:
        return learned


@dataclass(frozen=True)
class RatingSGD:
    """The rows as the kernel wants them, and the way back."""

    rank: int
    penalty: Penalty
    units: Units

    def widened(self, rows: Blocked[np.ndarray], table: Blocked[Table]) -> Blocked[np.ndarray]:
        return map_blocks(self._widened, rows, column_of(table, "interactions"))

    def _widened(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        wide = np.pad(padded(rows[:, :-1]), ((0, 0), (0, TAIL)))
        wide[:, BIAS] = rows[:, -1]
        wide[:, [PENALTY, BIAS_PENALTY]] = self.penalty.ridges(sizes) / np.maximum(sizes, 1)[:, None]
        return wide

    def narrowed(self, wide: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        return map_blocks(lambda rows: np.column_stack([rows[:, : self.rank], rows[:, BIAS]]), wide)

    def parameters(self, users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> Parameters:
        return self.units.parameters(self.narrowed(users), self.narrowed(items))

    def epochs(
        self,
        data: Dataset,
        ratings: Blocked[Block],
        start: Pair,
        step: RatingStep,
        epochs: int,
        seed: int,
        terms: Terms | None = None,
    ) -> Iterator[Epoch]:
        users, items = self.widened(start[0], data.users), self.widened(start[1], data.items)
        strata, count = Strata.of(ratings, ids_of(data.items)), data.shape.interactions
        terms = terms or Terms()
        del start, ratings

        def learned() -> Parameters:
            return terms.added_to(self.parameters(users, items))

        for epoch in range(epochs):
            now = step.at(epoch, epochs)
            users = terms.before(users, now.rates, seed, epoch)
            users, items, squares = sgd_pass(
                strata, now, users, items, seed, epoch, terms.anchors or _NO_ANCHORS
            )
            terms.after(users, now.rates, seed, epoch)
            yield Epoch(map_blocks(truediv, squares, count), learned)
