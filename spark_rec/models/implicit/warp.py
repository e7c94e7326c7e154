"""Weighted approximate-rank pairwise loss. For a like (u, i), draw uniform negatives j until one scores
within 1 of it. If that takes t draws, about r = (items - 1) / t items rank above the like, and a step lowers

    H(r) / H(items - 1) (1 - s_ui + s_uj)  +  reg / 2 (|p_u|^2 + |q_i|^2 + |q_j|^2 + b_i^2 + b_j^2)

where H(r) = 1 + 1/2 + ... + 1/r. The divisor makes one learning rate suit catalogs of any size.

Weston, Bengio and Usunier, "WSABIE: Scaling Up to Large Vocabulary Image Annotation", IJCAI 2011.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.sgd_pass import SGDBatch
from spark_rec.kernels.sgd.samplers import Sampler
from spark_rec.models.implicit.pairwise import Pairwise, likes_per_vector
from spark_rec.ranges import Around

_SMALL_TABLE = 2000  # likes
_EXACT = 1000  # terms of a harmonic number, past which it grows as the logarithm


class WARP(Pairwise):
    """Matrix factorization that works hardest on the likes that rank lowest, by SGD."""

    name = "warp"

    candidates: Annotated[int | None, Around(4)] = Field(None, ge=1, le=1000)
    """The most negatives that are drawn in search of one that violates the margin. Default: 20, and
    fewer in a small catalog, where a long search turns up the very items that the user would like."""

    def with_defaults(self, data: Dataset) -> Self:
        likes = likes_per_vector(data.shape)
        return self.fill_defaults(
            candidates=min(2 + data.shape.items // 100, 20),
            negatives=min(math.ceil(22 / likes), 4),
            learning_rate=min(0.9 * likes**-0.5, 0.1),
            # The hinge stops at a margin of 1, which a small table reaches by rote unless it is held back.
            reg=0.62 * likes**-0.8 * (1 + _SMALL_TABLE / (_SMALL_TABLE + data.shape.likes)),
        )

    def sampler_for(self, batch: SGDBatch) -> Sampler:
        assert self.candidates
        return Sampler(batch.negatives, self.candidates)

    def hinge(self, catalog: int) -> np.ndarray:
        assert self.candidates
        ranks = np.maximum((catalog - 1) // np.arange(1, self.candidates + 1), 1)
        summed = np.minimum(ranks, _EXACT)
        harmonic = np.cumsum(1 / np.arange(1, _EXACT + 1))[summed - 1] + np.log(ranks / summed)
        return harmonic / harmonic[0]
