"""Biased matrix factorization, which predicts mean + b_u + b_i + p_u . q_i. With e the error, minimize

    sum over ratings of [e^2 + reg (b_u^2 + b_i^2 + |p_u|^2 + |q_i|^2)]
        + shrinkage (|P|^2 + |Q|^2) + bias_shrinkage (|b_users|^2 + |b_items|^2)

by alternating least squares, stochastic or batch gradient descent; or average over the posterior by Gibbs
sampling, which needs no penalties. The two shrinkages protect rare rows, and are 0 in the textbook.

Koren, Bell and Volinsky, "Matrix Factorization Techniques for Recommender Systems", IEEE Computer 2009.
"""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked
from spark_rec.errors import ConfigError
from spark_rec.models.base import MAX_RANK, BlockedColumns, TrainedModel
from spark_rec.models.cost import Workload
from spark_rec.models.factorization.penalized import SGD_RATE, Penalized
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.batch_gradient import descend
from spark_rec.models.factorization.solvers.gibbs import sample
from spark_rec.models.factorization.solvers.least_squares import Penalty, alternate, solve_new_users
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingTrainer
from spark_rec.models.training import Epoch, Initializer
from spark_rec.ranges import Around

log = logging.getLogger(__name__)

_ITERATIONS = {"gibbs": 100, "als": 10, "sgd": 30, "bgd": 150}
_PENALTIES = ("reg", "shrinkage", "bias_shrinkage")
_UNUSED = {
    "gibbs": (*_PENALTIES, "learning_rate"),
    "als": ("learning_rate", "burn_in", "saved_rank"),
    "sgd": ("burn_in", "saved_rank"),
    "bgd": ("burn_in", "saved_rank"),
}


class BiasedMF(Penalized):
    """Matrix factorization of ratings, with a bias for each user and each item."""

    name = "biased-mf"

    solver: Literal["gibbs", "als", "sgd", "bgd"] = "gibbs"
    """Gibbs sampling is the most accurate and has no penalties to set. Alternating least squares, stochastic
    and batch gradient descent are faster."""
    iterations: int = Field(_ITERATIONS["gibbs"], ge=1)
    """Passes over the ratings. Default: 100 for `gibbs`, 10 for `als`, 30 for `sgd` and 150 for `bgd`."""
    learning_rate: Annotated[float | None, Around(3)] = Field(None, gt=0)
    """The size of the first steps. Default: 0.05 for `sgd` and 0.5 for `bgd`."""
    burn_in: float | None = Field(None, ge=0, lt=1)
    """For `gibbs`, the share of the sweeps that the average leaves out. Default: 0.1."""
    saved_rank: int | None = Field(None, ge=1, le=2 * MAX_RANK)
    """For `gibbs`, the number of factors that hold the average of the samples. Default: twice `rank`."""

    @model_validator(mode="before")
    @classmethod
    def _iterations_by_solver(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"iterations": _ITERATIONS.get(str(values.get("solver")), _ITERATIONS["gibbs"])} | values

    @property
    def width(self) -> int:
        return (self.saved_rank or 2 * super().width) if self.solver == "gibbs" else super().width

    @property
    def warm_up(self) -> int:
        return int((self.burn_in or 0) * self.iterations)

    def cost(self, workload: Workload) -> float:
        if self.solver != "gibbs":
            return super().cost(workload)
        entries, vectors = workload.rows + workload.features, workload.users + workload.items
        return self.iterations * super().width ** 2 * (2.4e-10 * entries + 1.2e-8 * vectors)

    def with_defaults(self, data: Dataset) -> Self:
        for key in _UNUSED[self.solver]:
            if getattr(self, key) is not None:
                log.warning("model.%s has no effect with model.solver=%s.", key, self.solver)
        if self.solver != "gibbs":
            rate = {"als": None, "sgd": SGD_RATE, "bgd": 0.5}[self.solver]
            return super().with_defaults(data).fill_defaults(learning_rate=rate)
        if self.width < super().width:
            raise ConfigError(
                f"model.saved_rank is {self.width}. Make it at least model.rank, {super().width}."
            )
        return self.fill_defaults(rank=super().width, burn_in=0.1, saved_rank=self.width)

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        assert self.rank
        scaler, rate = Scaler(data.shape.mean, data.shape.spread), self.learning_rate or 0.0
        if self.solver == "sgd":
            trainer = RatingTrainer(RatingObjective.linear(self.rank, self.penalty, rate, data.shape))
            return trainer.train(data, initializer, self.iterations, seed)
        start = scaler.initial_rows(initializer, self.rank, seed)
        if self.solver == "gibbs":
            return sample(data, scaler, start, self.rank, self.width, self.warm_up, seed)
        if self.solver == "als":
            return alternate(data, data.history, scaler, start, self.penalty, self.rank)
        return descend(data, scaler, start, self.penalty, self.rank, rate)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Return each user's exact optimum, whichever solver found the items."""
        penalty = Penalty(0, 0, 0) if self.solver == "gibbs" else self.penalty
        scaler, precision = (
            Scaler(trained.shared["mean"], trained.shape.spread),
            trained.shared.get("precision", ()),
        )
        return scaler.columns(solve_new_users(history, trained.items, scaler, self.width, penalty, precision))
