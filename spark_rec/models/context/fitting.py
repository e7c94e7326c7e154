"""Tucker's training. Users and items take SGD steps, and what all blocks share takes one step an epoch.

The core and the contexts' vectors hold still during a pass, while their gradients add up over all ratings.
So they need no merging, and do not depend on the number of blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter, truediv
from typing import TYPE_CHECKING

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.merging import Moved
from spark_rec.engine.routing import column_counts
from spark_rec.engine.sgd_pass import Strata, Visit, numbered, sgd_pass
from spark_rec.engine.tables import Table, attach, ids_of
from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.sgd.tensor import train_situated
from spark_rec.models.base import Parameters
from spark_rec.models.context.values import Values
from spark_rec.models.factorization.solvers.stochastic import RatingSGD, moved_items
from spark_rec.models.factorization.units import Units
from spark_rec.models.steps import decay, shuffled
from spark_rec.models.training import Epoch, Initializer

if TYPE_CHECKING:
    from spark_rec.models.context.tucker import Tucker

_START_DEVIATION = 0.1
_MOMENTUM, _MEMORY = 0.5, 0.9
_current = attrgetter("values")
_VALUE_SHRINKAGE = 10.0  # protects rare values


@dataclass(frozen=True)
class Adam:
    """Steps of about the learning rate, however many ratings a gradient sums (Kingma and Ba, 2015)."""

    values: np.ndarray
    mean: np.ndarray | float = 0.0
    square: np.ndarray | float = 0.0
    steps: int = 0

    def stepped(self, downhill: np.ndarray, ridges: np.ndarray | float, rate: float) -> "Adam":
        downhill, steps = downhill - ridges * self.values.astype(float), self.steps + 1
        mean = _MOMENTUM * self.mean + (1 - _MOMENTUM) * downhill
        square = _MEMORY * self.square + (1 - _MEMORY) * downhill**2
        change = mean / (1 - _MOMENTUM**steps) / (np.sqrt(square / (1 - _MEMORY**steps)) + 1e-6)
        return Adam((self.values + rate * change).astype(np.float32), mean, square, steps)


@dataclass(frozen=True)
class TuckerGradients:
    """What a pass adds up: the squared errors, and half their negative gradients."""

    squares: float
    vectors: np.ndarray
    core: np.ndarray

    def __add__(self, other: "TuckerGradients") -> "TuckerGradients":
        return TuckerGradients(
            self.squares + other.squares, self.vectors + other.vectors, self.core + other.core
        )


@dataclass(frozen=True)
class TensorStep:
    rate: float

    def __call__(
        self,
        visit: Visit,
        users: np.ndarray,
        ratings: np.ndarray,
        contexts: np.ndarray,
        vectors: np.ndarray,
        core: np.ndarray,
    ) -> tuple[np.ndarray, Moved, TuckerGradients]:
        """The visit's matrix comes from `numbered`. `contexts` are rows of `vectors`."""
        users, order = users.copy(), shuffled(len(users), visit.seed)
        slopes = TuckerGradients(
            *train_situated(
                visit.matrix, ratings, contexts, order, users, visit.items, vectors, core, self.rate
            )
        )
        return users, moved_items(visit, users, self.rate), slopes


def descend(model: "Tucker", data: Dataset, seed: int, origin: Initializer) -> Iterator[Epoch]:
    context_interactions, units = data.extras.context_interactions, Units(data.shape.mean, data.shape.spread)
    assert context_interactions is not None
    descent, start = RatingSGD(model.width, model.penalty, units), units.start(origin, model.width, seed)
    users, items = map(descent.widened, start, _sizes(context_interactions, data.items))
    values = Values.of(context_interactions, data.extras.context)
    vectors, core = _start(model, values, seed, origin)
    ratings = map_blocks(lambda block: block.matrix.data, units.ratings(context_interactions))
    ridges = map_blocks(
        lambda table: model.context_reg * table["interactions"][:, None] + _VALUE_SHRINKAGE, values.table
    )
    del start
    strata = Strata.of(map_blocks(numbered, context_interactions), ids_of(data.items))

    def learned() -> Parameters:
        [slices, *_] = map_blocks(
            lambda state, block: state.values[: None if block == 0 else 0], core, data.engine.index()
        ).collect()
        of_vectors, of_core = _scales(model, units.spread)
        factors = map_blocks(np.multiply, values.centered(map_blocks(_current, vectors)), of_vectors)
        contexts = attach(map_blocks(Table.select, values.table, "interactions"), {"factors": factors})
        rows = descent.parameters(users, items)
        return replace(
            rows, shared=rows.shared | {"core": (slices * of_core).tolist()}, tables={"contexts": contexts}
        )

    for epoch in range(model.iterations):
        rate = model.learning_rate * decay(epoch, model.iterations)
        shared = values.contexts, values.summed(map_blocks(_current, vectors)), map_blocks(_current, core)
        users, items, slopes = sgd_pass(strata, TensorStep(rate), users, items, seed, epoch, ratings, *shared)
        vectors = map_blocks(
            Adam.stepped, vectors, values.slopes(map_blocks(attrgetter("vectors"), slopes)), ridges, rate
        )
        core = map_blocks(
            Adam.stepped,
            core,
            all_reduce(map_blocks(attrgetter("core"), slopes)),
            model.context_reg * values.ratings,
            rate,
        )
        loss = map_blocks(truediv, map_blocks(attrgetter("squares"), slopes), values.ratings)
        del shared, slopes
        yield Epoch(loss, learned)


def _sizes(
    context_interactions: Blocked[Block], items: Blocked[Table]
) -> tuple[Blocked[Table], Blocked[Table]]:
    """A pair counts once for each of its contexts."""
    return (
        map_blocks(
            lambda block: Table(block.ids, {"interactions": block.matrix.sizes}), context_interactions
        ),
        map_blocks(Table.lookup, column_counts(context_interactions, "interactions"), ids_of(items)),
    )


def _start(
    model: "Tucker", values: Values, seed: int, origin: Initializer
) -> tuple[Blocked[Adam], Blocked[Adam]]:
    """The values start at zero, so that the model starts as `biased-mf`, and the core at random."""
    size, slices = model.width + 1, model.context_rank or 0
    if earlier := origin.earlier:
        of_vectors, of_core = _scales(model, origin.data.shape.spread)
        saved = map_blocks(Table.lookup, earlier.tables["contexts"], ids_of(values.table))
        vectors = map_blocks(lambda table: table["factors"] / of_vectors, saved)
        core = np.array(earlier.shared["core"], np.float32).reshape(slices, size, size) / of_core
    else:
        vectors = map_blocks(lambda table: np.zeros((len(table), slices or size), np.float32), values.table)
        keys = np.arange(slices * size, dtype=np.uint64)
        core = random_rows(keys, size, _START_DEVIATION, seed, 2).reshape(slices, size, size)
    return map_blocks(Adam, vectors), map_blocks(lambda _: Adam(core), vectors)


def _scales(model: "Tucker", spread: float) -> tuple[np.ndarray, np.ndarray]:
    """What takes the values' vectors, and the core, from training's units to the ratings' own."""
    constant = np.array([1] * model.width + [spread**0.5], np.float32)
    return np.ones(1, np.float32) if model.context_rank else constant**2, np.outer(constant, constant)
