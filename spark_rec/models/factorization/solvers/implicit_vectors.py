"""SVD++'s vectors y: their sums over what each user rated, and their steps."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import Moved, merge_back
from spark_rec.engine.routing import column_route, fetch
from spark_rec.engine.tables import Table, column_of
from spark_rec.kernels.lanes import padded
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sgd.ratings import Rates, train_implicit
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.solvers.stochastic import Terms
from spark_rec.models.steps import shuffled
from spark_rec.models.training import Initializer

if TYPE_CHECKING:
    from spark_rec.models.factorization.svdpp import SVDpp


class Implicit(Terms):
    """The vectors y, whose sums anchor the users' factors."""

    def __init__(self, model: "SVDpp", data: Dataset, origin: Initializer) -> None:
        self.model, self.history, self.spread = model, data.history, data.shape.spread
        fresh = map_blocks(lambda table: np.zeros((len(table), model.width), np.float32), data.items)
        self.rows = map_blocks(padded, origin.items(partial(saved_vectors, "implicit", self.spread), fresh))
        self.route = column_route(data.history, data.items)
        self.raters = fetch(self.route, column_of(data.items, "interactions"))
        self.ridges = map_blocks(lambda block: model.penalty.ridges(block.matrix.sizes)[:, 0], data.history)
        self.rated: Blocked[np.ndarray] | None = None

    def before(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> Blocked[np.ndarray]:
        self.rated = fetch(self.route, self.rows)
        self.anchors = map_blocks(implicit_sums, self.history, self.rated)
        return users

    def after(self, users: Blocked[np.ndarray], rates: Rates, seed: int, epoch: int) -> None:
        self.approach(users, self.ridges, rates.users, seed, epoch)

    def approach(
        self, targets: Blocked[np.ndarray], ridges: Blocked[np.ndarray], rate: float, *salts: int
    ) -> Blocked[Moved]:
        """Ends the epoch with a step of the sums toward `targets`. Returns each block's own copy of y."""
        vectors = self.rated, self.raters, self.model.implicit_shrinkage
        moved = map_blocks(implicit_step, self.history, targets, ridges, *vectors, rate, *salts)
        self.rows = merge_back(self.route, self.rows, moved)
        self.rated = self.anchors = None
        return moved

    def added_to(self, learned: Parameters) -> Parameters:
        return replace(learned, items=learned.items | {"implicit": self.for_saving(self.rows)})

    def for_saving(self, vectors: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        rank, root = self.model.width, np.float32(self.spread**0.5)
        return map_blocks(lambda rows: rows[:, :rank] * root, vectors)


def implicit_step(
    block: Block,
    targets: np.ndarray,
    ridges: np.ndarray,
    vectors: np.ndarray,
    counts: np.ndarray,
    shrinkage: float,
    rate: float,
    *salts: int,
) -> Moved:
    """Move the columns' `vectors`, which have `counts` entries in all, so that row sums near their `targets`.

    These are backward steps, which equal plain ones at a small rate and cannot overshoot for a heavy user.
    """
    matrix, vectors, pulls = block.matrix, vectors.copy(), rate * ridges
    gains, keeps = pulls / (1 + pulls), 1 / (1 + rate * shrinkage / counts)
    order = shuffled(len(matrix), *salts)
    return Moved(
        vectors, train_implicit(matrix.indptr, matrix.indices, order, targets, gains, vectors, keeps)
    )


def implicit_sums(block: Block, vectors: np.ndarray) -> np.ndarray:
    roots = np.sqrt(np.maximum(block.matrix.sizes, 1), dtype=np.float32)
    return times(block.matrix.with_values(None), vectors) / roots[:, None]


def saved_vectors(name: str, spread: float, table: Table) -> np.ndarray:
    return table[name] / np.float32(spread**0.5)
