"""Tucker's training. Users and items take SGD steps, and the other parameters one Adam step an epoch.

The core and the contexts' vectors stay fixed during a pass, while their gradients add up over all ratings.
So they need no merging, and do not depend on the number of blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.merging import LocalUpdate
from spark_rec.engine.routing import column_counts
from spark_rec.engine.sgd_pass import SGDBatch, Strata, with_entry_positions
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.sgd.tensor import train_tensor
from spark_rec.models.base import Parameters
from spark_rec.models.context.embeddings import centered, context_sums, embedding_gradients
from spark_rec.models.factorization.solvers.sgd import (
    RatingObjective,
    RatingTrainer,
    rated_item_update,
)
from spark_rec.models.fm.inputs import ContextRecords
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
    sgd_epochs,
    shuffled,
)
from spark_rec.models.training import Epoch, Initializer

_START_DEVIATION = 0.1
_BETA1, _BETA2 = 0.5, 0.9
_current = attrgetter("values")
_VALUE_SHRINKAGE = 10.0  # protects rare values


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015) steps by about the learning rate, however many ratings a gradient sums."""

    values: np.ndarray
    mean: np.ndarray | float = 0.0
    square: np.ndarray | float = 0.0
    steps: int = 0

    def stepped(self, descent: np.ndarray, ridges: np.ndarray | float, rate: float) -> "Adam":
        descent, steps = descent - ridges * self.values.astype(float), self.steps + 1
        mean = _BETA1 * self.mean + (1 - _BETA1) * descent
        square = _BETA2 * self.square + (1 - _BETA2) * descent**2
        change = mean / (1 - _BETA1**steps) / (np.sqrt(square / (1 - _BETA2**steps)) + 1e-6)
        return Adam((self.values + rate * change).astype(np.float32), mean, square, steps)


@dataclass(frozen=True)
class TuckerGradients:
    """A pass adds up the squared errors, and half their negative gradients."""

    squares: float
    vectors: np.ndarray
    core: np.ndarray

    def __add__(self, other: "TuckerGradients") -> "TuckerGradients":
        return TuckerGradients(
            self.squares + other.squares, self.vectors + other.vectors, self.core + other.core
        )


def tucker_step(
    batch: SGDBatch,
    users: np.ndarray,
    ratings: np.ndarray,
    contexts: np.ndarray,
    vectors: np.ndarray,
    core: np.ndarray,
    rate: float,
) -> tuple[np.ndarray, LocalUpdate, TuckerGradients]:
    """The batch's matrix comes from `with_entry_positions`, and `contexts` are rows of `vectors`."""
    users, order = users.copy(), shuffled(len(users), batch.seed)
    totals = train_tensor(batch.matrix, ratings, contexts, order, users, batch.items, vectors, core, rate)
    return users, rated_item_update(batch, users, rate), TuckerGradients(*totals)


class TuckerTrainer(RatingTrainer):
    """Learns the core and the embeddings of the context's values. A `context_rank` of 0 selects CP."""

    def __init__(
        self,
        objective: RatingObjective,
        context_rank: int,
        context_reg: float,
        records: ContextRecords,
        initializer: Initializer,
        seed: int,
    ) -> None:
        super().__init__(objective)
        self.context_rank, self.context_reg, self.records = context_rank, context_reg, records
        self.count = map_blocks(len, records.contexts).total()
        self.ratings = map_blocks(lambda block: block.matrix.data, objective.scaler.ratings(records.blocks))
        self.ridges = map_blocks(
            lambda table: context_reg * table["size"][:, None] + _VALUE_SHRINKAGE, records.values.vocabulary
        )
        self.embeddings, self.core = self._initial_state(initializer, seed)

    def train(self, data: Dataset, initializer: Initializer, epochs: int, seed: int) -> Iterator[Epoch]:
        """A pair of a user and an item counts once for each context in which it is rated."""
        blocks, item_ids = self.records.blocks, ids_of(data.items)
        users, items = self.initial_rows(
            initializer,
            seed,
            map_blocks(lambda block: block.matrix.sizes, blocks),
            column_of(map_blocks(Table.lookup, column_counts(blocks, "size"), item_ids), "size"),
        )
        strata = Strata.of(map_blocks(with_entry_positions, blocks), item_ids)
        return sgd_epochs(self, SGDState(strata, users, items, epochs, seed), self.count)

    def before_pass(self, state: SGDState) -> SGDPass:
        vectors = context_sums(self.records.values, map_blocks(_current, self.embeddings), self.count)
        core, rate = map_blocks(_current, self.core), self.rates(state).users
        return tucker_step, (self.ratings, self.records.contexts, vectors, core, rate)

    def after_pass(self, state: SGDState, totals: Blocked[Any]) -> Blocked[float]:
        squares, vectors, core = (
            map_blocks(attrgetter(name), totals) for name in ("squares", "vectors", "core")
        )
        gradients, rate = (
            embedding_gradients(self.records.values, vectors, self.count),
            self.rates(state).users,
        )
        self.embeddings = map_blocks(Adam.stepped, self.embeddings, gradients, self.ridges, rate)
        self.core = map_blocks(Adam.stepped, self.core, all_reduce(core), self.context_reg * self.count, rate)
        return squares

    def parameters(self, state: SGDState) -> Parameters:
        values, (embedding_scale, core_scale) = self.records.values, self._scales()

        def saved(vocabulary: Table, rows: np.ndarray) -> Table:
            counts = vocabulary["size"].astype(np.int64)
            return Table(vocabulary.ids, {"interactions": counts, "factors": rows * embedding_scale})

        # Every block has the same core, so only the first one sends it.
        [core, *_] = map_blocks(
            lambda adam, block: None if block else adam.values, self.core, self.core.engine.index()
        ).collect()
        embeddings = centered(values, map_blocks(_current, self.embeddings), self.count)
        learned = super().parameters(state)
        return replace(
            learned,
            shared=learned.shared | {"core": (core * core_scale).tolist()},
            tables={"contexts": map_blocks(saved, values.vocabulary, embeddings)},
        )

    def _initial_state(self, initializer: Initializer, seed: int) -> tuple[Blocked[Adam], Blocked[Adam]]:
        """The embeddings start at zero, so that the model starts as `biased-mf`. The core is random."""
        size, slices, ids = self.objective.rank + 1, self.context_rank, ids_of(self.records.values.vocabulary)
        if earlier := initializer.earlier:
            embedding_scale, core_scale = self._scales()
            saved = map_blocks(Table.lookup, earlier.tables["contexts"], ids)
            embeddings = map_blocks(lambda table: table["factors"] / embedding_scale, saved)
            core = np.array(earlier.shared["core"], np.float32).reshape(slices, size, size) / core_scale
        else:
            embeddings = map_blocks(lambda part: np.zeros((len(part), slices or size), np.float32), ids)
            keys = np.arange(slices * size, dtype=np.uint64)
            core = random_rows(keys, size, _START_DEVIATION, seed, 2).reshape(slices, size, size)
        return map_blocks(Adam, embeddings), map_blocks(lambda _: Adam(core), embeddings)

    def _scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the multipliers that take the embeddings and the core to the scale of the ratings."""
        constant = np.array([1] * self.objective.rank + [self.objective.scaler.spread**0.5], np.float32)
        return np.ones(1, np.float32) if self.context_rank else constant**2, np.outer(constant, constant)
