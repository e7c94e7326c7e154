"""TrustSVD: SVD++ in which the friends that a user chose also tell their taste.

    g_u = p_u + (sum of y_j over the rated j) / sqrt(n_u) + (sum of w_v over the friends v) / sqrt(out(u))

To the objective of `svdpp`, add

    link_weight x sum over links of (t_uv - p_u . w_v)^2  +  friend_shrinkage |W|^2

As there, SGD runs on g in place of p. In each epoch, a user's penalty and links give way to one stiffer
penalty around another center, which has the same gradient in p and lies above them. So the links reach g, y
and w by the steps that those take anyway, and cannot make them overshoot.

Guo, Zhang and Yorke-Smith, "TrustSVD: Collaborative Filtering with Both the Explicit and Implicit Influence
of User Trust and of Item Ratings", AAAI 2015.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import add, attrgetter
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import LocalUpdate, merge_back
from spark_rec.engine.routing import column_route, fetch
from spark_rec.engine.tables import Table
from spark_rec.kernels.least_squares.moments import Design
from spark_rec.kernels.least_squares.products import row_products
from spark_rec.kernels.sgd.ratings import BIAS, PENALTY
from spark_rec.kernels.sparse import Csr, recode, tally
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.svdpp import (
    SVDpp,
    SVDppTrainer,
    implicit_step,
    implicit_sums,
    saved_vectors,
)
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
)
from spark_rec.models.social.base import Social
from spark_rec.models.social.links import count_followers, strengths, to_known
from spark_rec.models.training import Epoch, Initializer
from spark_rec.ranges import Around


class TrustSVD(Social, SVDpp):
    """SVD++ that also learns from whom a user links to."""

    name = "trust-svd"

    iterations: int = Field(30, ge=1)
    """Passes over the ratings and the links. The step size falls to zero over them."""
    link_weight: Annotated[float, Around(10, step=3)] = Field(0.5, ge=0)
    """What a link's squared error counts for, beside a rating's."""
    friend_shrinkage: Annotated[float, Around(10)] = Field(150.0, ge=0)
    """The penalty on the vector that each user has as a friend."""

    def linked_epochs(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> Iterator[Epoch]:
        return TrustSVDTrainer(self, data, links, initializer).train(data, initializer, self.iterations, seed)

    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> BlockedColumns:
        """The links' term only moves the center of the penalty, as in a first epoch from p = 0."""
        spread = trained.shape.spread

        def offsets(own: Block, linked: Block, friends: Table) -> np.ndarray:
            vectors, ridges = saved_vectors("trusted", spread, friends), self.penalty.ridges(own.matrix.sizes)
            start = np.zeros((len(own.ids), self.width), np.float32)
            bound = PenaltyBound.of(strengths(linked), start, vectors, ridges[:, 0], self.link_weight)
            return implicit_sums(linked, vectors) + bound.centers

        social = map_blocks(
            offsets, history, *to_known(links, map_blocks(Table.select, trained.users, "trusted"))
        )
        return self.solve_users(history, trained, map_blocks(add, self.rated_sums(history, trained), social))


class PenaltyBound(NamedTuple):
    """Each user's quadratic upper bound on their penalty and their links: ridge |p - center|^2."""

    ridges: np.ndarray
    centers: np.ndarray

    @classmethod
    def of(
        cls, links: Block, own: np.ndarray, friends: np.ndarray, ridges: np.ndarray, weight: float
    ) -> "PenaltyBound":
        descent, curvature = _link_gradients(links.matrix, own, friends, weight)
        stiffer = ridges + curvature
        return cls(stiffer, (descent + curvature[:, None] * own) / np.maximum(stiffer, 1e-20)[:, None])

    def apply_to(self, users: np.ndarray, history: Block) -> np.ndarray:
        """Return the users' padded rows with these ridges as their penalty."""
        users = users.copy()
        users[:, PENALTY] = self.ridges / np.maximum(history.matrix.sizes, 1)
        return users


class TrustSVDTrainer(SVDppTrainer):
    """Learns the vectors w as well as y. The step on w fits what the step on y leaves unexplained."""

    def __init__(
        self, model: TrustSVD, data: Dataset, links: Blocked[Block], initializer: Initializer
    ) -> None:
        super().__init__(model, data, initializer)
        self.weight, self.friend_shrinkage = model.link_weight, model.friend_shrinkage
        self.links, self.link_route = map_blocks(strengths, links), column_route(links, data.users)
        self.inward = map_blocks(lambda block: block.matrix.transposed(), self.links)
        self.followers = fetch(self.link_route, count_followers(links, data.users))
        self.trusted = self.initial_vectors("trusted", initializer.users, data.users)
        self.pending: tuple[Blocked, ...] = ()

    def before_pass(self, state: SGDState) -> SGDPass:
        step, (rated,) = super().before_pass(state)
        friends = fetch(self.link_route, self.trusted)
        social = map_blocks(implicit_sums, self.links, friends)
        own = map_blocks(_factors_minus, state.users, rated, social)
        bound = map_blocks(PenaltyBound.of, self.links, own, friends, self.ridges, self.weight)
        offsets = map_blocks(add, social, map_blocks(attrgetter("centers"), bound))
        linked = map_blocks(_link_step, self.inward, friends, own, self.weight * self.rates(state).users)
        self.pending = bound, offsets, linked
        state.users = map_blocks(PenaltyBound.apply_to, bound, state.users, self.history)
        return step, (map_blocks(add, rated, offsets),)

    def after_pass(self, state: SGDState, totals: Blocked[float]) -> Blocked[float]:
        (bound, offsets, linked), self.pending = self.pending, ()
        ridges, centers = (map_blocks(attrgetter(name), bound) for name in ("ridges", "centers"))
        updates = self.update_implicit(state, map_blocks(_factors_minus, state.users, offsets), ridges)
        rated = map_blocks(implicit_sums, self.history, map_blocks(attrgetter("rows"), updates))
        targets = map_blocks(_factors_minus, state.users, rated, centers)
        vectors = map_blocks(attrgetter("rows"), linked), self.followers, self.friend_shrinkage
        schedule = self.rates(state).users, state.seed, state.epoch
        summed = map_blocks(implicit_step, self.links, targets, ridges, *vectors, *schedule)
        both = map_blocks(
            lambda first, then: LocalUpdate(then.rows, first.steps + then.steps), linked, summed
        )
        self.trusted = merge_back(self.link_route, self.trusted, both)
        return totals

    def parameters(self, state: SGDState) -> Parameters:
        learned = super().parameters(state)
        return replace(learned, users=learned.users | {"trusted": self.for_saving(self.trusted)})


def _link_gradients(
    links: Csr, own: np.ndarray, other: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the negative gradient of half the links' term in `own`, and a bound on its curvature."""
    products = row_products(links, Design.of(other, False), own)
    curvature = links.row_sums(recode(links.indices, np.einsum("ij,ij->i", other, other))).astype(np.float32)
    return weight * (products.wanted - products.fitted), weight * curvature


def _factors_minus(users: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    return users[:, :BIAS] - sum(parts)


def _link_step(inward: Csr, friends: np.ndarray, own: np.ndarray, rate: float) -> LocalUpdate:
    """A change of w also changes p the other way, by up to the root of the user's number of friends."""
    descent, curvature = _link_gradients(inward, friends, own, rate)
    curvature += rate * inward.row_sums(np.sqrt(tally(inward.indices, inward.width))[inward.indices])
    return LocalUpdate(friends + descent / (1 + curvature[:, None]), curvature)
