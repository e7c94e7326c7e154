"""Training sees ratings in standard deviations, so that a setting means the same on any scale.

A row in training is a user's or an item's factors, followed by its bias where it has one. The saved columns
are in the ratings' own units.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table
from spark_rec.kernels.hashing import random_rows
from spark_rec.models.base import BlockedColumns, Parameters
from spark_rec.models.training import Initializer

Pair = tuple[Blocked[np.ndarray], Blocked[np.ndarray]]
"""The rows of the users and of the items."""

_START_LENGTH = 0.3  # of a fresh vector


@dataclass(frozen=True)
class Scaler:
    """Converts ratings and rows between their own scale and (rating - offset) / spread."""

    offset: float
    spread: float
    biased: bool = True

    def ratings(self, history: Blocked[Block]) -> Blocked[Block]:
        offset, spread = np.float32(self.offset), np.float32(self.spread)
        return map_blocks(lambda block: block.with_values((block.matrix.data - offset) / spread), history)

    def rows(self, saved: Table, rank: int | None = None) -> np.ndarray:
        """Return the training rows of a saved table, with its first `rank` factors."""
        factors = saved["factors"][:, :rank] / np.float32(self.spread**0.5)
        return np.column_stack([factors, saved["bias"] / np.float32(self.spread)]) if self.biased else factors

    def columns(self, rows: Blocked[np.ndarray]) -> BlockedColumns:
        root, spread = np.float32(self.spread**0.5), np.float32(self.spread)
        if not self.biased:
            return {"factors": map_blocks(lambda part: part * root, rows)}
        return {
            "factors": map_blocks(lambda part: part[:, :-1] * root, rows),
            "bias": map_blocks(lambda part: part[:, -1] * spread, rows),
        }

    def parameters(self, users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> Parameters:
        return Parameters(self.columns(users), self.columns(items), {"mean": self.offset})

    def initial_rows(self, initializer: Initializer, rank: int, seed: int) -> Pair:
        """Return short random vectors with zero biases, or an earlier model's rows where it has them."""

        def fresh(table: Table, side: int) -> np.ndarray:
            rows = random_rows(keys_of(table.ids), rank + self.biased, _START_LENGTH / rank**0.5, seed, side)
            rows[:, rank:] = 0
            return rows

        saved = partial(self.rows, rank=rank)
        return (
            initializer.users(saved, map_blocks(fresh, initializer.data.users, 0)),
            initializer.items(saved, map_blocks(fresh, initializer.data.items, 1)),
        )


UNSCALED = Scaler(0.0, 1.0)
"""This converts between rows and saved columns without changing their scale."""
