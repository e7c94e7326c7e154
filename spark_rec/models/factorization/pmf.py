"""Probabilistic matrix factorization: Gaussian noise around p_u . q_i, and Gaussian priors on both. Minimize

    sum over ratings of e^2  +  reg (|P|^2 + |Q|^2)

where reg, the noise's variance over the prior's, counts once for each vector. The linear form is solved by
alternating least squares. The logistic form predicts low + (high - low) logistic(p_u . q_i) on the rating
scale, and is solved by SGD. `center=none` gives the textbook's forms.

Salakhutdinov and Mnih, "Probabilistic Matrix Factorization", NIPS 2007.
"""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.centering import Residuals, with_mean_vectors
from spark_rec.models.factorization.probabilistic import Probabilistic
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty, alternate, solve_new_users
from spark_rec.models.factorization.solvers.sgd import RatingTrainer
from spark_rec.models.training import Epoch, Initializer


class PMF(Probabilistic):
    """Probabilistic matrix factorization of ratings, linear or through a logistic link."""

    name = "pmf"

    link: Literal["linear", "logistic"] = "linear"
    """`logistic` bends the scores into the rating scale."""

    @property
    def logistic(self) -> bool:
        return self.link == "logistic"

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        if self.logistic:
            trainer = RatingTrainer(self.logistic_objective(data.feedback, data.shape))
            epochs, residuals = trainer.train(data, initializer, self.iterations, seed), None
        else:
            scaler, residuals = Scaler(0, data.shape.spread, biased=False), Residuals.of(data, self.center)
            start = scaler.initial_rows(initializer, self.rank, seed)
            epochs = alternate(data, residuals.ratings, scaler, start, Penalty(0, self.reg or 0), self.rank)
        return (Epoch(epoch.loss, partial(self._finished, epoch, residuals)) for epoch in epochs)

    def _finished(self, epoch: Epoch, residuals: Residuals | None) -> Parameters:
        learned = residuals.restored(epoch.learned()) if residuals else epoch.learned()
        return with_mean_vectors(learned) if self.center == "none" else learned

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        if self.logistic:
            trainer = RatingTrainer(self.logistic_objective(trained.feedback, trained.shape))
            return trainer.fold_in(history, trained, self.iterations)
        scaler, residuals = (
            Scaler(0, trained.shape.spread, False),
            Residuals.of_new(history, trained, self.center),
        )
        rows = solve_new_users(residuals.ratings, trained.items, scaler, self.rank, Penalty(0, self.reg or 0))
        return scaler.columns(rows) | residuals.removed.users
