"""SVD++: biased matrix factorization in which the items that a user chose to rate also tell their taste.

    prediction = mean + b_u + b_i + g_u . q_i        g_u = p_u + (sum of y_j over the rated j) / sqrt(n_u)

The objective is that of `biased-mf` plus implicit_shrinkage |Y|^2. SGD runs on g and y in place of p and y.
The ratings then move only g, whose penalty pulls it toward the user's sum, and the y take one step for each
user, so that an epoch is linear in the ratings.

Koren, "Factorization Meets the Neighborhood", KDD 2008.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import column_route, fetch
from spark_rec.kernels.sgd.ratings import Rates
from spark_rec.models.base import Learned
from spark_rec.models.factorization.penalized import SGD_RATE, Penalized
from spark_rec.models.factorization.solvers.implicit_vectors import Implicit, implicit_sums, saved_vectors
from spark_rec.models.factorization.solvers.least_squares import folded_in
from spark_rec.models.factorization.solvers.stochastic import RatingSGD, RatingStep, Terms
from spark_rec.models.factorization.units import Units
from spark_rec.models.trained import TrainedModel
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

    def epochs(self, data: Dataset, seed: int, origin: Initializer) -> Iterator[Epoch]:
        return self.descend(data, seed, origin, Implicit(self, data, origin))

    def descend(self, data: Dataset, seed: int, origin: Initializer, terms: Terms) -> Iterator[Epoch]:
        rate, units = self.learning_rate, Units(data.shape.mean, data.shape.spread)
        descent, start = RatingSGD(self.width, self.penalty, units), units.start(origin, self.width, seed)
        step = RatingStep(Rates(rate, rate, rate, rate))
        return descent.epochs(data, units.ratings(data.history), start, step, self.iterations, seed, terms)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel) -> Learned:
        return self.anchored(history, trained, self.rated_sums(history, trained))

    def rated_sums(self, history: Blocked[Block], trained: TrainedModel) -> Blocked[np.ndarray]:
        implicit = map_blocks(saved_vectors, "implicit", trained.shape.spread, trained.items)
        return map_blocks(implicit_sums, history, fetch(column_route(history, trained.items), implicit))

    def anchored(
        self, history: Blocked[Block], trained: TrainedModel, anchors: Blocked[np.ndarray]
    ) -> Learned:
        """The users' exact optimum, with the penalty on their factors' distance from `anchors`."""
        units = Units(trained.shared["mean"], trained.shape.spread)
        anchors = map_blocks(np.pad, anchors, ((0, 0), (0, 1)))
        return units.columns(
            folded_in(history, trained.items, units, self.width, self.penalty, centers=anchors)
        )
