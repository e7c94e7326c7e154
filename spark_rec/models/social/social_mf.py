"""SocialMF: logistic PMF in which a user stays near the mean of their friends. To its objective, add

    link_weight x reg x |D|^2        D = P - T P

where the rows of T add up to 1, and D is zero for a user with no friends. A bias counts as one more factor,
with its own penalty in the place of reg. The gradient is D - T'D, so tastes travel both ways along the links.

Jamali and Ester, "A Matrix Factorization Technique with Trust Propagation for Recommendation in Social
Networks", RecSys 2010.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import add_back, column_route, fetch
from spark_rec.engine.tables import Table
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sgd.ratings import BIAS
from spark_rec.models.base import BlockedColumns, TrainedModel
from spark_rec.models.factorization.solvers.row_problems import by_column
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingTrainer
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
)
from spark_rec.models.social.linked_pmf import LinkedPMF
from spark_rec.models.social.links import normalized, raters, to_known
from spark_rec.models.training import Initializer
from spark_rec.ranges import Around


class SocialMF(LinkedPMF):
    """Logistic PMF that keeps each user near the mean of their friends."""

    name = "social-mf"

    link_weight: Annotated[float, Around(10, step=3)] = Field(1.0, gt=0)
    """The penalty on a user's distance from their friends' mean, as a multiple of `reg`."""

    def trainer(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> RatingTrainer:
        links = to_known(links, map_blocks(lambda table: raters(table).select(), data.users))[0]
        objective = self.logistic_objective(data.feedback, data.shape)
        return SocialMFTrainer(objective, self.link_weight, links, data.users)

    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> BlockedColumns:
        objective = self.logistic_objective(trained.feedback, trained.shape)
        saved = map_blocks(lambda table: raters(table).select("factors", "bias"), trained.users)
        links, friends = to_known(links, saved)
        friend_rows = map_blocks(objective.scaler.rows, friends)
        trainer = FixedFriendsTrainer(objective, self.link_weight, links, friend_rows)
        return trainer.fold_in(history, trained, self.iterations)


class FixedFriendsTrainer(RatingTrainer):
    """Moves each user toward their `friends`, whose rows stay fixed, before each pass over the ratings."""

    def __init__(
        self,
        objective: RatingObjective,
        weight: float,
        links: Blocked[Block],
        friends: Blocked[np.ndarray] | None,
    ) -> None:
        super().__init__(objective)
        self.links, self.friends = map_blocks(normalized, links), friends
        self.weights = weight * objective.penalty.ridges(np.zeros(1))[0]
        self.loads = map_blocks(lambda block: (block.matrix.sizes > 0).astype(np.float32), links)

    def gradients(self, rows: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """Return the gradient of half of |D|^2."""
        return map_blocks(_distances, self.links, rows, self.friends)

    def before_pass(self, state: SGDState) -> SGDPass:
        rates, gradients = self.rates(state), self.gradients(self.objective.unpad(state.users))
        steps = by_column(self.weights * [rates.users, rates.user_bias], self.objective.rank + 1)
        state.users = map_blocks(_stepped, state.users, gradients, self.loads, steps)
        return super().before_pass(state)


class SocialMFTrainer(FixedFriendsTrainer):
    """In training, the friends are other `users`, so the gradient also flows back to them."""

    def __init__(
        self, objective: RatingObjective, weight: float, links: Blocked[Block], users: Blocked[Table]
    ) -> None:
        super().__init__(objective, weight, links, None)
        self.route = column_route(links, users)
        self.inward = map_blocks(lambda block: block.matrix.transposed(), self.links)
        self.loads = add_back(
            self.route, self.loads, map_blocks(lambda part: part.row_sums(part.data), self.inward)
        )

    def gradients(self, rows: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        distances = map_blocks(_distances, self.links, rows, fetch(self.route, rows))
        return add_back(
            self.route, distances, map_blocks(lambda *both: -times(*both), self.inward, distances)
        )


def _distances(links: Block, rows: np.ndarray, friends: np.ndarray) -> np.ndarray:
    return rows * (links.matrix.sizes > 0)[:, None] - times(links.matrix, friends)


def _stepped(users: np.ndarray, gradients: np.ndarray, loads: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A user's load is the absolute sum of their column of I - T. With it, no step size can diverge."""
    change, users = gradients * steps / (1 + loads[:, None] * steps), users.copy()
    users[:, : len(steps) - 1] -= change[:, :-1]
    users[:, BIAS] -= change[:, -1]
    return users
