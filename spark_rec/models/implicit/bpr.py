"""Bayesian personalized ranking. With s_ui = p_u . q_i + b_i, each step lowers

    -ln sigmoid(s_ui - s_uj)  +  reg / 2 (|p_u|^2 + |q_i|^2 + |q_j|^2 + b_i^2 + b_j^2)

for a like (u, i) and an item j that the user does not like, which the sampler picks.

Rendle et al., "BPR: Bayesian Personalized Ranking from Implicit Feedback", UAI 2009. The dynamic sampler is
from Zhang et al., SIGIR 2013, and the adaptive one from Rendle and Freudenthaler, WSDM 2014.
"""

import math
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.sgd_pass import SGDBatch
from spark_rec.kernels.sgd import samplers
from spark_rec.kernels.sgd.pairwise import BIAS, LIKES
from spark_rec.models.implicit.pairwise import Pairwise, likes_per_vector
from spark_rec.ranges import Around, Between

# Harder negatives pull harder in each step, and need a larger penalty to balance them.
_REG = {"uniform": 0.09, "popular": 0.16, "dynamic": 0.13, "adaptive": 0.13}


def _by(sampler: str) -> Callable[["BPR"], bool]:
    return lambda model: model.sampler == sampler


class BPR(Pairwise):
    """Matrix factorization that ranks each like above a sampled negative, by SGD."""

    name = "bpr"

    sampler: Literal["uniform", "popular", "dynamic", "adaptive"] = "uniform"
    """How negatives are drawn: evenly, by popularity, as the highest scoring of a few, or by their rank on
    one of the user's strong factors."""
    popularity_exponent: Annotated[float, Between(0, 1, when=_by("popular"))] = Field(0.75, ge=0, le=2)
    """`popular` draws an item in proportion to this power of its number of likes."""
    candidates: Annotated[int, Around(4, when=_by("dynamic"))] = Field(5, ge=1, le=1000)
    """`dynamic` keeps the highest scoring of this many uniform negatives."""
    depth: Annotated[float, Around(5, when=_by("adaptive"))] = Field(0.1, gt=0, le=10)
    """`adaptive` draws ranks with about this mean, as a share of the catalog. Less gives harder negatives."""

    def with_defaults(self, data: Dataset) -> Self:
        likes = likes_per_vector(data.shape)
        return self.fill_defaults(
            negatives=min(math.ceil(40 / likes), 8),
            learning_rate=min(likes**-0.5, 0.25),
            reg=_REG[self.sampler] * likes**-0.8,
        )

    def sampler_for(self, batch: SGDBatch) -> samplers.Sampler:
        negatives = batch.negatives
        if self.sampler == "popular":
            weights = batch.items[negatives, LIKES].astype(float) ** self.popularity_exponent
            return samplers.popular(negatives, weights, batch.seed)
        if self.sampler == "adaptive":
            return samplers.adaptive(negatives, batch.items[negatives, : BIAS + 1], self.depth, batch.seed)
        return samplers.Sampler(negatives, self.candidates if self.sampler == "dynamic" else 1)
