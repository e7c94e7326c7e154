"""Stochastic gradient descent on the squared errors of ratings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import LocalUpdate
from spark_rec.engine.sgd_pass import SGDBatch, Strata
from spark_rec.engine.tables import column_of, ids_of
from spark_rec.kernels.lanes import padded
from spark_rec.kernels.sgd.ratings import BIAS, BIAS_PENALTY, PENALTY, TAIL, Rates, train_ratings
from spark_rec.kernels.sparse import tally
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.scaling import Pair, Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
    SGDTrainer,
    item_update,
    sgd_epochs,
    sgd_fold_in,
    shuffled,
    unpad,
)
from spark_rec.models.training import Epoch, Initializer

_NO_ANCHORS = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class RatingStep:
    """The updates for one batch of ratings. `offset` and `span` are those of `train_ratings`."""

    rates: Rates
    offset: float = 0.0
    span: float = 0.0

    def __call__(
        self, batch: SGDBatch, users: np.ndarray, anchors: np.ndarray = _NO_ANCHORS
    ) -> tuple[np.ndarray, LocalUpdate, float]:
        """The penalty pulls the users' factors toward `anchors`, or toward zero if there are none."""
        matrix, items, users = batch.matrix, batch.items, users.copy()
        entries, order = (matrix.indptr, matrix.indices, matrix.data), shuffled(len(users), batch.seed)
        squares = train_ratings(*entries, order, users, items, anchors, self.rates, self.offset, self.span)
        return users, rated_item_update(batch, users, self.rates.items), squares


def rated_item_update(batch: SGDBatch, users: np.ndarray, rate: float) -> LocalUpdate:
    """Return the batch's items after each rating has updated its item once, at this `rate`."""
    return item_update(batch, users[:, :BIAS], rate * tally(batch.matrix.indices, batch.matrix.width))


@dataclass(frozen=True)
class RatingObjective:
    """What SGD minimizes, and how its rows are laid out for the kernel."""

    rank: int
    penalty: Penalty
    step: RatingStep
    """The step at the initial learning rates."""
    scaler: Scaler
    """The scale of the factors and the biases."""
    rating_scaler: Scaler
    """The scale of the ratings, which differs from `scaler` under a logistic link."""

    @classmethod
    def linear(cls, rank: int, penalty: Penalty, rate: float, shape: DatasetStats) -> "RatingObjective":
        scaler = Scaler(shape.mean, shape.spread)
        return cls(rank, penalty, RatingStep(Rates(rate, rate, rate, rate)), scaler, scaler)

    def pad(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the kernel's form of rows that have `sizes` ratings."""
        wide = np.pad(padded(rows[:, :-1]), ((0, 0), (0, TAIL)))
        wide[:, BIAS], wide[:, [PENALTY, BIAS_PENALTY]] = rows[:, -1], self.penalty.per_step(sizes)
        return wide

    def unpad(self, wide: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        return map_blocks(unpad, wide, self.rank, BIAS)


class RatingTrainer(SGDTrainer):
    """SGD on the ratings alone. SVD++, Tucker and the social models add their terms in subclasses."""

    def __init__(self, objective: RatingObjective) -> None:
        self.objective = objective

    def train(self, data: Dataset, initializer: Initializer, epochs: int, seed: int) -> Iterator[Epoch]:
        objective = self.objective
        sizes = (column_of(table, "interactions") for table in (data.users, data.items))
        users, items = self.initial_rows(initializer, seed, *sizes)
        strata = Strata.of(objective.rating_scaler.ratings(data.history), ids_of(data.items))
        return sgd_epochs(self, SGDState(strata, users, items, epochs, seed), data.shape.interactions)

    def initial_rows(self, initializer: Initializer, seed: int, *sizes: Blocked[np.ndarray]) -> Pair:
        """Return the users' and the items' padded rows, given the number of ratings of each."""
        objective = self.objective
        users, items = objective.scaler.initial_rows(initializer, objective.rank, seed)
        return map_blocks(objective.pad, users, sizes[0]), map_blocks(objective.pad, items, sizes[1])

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, epochs: int) -> BlockedColumns:
        """Run the same epochs for new users, who start from zero."""
        objective = self.objective

        def zero_rows(block: Block) -> np.ndarray:
            rows = np.zeros((len(block.ids), objective.rank + 1), np.float32)
            return objective.pad(rows, block.matrix.sizes)

        users = map_blocks(zero_rows, history)
        items = map_blocks(
            lambda table: objective.pad(objective.scaler.rows(table), table["interactions"]), trained.items
        )
        strata = Strata.of(objective.rating_scaler.ratings(history), ids_of(trained.items), max_strata=1)
        users = sgd_fold_in(self, SGDState(strata, users, items, epochs, trained.seed))
        return objective.scaler.columns(objective.unpad(users))

    def rates(self, state: SGDState) -> Rates:
        """Return this epoch's step sizes."""
        users, items, user_bias, item_bias = self.objective.step.rates
        return Rates(
            state.rate(users), state.item_rate(items), state.rate(user_bias), state.item_rate(item_bias)
        )

    def before_pass(self, state: SGDState) -> SGDPass:
        return replace(self.objective.step, rates=self.rates(state)), ()

    def parameters(self, state: SGDState) -> Parameters:
        objective = self.objective
        return objective.scaler.parameters(objective.unpad(state.users), objective.unpad(state.items))
