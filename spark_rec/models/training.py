"""The training loop of iterative models, with early stopping and warm starts."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks, sum_of
from spark_rec.engine.half_step import Side
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError, DataError
from spark_rec.kernels.hashing import random_rows
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import measure
from spark_rec.models.base import Inspection, Model, Parameters, TrainedModel
from spark_rec.progress import advance, stage

log = logging.getLogger(__name__)

_LONGEST_WAIT = 5  # epochs of two half-steps, which are the rounds from one checkpoint to the next
_BLOWN_UP = 1e3  # times the first loss
_SALT = 7919  # so that the validation slice is not the one that `evaluate` holds out with the same seed

Reader = str | Callable[[Table], np.ndarray]
"""The name of a saved column, or a function that makes rows of a saved table."""


@dataclass(frozen=True)
class Epoch:
    loss: Blocked[Any]
    """Each block's share of the loss, which should be about 1 or less for a model that knows nothing."""
    parameters: Parameters | Callable[[], Parameters]
    """The model so far. A function is called only if the model is needed, and before the next epoch."""

    def learned(self) -> Parameters:
        return self.parameters() if callable(self.parameters) else self.parameters


@dataclass(frozen=True)
class Initializer:
    """Gives the rows that training starts from: fresh ones, or an earlier model's for the ids it has."""

    data: Dataset
    earlier: TrainedModel | None = None

    def users(self, saved: Reader, fresh: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """Return `fresh`, which has a row for each of the data's users, with any earlier rows put in."""
        return (
            map_blocks(_resume, self.data.users, self.earlier.users, saved, fresh) if self.earlier else fresh
        )

    def items(self, saved: Reader, fresh: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        return (
            map_blocks(_resume, self.data.items, self.earlier.items, saved, fresh) if self.earlier else fresh
        )


def _resume(now: Table, earlier: Table, saved: Reader, fresh: np.ndarray) -> np.ndarray:
    read = itemgetter(saved) if isinstance(saved, str) else saved
    places, rows = find(now.ids, earlier.ids), fresh.copy()
    rows[places >= 0] = read(earlier)[places[places >= 0]]
    return rows


class Iterative(Model):
    """A model that gives one epoch at a time. The loop adds progress, early stopping and warm starts."""

    structure: ClassVar[tuple[str, ...]] = ("rank",)
    """The settings in which a warm start must agree with the saved model."""

    iterations: int = Field(10, ge=1)
    """Passes over the data."""
    patience: int | None = Field(None, ge=1)
    """Stop early: find the best number of iterations on a validation slice, giving up after this many
    that bring no gain, then train on all rows with the same schedule, and stop at that number.
    Default: run all iterations."""
    validation_share: float = Field(0.1, gt=0, le=0.5)
    """The share of the training rows that `patience` validates on."""

    @property
    def warm_up(self) -> int:
        """The first epochs, whose quality says nothing of the later ones'."""
        return 0

    @abstractmethod
    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        """Train, and yield after each of the `iterations`."""

    def train(self, data: Dataset, seed: int) -> Parameters:
        return Loop(self, data.engine).run(self.epochs(data, seed, Initializer(data)))

    def trained_on(self, data: Dataset, seed: int, earlier: TrainedModel | None) -> TrainedModel:
        model = (self._warm_started_from(earlier, data) if earlier else self).with_defaults(data)
        record: dict[str, Any] = {"warm_start": earlier is not None}
        best = None
        if model.patience:
            with stage(f"Validating {model.name}"):
                record["validation"] = validate(model, data, seed)
            best = record["validation"]["best"]
        with stage(f"Training {model.name}"):
            loop = Loop(model, data.engine, best)
            trained = loop.assemble(
                data, seed, loop.run(model.epochs(data, seed, Initializer(data, earlier)))
            )
        return replace(trained, training=record | {"losses": loop.losses})

    def _warm_started_from(self, earlier: TrainedModel, data: Dataset) -> Self:
        """Return these settings with the `structure` of the earlier model, and refuse any that disagree."""
        if self.patience:
            raise ConfigError(
                "model.patience needs rows that the model has never seen, and the one in model.warm_start "
                "may have seen any of them. Remove one of the two."
            )
        keys = [key for key in self.structure if hasattr(self, key) and hasattr(earlier.model, key)]
        model = self.fill_defaults(**{key: getattr(earlier.model, key) for key in keys})
        check_warm_start("model.name", model.name, earlier.model.name)
        check_warm_start("input.feedback", data.feedback.kind, earlier.feedback.kind)
        for key in keys:
            check_warm_start(f"model.{key}", getattr(model, key), getattr(earlier.model, key))
        return model

    def diverged(self, epoch: int) -> ConfigError:
        rate = getattr(self, "learning_rate", None)
        remedy = (
            f"Lower model.learning_rate, which is {rate:g}."
            if rate
            else f"Raise model.reg, which is {getattr(self, 'reg', None)}, or lower model.rank."
        )
        return ConfigError(f"{self.name} diverged in epoch {epoch} of {self.iterations}. {remedy}")


class Loop:
    """Runs epochs and watches their losses, which come back with the queries that checkpoint."""

    def __init__(self, model: Iterative, engine: Engine, stop: int | None = None) -> None:
        """With `stop`, the loop ends after that many epochs, on the schedule of all the iterations."""
        self.model, self.engine, self.stop = model, engine, stop or model.iterations
        self.losses: list[float] = []
        self.waiting: list[Blocked[Any]] = []

    def run(self, epochs: Iterator[Epoch]) -> Parameters:
        """Return the final parameters. The last losses stay waiting, to share the query of `assemble`."""
        wait = _LONGEST_WAIT
        for _ in range(self.stop - 1):
            self.waiting.append(next(epochs).loss)
            if len(self.waiting) >= wait or self.engine.caught_up():
                # From now on, ask just before the engine would checkpoint by itself.
                wait = len(self.waiting)
                self.collect()
        last = next(epochs)
        self.waiting.append(last.loss)
        return last.learned()

    def assemble(self, data: Dataset, seed: int, parameters: Parameters) -> TrainedModel:
        """Return the trained model, which is inspected in the same query as the waiting losses."""

        def collect(inspections: Blocked[Inspection]) -> list[Inspection]:
            [reports] = self.collect(inspections)
            if not all(report.finite for report in reports):
                raise self.model.diverged(len(self.losses))
            return reports

        return TrainedModel.of(self.model, data, seed, parameters, collect=collect)

    def collect(self, *others: Blocked[Any]) -> list[list[Any]]:
        """Check the waiting losses, and bring the parts of `others` in the same query."""
        parts = self.engine.collect(*others, *self.waiting)
        self.waiting = []
        for shares in parts[len(others) :]:
            self.losses.append(loss := float(sum_of(shares)))
            if not math.isfinite(loss) or loss > _BLOWN_UP * (1 + abs(self.losses[0])):
                raise self.model.diverged(len(self.losses))
            advance(len(self.losses), self.stop, f"loss {loss:.5g}")
        return parts[: len(others)]


def validate(model: Iterative, data: Dataset, seed: int) -> dict[str, Any]:
    """Return the `metric`, its `values` on a validation slice after each epoch, and the `best` epoch."""
    assert model.patience is not None
    rest, held = data.split(model.validation_share, seed + _SALT)
    rest, ranks = rest.with_side_data(model.uses), model.learns == "likes"
    targets = map_blocks(only_likes, held, data.feedback) if ranks else held
    if not (rest.shape.likes if ranks else rest.shape.interactions) or not (
        map_blocks(lambda block: len(block.matrix.indices), targets).total()
    ):
        raise DataError(
            "The input is too small to set a validation slice aside. "
            "Remove model.patience, or change model.validation_share."
        )
    metric = Metric.parse("ndcg@10" if ranks else "rmse")
    loop, values, best = Loop(model, data.engine), [], 0
    for epoch in islice(model.epochs(rest, seed, Initializer(rest)), model.iterations):
        loop.waiting.append(epoch.loss)
        trained = loop.assemble(rest, seed, epoch.learned())
        values.append(measure(trained, rest.history, held, [metric])[str(metric)])
        best = 1 + values.index(max(values) if ranks else min(values))
        if len(values) - max(best, model.warm_up) >= model.patience:
            break
    log.info("The validation slice asks for %d iterations, with %s %.4f", best, metric, values[best - 1])
    return {"metric": str(metric), "values": values, "best": best}


def check_warm_start(key: str, wanted: Any, saved: Any) -> None:
    if wanted != saved:
        raise ConfigError(
            f"{key} is {wanted}, but the model in model.warm_start has {saved}. "
            "Make them agree, or train without model.warm_start."
        )


def random_factors(side: Side, rank: int, deviation: float, *salts: int) -> Blocked[np.ndarray]:
    """Return rows that depend only on their ids and the salts, so that any number of blocks starts alike."""
    return map_blocks(lambda rows: random_rows(rows.keys, rank, deviation, *salts), side.rows)


def zeros(side: Side, *shape: int) -> Blocked[np.ndarray]:
    return map_blocks(lambda rows: np.zeros((len(rows.sizes), *shape), np.float32), side.rows)
