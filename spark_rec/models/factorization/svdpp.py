"""SVD++: biased matrix factorization in which the items that a user chose to rate also tell their taste.

    prediction = mean + b_u + b_i + g_u . q_i        g_u = p_u + (sum of y_j over the rated j) / sqrt(n_u)

The objective is that of `biased-mf` plus implicit_shrinkage |Y|^2. SGD runs on g and y in place of p and y.
The ratings then move only g, whose penalty pulls it toward the user's sum, and the y take one step for each
user, so that an epoch is linear in the ratings.

Koren, "Factorization Meets the Neighborhood", KDD 2008.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import LocalUpdate, merge_back
from spark_rec.engine.routing import column_route, fetch
from spark_rec.engine.tables import Table, column_of
from spark_rec.kernels.lanes import padded
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sgd.ratings import train_implicit
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.penalized import SGD_RATE, Penalized
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import solve_new_users
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingTrainer
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
    shuffled,
)
from spark_rec.models.training import Epoch, Initializer
from spark_rec.ranges import Around


class SVDpp(Penalized):
    """Biased matrix factorization that also learns from which items a user has rated."""

    name = "svdpp"

    iterations: int = Field(30, ge=1)
    """Epochs. The step size falls to zero over them."""
    learning_rate: Annotated[float, Around(3)] = Field(SGD_RATE, gt=0)
    """The size of the first steps."""
    implicit_shrinkage: Annotated[float, Around(10)] = Field(10.0, ge=0)
    """The penalty on each item's implicit vector."""

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        return SVDppTrainer(self, data, initializer).train(data, initializer, self.iterations, seed)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        return self.solve_users(history, trained, self.rated_sums(history, trained))

    def rated_sums(self, history: Blocked[Block], trained: TrainedModel) -> Blocked[np.ndarray]:
        """Return each user's normalized sum of y over the items that they rated."""
        implicit = map_blocks(saved_vectors, "implicit", trained.shape.spread, trained.items)
        return map_blocks(implicit_sums, history, fetch(column_route(history, trained.items), implicit))

    def solve_users(
        self, history: Blocked[Block], trained: TrainedModel, anchors: Blocked[np.ndarray]
    ) -> BlockedColumns:
        """Return the users' exact optimum, with the penalty on their factors' distance from `anchors`."""
        scaler = Scaler(trained.shared["mean"], trained.shape.spread)
        anchors = map_blocks(np.pad, anchors, ((0, 0), (0, 1)))
        return scaler.columns(
            solve_new_users(history, trained.items, scaler, self.width, self.penalty, centers=anchors)
        )


class SVDppTrainer(RatingTrainer):
    """Learns the vectors y between the passes. Their sums are the anchors of the users' factors."""

    def __init__(self, model: SVDpp, data: Dataset, initializer: Initializer) -> None:
        super().__init__(RatingObjective.linear(model.width, model.penalty, model.learning_rate, data.shape))
        self.history, self.implicit_shrinkage = data.history, model.implicit_shrinkage
        self.implicit = self.initial_vectors("implicit", initializer.items, data.items)
        self.route = column_route(data.history, data.items)
        self.rater_counts = fetch(self.route, column_of(data.items, "interactions"))
        self.ridges = map_blocks(lambda block: model.penalty.ridges(block.matrix.sizes)[:, 0], data.history)
        # This holds each block's copy of y only during an epoch, so that no checkpoint stores it.
        self.copies: Blocked[np.ndarray] | None = None

    def initial_vectors(self, name: str, resume: Callable, owners: Blocked[Table]) -> Blocked[np.ndarray]:
        """Return a padded vector for each of `owners`: zero, or the column `name` of an earlier model."""
        rank, saved = self.objective.rank, partial(saved_vectors, name, self.objective.scaler.spread)
        fresh = map_blocks(lambda table: np.zeros((len(table), rank), np.float32), owners)
        return map_blocks(padded, resume(saved, fresh))

    def before_pass(self, state: SGDState) -> SGDPass:
        self.copies = fetch(self.route, self.implicit)
        return super().before_pass(state)[0], (map_blocks(implicit_sums, self.history, self.copies),)

    def after_pass(self, state: SGDState, totals: Blocked[float]) -> Blocked[float]:
        self.update_implicit(state, state.users, self.ridges)
        return totals

    def update_implicit(
        self, state: SGDState, targets: Blocked[np.ndarray], ridges: Blocked[np.ndarray]
    ) -> Blocked[LocalUpdate]:
        """Move the sums of y toward `targets`, and return each block's own updated copy of y."""
        vectors = self.copies, self.rater_counts, self.implicit_shrinkage
        schedule = self.rates(state).users, state.seed, state.epoch
        updates = map_blocks(implicit_step, self.history, targets, ridges, *vectors, *schedule)
        self.implicit, self.copies = merge_back(self.route, self.implicit, updates), None
        return updates

    def parameters(self, state: SGDState) -> Parameters:
        learned = super().parameters(state)
        return replace(learned, items=learned.items | {"implicit": self.for_saving(self.implicit)})

    def for_saving(self, vectors: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        rank, root = self.objective.rank, np.float32(self.objective.scaler.spread**0.5)
        return map_blocks(lambda rows: rows[:, :rank] * root, vectors)


def implicit_step(
    block: Block,
    targets: np.ndarray,
    ridges: np.ndarray,
    vectors: np.ndarray,
    counts: np.ndarray,
    shrinkage: float,
    rate: float,
    *salts: int,
) -> LocalUpdate:
    """Move the columns' `vectors`, which have `counts` entries in all, so that row sums near their `targets`.

    These are proximal steps, which equal plain ones at a small rate and cannot overshoot for a heavy user.
    """
    matrix, vectors, pulls = block.matrix, vectors.copy(), rate * ridges
    gains, keeps = pulls / (1 + pulls), 1 / (1 + rate * shrinkage / counts)
    order = shuffled(len(matrix), *salts)
    return LocalUpdate(
        vectors, train_implicit(matrix.indptr, matrix.indices, order, targets, gains, vectors, keeps)
    )


def implicit_sums(block: Block, vectors: np.ndarray) -> np.ndarray:
    """Return each row's sum of its columns' vectors, divided by the square root of their number."""
    roots = np.sqrt(np.maximum(block.matrix.sizes, 1), dtype=np.float32)
    return times(block.matrix.with_values(None), vectors) / roots[:, None]


def saved_vectors(name: str, spread: float, table: Table) -> np.ndarray:
    """Return a saved column of vectors on the scale of training."""
    return table[name] / np.float32(spread**0.5)
