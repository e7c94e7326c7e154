"""What PMF and the social models built on it share: the settings, and SGD through the logistic link."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats, count_by_user
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.sgd_pass import Strata, sgd_pass
from spark_rec.engine.tables import ids_of
from spark_rec.kernels.sgd.ratings import Rates
from spark_rec.models.base import MAX_RANK, Learned
from spark_rec.models.factorization.centering import Center, typical_scorer
from spark_rec.models.factorization.log_odds import Logistic
from spark_rec.models.factorization.penalized import SGD_RATE, USUAL
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.stochastic import RatingSGD, RatingStep, Terms
from spark_rec.models.factorization.units import Units
from spark_rec.models.trained import TrainedModel
from spark_rec.models.training import Epoch, Initializer, Iterative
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
        reg = float(USUAL.ridges(sizes)[:, 0].prod() ** 0.5)
        return self.fill_defaults(reg=reg, learning_rate=SGD_RATE if self.logistic else None)

    def scorer(self, trained: TrainedModel) -> Scorer:
        scorer = typical_scorer(super().scorer(trained), trained)
        if not self.logistic:
            return scorer
        assert isinstance(scorer, DenseScorer) and trained.feedback.scale
        return Logistic(**vars(scorer), scale=trained.feedback.scale)

    def in_log_odds(self, feedback: Feedback, shape: DatasetStats) -> tuple[RatingSGD, RatingStep, Units]:
        """The descent, its step, and the units of the ratings. Biases are learned by SGD too."""
        assert feedback.scale and self.learning_rate and self.reg is not None
        low, high = feedback.scale
        span = (high - low or 1.0) / shape.spread
        share = min(max((shape.mean - low) / shape.spread / span, 0.01), 0.99)
        offset = 0.0 if self.center == "none" else math.log(share / (1 - share))
        # The link's slope, at the mean and at its steepest, lets the settings mean what they do without it.
        slope, rate = span * share * (1 - share), self.learning_rate / (span / 4)
        rates = Rates(rate, rate, rate * (self.center != "none"), rate * (self.center == "baseline"))
        penalty = Penalty(0, self.reg * slope, (USUAL.bias_shrinkage or 0) * slope**2)
        descent = RatingSGD(self.rank, penalty, Units(offset, 1.0))
        return descent, RatingStep(rates, offset, span), Units(low, shape.spread)

    def logistic_epochs(self, data: Dataset, seed: int, origin: Initializer, terms: Terms) -> Iterator[Epoch]:
        descent, step, scaled = self.in_log_odds(data.feedback, data.shape)
        start = descent.units.start(origin, self.rank, seed)
        return descent.epochs(data, scaled.ratings(data.history), start, step, self.iterations, seed, terms)

    def logistic_fold_in(self, history: Blocked[Block], trained: TrainedModel, terms: Terms) -> Learned:
        """The same epochs from zero, with the items held still."""
        descent, step, scaled = self.in_log_odds(trained.feedback, trained.shape)
        step = replace(step, rates=step.rates._replace(items=0.0, item_bias=0.0))
        fresh = map_blocks(lambda block: np.zeros((len(block.ids), self.rank + 1), np.float32), history)
        users = descent.widened(fresh, map_blocks(count_by_user, history, trained.feedback))
        items = descent.widened(map_blocks(descent.units.rows, trained.items), trained.items)
        strata = Strata.of(scaled.ratings(history), ids_of(trained.items), most=1)
        for epoch in range(self.iterations):
            now = step.at(epoch, self.iterations)
            users = terms.before(users, now.rates, trained.seed, epoch)
            users = sgd_pass(strata, now, users, items, trained.seed, epoch)[0]
            history.engine.caught_up()
        return descent.units.columns(descent.narrowed(users))
