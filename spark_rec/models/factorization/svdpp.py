"""SVD++: biased matrix factorization in which the items that a user chose to rate also tell their taste.

    prediction = mean + b_u + b_i + g_u . q_i        g_u = p_u + (sum of y_j over the rated j) / sqrt(n_u)

The objective is that of `biased-mf` plus implicit_shrinkage |Y|^2. SGD runs on g and y in place of p and y.
The ratings then move only g, whose penalty pulls it toward the user's sum, and the y take one step for each
user, so that an epoch is linear in the ratings.

Koren, "Factorization Meets the Neighborhood", KDD 2008.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.merging import Moved, merge_back
from spark_rec.engine.routing import Stops, fetch, plan_route
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.lanes import padded
from spark_rec.kernels.products import times
from spark_rec.kernels.rating_sgd import Rates, train_implicit
from spark_rec.models.base import Learned, Parameters
from spark_rec.models.dataset import Dataset
from spark_rec.models.factorization.least_squares import folded_in
from spark_rec.models.factorization.penalized import SGD_RATE, Penalized
from spark_rec.models.factorization.stochastic import Descent, Step, Terms
from spark_rec.models.factorization.units import Units
from spark_rec.models.steps import shuffled
from spark_rec.models.trained import Trained
from spark_rec.models.training import Epoch, Origin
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

    def epochs(self, data: Dataset, seed: int, origin: Origin) -> Iterator[Epoch]:
        return self.descend(data, seed, origin, Implicit(self, data, origin))

    def descend(self, data: Dataset, seed: int, origin: Origin, terms: Terms) -> Iterator[Epoch]:
        rate, units = self.learning_rate, Units(data.shape.mean, data.shape.spread)
        descent, start = Descent(self.width, self.penalty, units), units.start(origin, self.width, seed)
        step = Step(Rates(rate, rate, rate, rate))
        return descent.epochs(data, units.ratings(data.history), start, step, self.iterations, seed, terms)

    def fold_in(self, history: Blocked[Block], trained: Trained) -> Learned:
        return self.anchored(history, trained, self.rated_sums(history, trained))

    def rated_sums(self, history: Blocked[Block], trained: Trained) -> Blocked[np.ndarray]:
        implicit = each(saved_vectors, "implicit", trained.shape.spread, trained.items)
        return each(implicit_sums, history, fetch(column_route(history, trained.items), implicit))

    def anchored(self, history: Blocked[Block], trained: Trained, anchors: Blocked[np.ndarray]) -> Learned:
        """The users' exact optimum, with the penalty on their factors' distance from `anchors`."""
        units = Units(trained.shared["mean"], trained.shape.spread)
        anchors = each(np.pad, anchors, ((0, 0), (0, 1)))
        return units.columns(
            folded_in(history, trained.items, units, self.width, self.penalty, centers=anchors)
        )


class Implicit(Terms):
    """The vectors y, whose sums anchor the users' factors."""

    def __init__(self, model: SVDpp, data: Dataset, origin: Origin) -> None:
        self.model, self.history, self.spread = model, data.history, data.shape.spread
        fresh = each(lambda table: np.zeros((len(table), model.width), np.float32), data.items)
        self.rows = each(padded, origin.items(partial(saved_vectors, "implicit", self.spread), fresh))
        self.route = column_route(data.history, data.items)
        self.raters = fetch(self.route, column_of(data.items, "interactions"))
        self.ridges = each(lambda block: model.penalty.ridges(block.matrix.sizes)[:, 0], data.history)
        self.rated: Blocked[np.ndarray] | None = None

    def before(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> Blocked[np.ndarray]:
        self.rated = fetch(self.route, self.rows)
        self.anchors = each(implicit_sums, self.history, self.rated)
        return users

    def after(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> None:
        self.approach(users, self.ridges, rates.users, seed, epoch)

    def approach(
        self, targets: Blocked[np.ndarray], ridges: Blocked[np.ndarray], rate: float, *salts: int
    ) -> Blocked[Moved]:
        """Ends the epoch with a step of the sums toward `targets`. Returns each block's own copy of y."""
        vectors = self.rated, self.raters, self.model.implicit_shrinkage
        moved = each(implicit_step, self.history, targets, ridges, *vectors, rate, *salts)
        self.rows = merge_back(self.route, self.rows, moved)
        self.rated = self.anchors = None
        return moved

    def added_to(self, learned: Parameters) -> Parameters:
        return replace(learned, items=learned.items | {"implicit": self.for_saving(self.rows)})

    def for_saving(self, vectors: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        rank, root = self.model.width, np.float32(self.spread**0.5)
        return each(lambda rows: rows[:, :rank] * root, vectors)


def implicit_step(
    block: Block,
    targets: np.ndarray,
    ridges: np.ndarray,
    vectors: np.ndarray,
    counts: np.ndarray,
    shrinkage: float,
    rate: float,
    *salts: int,
) -> Moved:
    """Move the columns' `vectors`, which have `counts` entries in all, so that row sums near their `targets`.

    These are backward steps, which equal plain ones at a small rate and cannot overshoot for a heavy user.
    """
    matrix, vectors, pulls = block.matrix, vectors.copy(), rate * ridges
    gains, keeps = pulls / (1 + pulls), 1 / (1 + rate * shrinkage / counts)
    order = shuffled(len(matrix), *salts)
    return Moved(
        vectors, train_implicit(matrix.indptr, matrix.indices, order, targets, gains, vectors, keeps)
    )


def implicit_sums(block: Block, vectors: np.ndarray) -> np.ndarray:
    roots = np.sqrt(np.maximum(block.matrix.sizes, 1), dtype=np.float32)
    return times(block.matrix.with_values(None), vectors) / roots[:, None]


def column_route(blocks: Blocked[Block], owners: Blocked[Table]) -> Blocked[Stops]:
    return plan_route(each(lambda block: block.column_ids, blocks), ids_of(owners))


def saved_vectors(name: str, spread: float, table: Table) -> np.ndarray:
    return table[name] / np.float32(spread**0.5)
