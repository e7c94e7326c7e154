"""SoRec: logistic PMF in which a user's factors also explain whom they link to. To its objective, add

    link_weight x sum over links of (c_uv - logistic(p_u . z_v))^2  +  reg |Z|^2

    c_uv = t_uv sqrt(in(v) / (out(u) + in(v)))

A link is a rating of the pseudo-item z_v, so the same SGD step serves both. Unless `center` is `none`, the
log odds of a link start from a low level: at even odds, a weak link would push a user away from the friend.

Ma, Yang, Lyu and King, "SoRec: Social Recommendation Using Probabilistic Matrix Factorization", CIKM 2008.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import Moved
from spark_rec.engine.sgd_pass import Strata, Visit, sgd_pass
from spark_rec.engine.tables import Table, attach, ids_of
from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.sgd.ratings import BIAS, Rates
from spark_rec.kernels.sparse import recode
from spark_rec.models.base import Learned, Parameters
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.stochastic import RatingSGD, RatingStep, Terms
from spark_rec.models.social.linked_pmf import LinkedPMF
from spark_rec.models.social.links import count_followers, strengths, to_known
from spark_rec.models.trained import TrainedModel
from spark_rec.models.training import Initializer
from spark_rec.ranges import Around

_SPAN = 4.0  # gives the logistic a slope of 1, for which the merging of blocks is made
_NO_LINK = -2.0  # the log odds of a link at zero factors
_START_DEVIATION = 0.02


class SoRec(LinkedPMF):
    """Logistic PMF whose user factors explain both the ratings and the social links."""

    name = "sorec"

    link_weight: Annotated[float, Around(10)] = Field(10.0, gt=0)
    """What a link's squared error counts for, beside a rating's."""

    def terms(self, data: Dataset, links: Blocked[Block], seed: int, origin: Initializer) -> Terms:
        def fresh(users: Table) -> np.ndarray:
            return random_rows(keys_of(users.ids), self.rank, _START_DEVIATION, seed, 2)

        trusted = origin.users("trusted", map_blocks(fresh, data.users))
        friends = attach(data.users, {"trusted": trusted, "followers": count_followers(links, data.users)})
        return LinkPass(self, self.in_log_odds(data.feedback, data.shape)[0], links, friends, learning=True)

    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> Learned:
        descent = self.in_log_odds(trained.feedback, trained.shape)[0]
        return self.logistic_fold_in(history, trained, LinkPass(self, descent, links, trained.users, False))


class LinkPass(Terms):
    """An SGD pass over the links before each one over the ratings. z moves only while `learning`."""

    def __init__(
        self, model: SoRec, descent: RatingSGD, links: Blocked[Block], friends: Blocked[Table], learning: bool
    ) -> None:
        self.weight, self.learning = model.link_weight / _SPAN**2, learning
        self.offset = 0.0 if model.center == "none" else _NO_LINK
        self.descent = replace(descent, penalty=Penalty(0, descent.penalty.shrinkage / self.weight, 0))
        self.followers = map_blocks(Table.select, friends, "followers")
        self.rows = self.descent.widened(
            map_blocks(lambda table: np.pad(table["trusted"], ((0, 0), (0, 1))), friends),
            map_blocks(lambda table: Table(table.ids, {"interactions": table["followers"]}), friends),
        )
        self.strata = Strata.of(
            map_blocks(_targets, *to_known(links, self.followers)), ids_of(friends), most=1
        )

    def before(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> Blocked[np.ndarray]:
        rate = rates.users * self.weight
        step = LinkStep(RatingStep(Rates(rate, rate * self.learning, 0.0, 0.0), self.offset, _SPAN))
        users, self.rows, _ = sgd_pass(self.strata, step, users, self.rows, seed, epoch)
        return users

    def added_to(self, learned: Parameters) -> Parameters:
        trusted = self.descent.units.columns(self.descent.narrowed(self.rows))["factors"]
        followers = map_blocks(lambda table: table["followers"], self.followers)
        return replace(learned, users=learned.users | {"trusted": trusted, "followers": followers})


@dataclass(frozen=True)
class LinkStep:
    """Hides the users' biases, which belong to the ratings, and their penalties, which the ratings pay."""

    step: RatingStep

    def __call__(self, visit: Visit, users: np.ndarray) -> tuple[np.ndarray, Moved, float]:
        bare = users.copy()
        bare[:, BIAS:] = 0
        bare, moved, squares = self.step(visit, bare)
        bare[:, BIAS:] = users[:, BIAS:]
        return bare, moved, squares


def _targets(links: Block, friends: Table) -> Block:
    matrix = strengths(links).matrix
    inward, outward = recode(matrix.indices, friends["followers"]), np.repeat(matrix.sizes, matrix.sizes)
    # In a fold-in, the link may be a friend's first.
    inward = np.maximum(inward, 1)
    return links.with_values(_SPAN * matrix.data * np.sqrt(inward / (outward + inward)))
