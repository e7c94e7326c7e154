"""SoRec: logistic PMF in which a user's factors also explain whom they link to. To its objective, add

    link_weight x sum over links of (c_uv - logistic(p_u . z_v))^2  +  reg |Z|^2

    c_uv = t_uv sqrt(in(v) / (out(u) + in(v)))

A link is a rating of the pseudo-item z_v, so the same SGD step serves both. Unless `center` is `none`, the
log odds of a link start from a low level: at even odds, a weak link would push a user away from the friend.

Ma, Yang, Lyu and King, "SoRec: Social Recommendation Using Probabilistic Matrix Factorization", CIKM 2008.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import LocalUpdate
from spark_rec.engine.sgd_pass import SGDBatch, Strata, sgd_pass
from spark_rec.engine.tables import Table, attach, column_of, ids_of
from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.sgd.ratings import BIAS, Rates
from spark_rec.kernels.sparse import recode
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingStep, RatingTrainer
from spark_rec.models.sgd import SGDPass, SGDState
from spark_rec.models.social.linked_pmf import LinkedPMF
from spark_rec.models.social.links import count_followers, strengths, to_known
from spark_rec.models.training import Initializer
from spark_rec.ranges import Around

_SPAN = 4.0  # gives the logistic a slope of 1, for which the merging of blocks is made
_NO_LINK = -2.0  # the log odds of a link at zero factors
_START_DEVIATION = 0.02


class SoRec(LinkedPMF):
    """Logistic PMF whose user factors explain both the ratings and the social links."""

    name = "sorec"

    link_weight: Annotated[float, Around(10, step=3)] = Field(10.0, gt=0)
    """What a link's squared error counts for, beside a rating's."""

    def trainer(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> RatingTrainer:
        def fresh(users: Table) -> np.ndarray:
            return random_rows(keys_of(users.ids), self.rank, _START_DEVIATION, seed, 2)

        trusted = initializer.users("trusted", map_blocks(fresh, data.users))
        friends = attach(data.users, {"trusted": trusted, "followers": count_followers(links, data.users)})
        return SoRecTrainer(self, self.logistic_objective(data.feedback, data.shape), links, friends)

    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> BlockedColumns:
        objective = self.logistic_objective(trained.feedback, trained.shape)
        return SoRecTrainer(self, objective, links, trained.users).fold_in(history, trained, self.iterations)


class SoRecTrainer(RatingTrainer):
    """Makes an SGD pass over the links before each pass over the ratings. A fold-in leaves z unchanged."""

    def __init__(
        self, model: SoRec, objective: RatingObjective, links: Blocked[Block], friends: Blocked[Table]
    ) -> None:
        super().__init__(objective)
        self.weight = model.link_weight / _SPAN**2
        self.offset = 0.0 if model.center == "none" else _NO_LINK
        pad = replace(objective, penalty=Penalty(0, objective.penalty.shrinkage / self.weight, 0)).pad
        self.followers = column_of(friends, "followers")
        self.trusted = map_blocks(
            lambda table: pad(np.pad(table["trusted"], ((0, 0), (0, 1))), table["followers"]), friends
        )
        targets = map_blocks(_targets, *to_known(links, map_blocks(Table.select, friends, "followers")))
        self.link_strata = Strata.of(targets, ids_of(friends), max_strata=1)

    def before_pass(self, state: SGDState) -> SGDPass:
        rate = self.rates(state).users * self.weight
        rates = Rates(rate, 0.0 if state.items_fixed else rate, 0.0, 0.0)
        step = partial(_link_step, RatingStep(rates, self.offset, _SPAN))
        state.users, self.trusted, _ = sgd_pass(
            self.link_strata, step, state.users, self.trusted, state.seed, state.epoch
        )
        return super().before_pass(state)

    def parameters(self, state: SGDState) -> Parameters:
        learned = super().parameters(state)
        trusted = self.objective.scaler.columns(self.objective.unpad(self.trusted))["factors"]
        return replace(learned, users=learned.users | {"trusted": trusted, "followers": self.followers})


def _link_step(step: RatingStep, batch: SGDBatch, users: np.ndarray) -> tuple[np.ndarray, LocalUpdate, float]:
    """Run `step` without the users' biases and penalties, which belong to the pass over the ratings."""
    factors = users.copy()
    factors[:, BIAS:] = 0
    factors, update, squares = step(batch, factors)
    factors[:, BIAS:] = users[:, BIAS:]
    return factors, update, squares


def _targets(links: Block, friends: Table) -> Block:
    matrix = strengths(links).matrix
    inward, outward = recode(matrix.indices, friends["followers"]), np.repeat(matrix.sizes, matrix.sizes)
    # In a fold-in, the link may be a friend's first.
    inward = np.maximum(inward, 1)
    return links.with_values(_SPAN * matrix.data * np.sqrt(inward / (outward + inward)))
