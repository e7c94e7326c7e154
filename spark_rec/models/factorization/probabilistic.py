"""What PMF and the social models built on it share: the settings, and SGD through the logistic link."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.feedback import Feedback
from spark_rec.kernels.sgd.ratings import Rates
from spark_rec.models.base import MAX_RANK, TrainedModel
from spark_rec.models.factorization.centering import Center, mean_vector_scorer
from spark_rec.models.factorization.logistic_scorer import Logistic
from spark_rec.models.factorization.penalized import DEFAULT_PENALTY, SGD_RATE
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingStep
from spark_rec.models.training import Iterative
from spark_rec.ranges import Around
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scorer


class Probabilistic(Iterative):
    learns = "ratings"
    structure = ("rank", "link", "center")

    rank: Annotated[int, Around(4)] = Field(16, ge=1, le=MAX_RANK)
    """The number of factors."""
    iterations: int = Field(20, ge=1)
    """Passes over the ratings."""
    reg: Annotated[float | None, Around(4)] = Field(None, ge=0)
    """The penalty on each vector. Default: from the data."""
    center: Center = "baseline"
    """What the factors add to: a bias for each user and item, each user's `mean`, or `none`."""
    learning_rate: Annotated[float | None, Around(3)] = Field(None, gt=0)
    """With a logistic link, the size of the first steps. Default: 0.05."""

    @property
    def logistic(self) -> bool:
        return True

    def with_defaults(self, data: Dataset) -> Self:
        """Only the product of the two sides' penalties matters, so match `biased-mf` on mean rows."""
        sizes = data.shape.interactions / np.array([data.shape.users, data.shape.items])
        reg = float(DEFAULT_PENALTY.ridges(sizes)[:, 0].prod() ** 0.5)
        return self.fill_defaults(reg=reg, learning_rate=SGD_RATE if self.logistic else None)

    def scorer(self, trained: TrainedModel) -> Scorer:
        scorer = mean_vector_scorer(super().scorer(trained), trained)
        if not self.logistic:
            return scorer
        assert isinstance(scorer, DenseScorer) and trained.feedback.scale
        return Logistic(**vars(scorer), scale=trained.feedback.scale)

    def logistic_objective(self, feedback: Feedback, shape: DatasetStats) -> RatingObjective:
        """Return the objective whose scores are log odds. SGD learns the biases too."""
        assert feedback.scale and self.learning_rate and self.reg is not None
        low, high = feedback.scale
        span = (high - low or 1.0) / shape.spread
        share = min(max((shape.mean - low) / shape.spread / span, 0.01), 0.99)
        offset = 0.0 if self.center == "none" else math.log(share / (1 - share))
        # The link's slope, at the mean and at its steepest, lets the settings mean what they do without it.
        slope, rate = span * share * (1 - share), self.learning_rate / (span / 4)
        rates = Rates(rate, rate, rate * (self.center != "none"), rate * (self.center == "baseline"))
        penalty = Penalty(0, self.reg * slope, (DEFAULT_PENALTY.bias_shrinkage or 0) * slope**2)
        step = RatingStep(rates, offset, span)
        return RatingObjective(self.rank, penalty, step, Scaler(offset, 1.0), Scaler(low, shape.spread))
