"""What iterative models share: their settings, the loop, and a seeded or warm start."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks, sum_of
from spark_rec.engine.half_step import Side
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError
from spark_rec.kernels.hashing import random_rows
from spark_rec.models.base import Model, Parameters
from spark_rec.progress import advance

if TYPE_CHECKING:
    from spark_rec.models.trained import TrainedModel

_LONGEST_WAIT = 5  # epochs of two half-steps, which are the rounds from one checkpoint to the next
_BLOWN_UP = 1e3  # times the first loss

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
    """Where training starts: from fresh rows, or from an earlier model for the ids that it has."""

    data: Dataset
    earlier: "TrainedModel | None" = None

    def users(self, saved: Reader, fresh: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """`fresh` has a row for each of the data's users."""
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
    def epochs(self, data: Dataset, seed: int, origin: Initializer) -> Iterator[Epoch]:
        """The training program, which yields after each of its `iterations`."""

    def train(self, data: Dataset, seed: int) -> Parameters:
        return Loop(self, data.engine).run(self.epochs(data, seed, Initializer(data)))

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
        """With `stop`, it ends after that many epochs of the schedule for all of the model's iterations."""
        self.model, self.engine, self.stop = model, engine, stop or model.iterations
        self.losses: list[float] = []
        self.waiting: list[Blocked[Any]] = []

    def run(self, epochs: Iterator[Epoch]) -> Parameters:
        """The last epochs stay waiting, to share a query with whatever follows: see `collect`."""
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


def random_factors(side: Side, rank: int, deviation: float, *salts: int) -> Blocked[np.ndarray]:
    """A row that depends only on its id and the salts, so that any number of blocks starts alike."""
    return map_blocks(lambda rows: random_rows(rows.keys, rank, deviation, *salts), side.rows)


def zeros(side: Side, *shape: int) -> Blocked[np.ndarray]:
    return map_blocks(lambda rows: np.zeros((len(rows.sizes), *shape), np.float32), side.rows)
