"""The sizes of the data from which a model estimates its cost."""

from dataclasses import dataclass

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.tables import Table


@dataclass(frozen=True)
class Workload:
    users: float
    items: float
    rows: float
    """The likes or the ratings, whichever the model learns from."""
    item_pairs: float
    """The sum over the users of their squared numbers of rows."""
    user_pairs: float
    """The same sum over the items."""
    links: float
    features: float

    @classmethod
    def of(cls, data: Dataset, target: str) -> "Workload":
        column, side = "likes" if target == "likes" else "interactions", data.side_data
        counts = map_blocks(_counts, column, data.users, data.items, side.links, side.users, side.items)
        return cls(data.shape.users, data.shape.items, getattr(data.shape, column), *counts.total().tolist())

    def sampled(self, share: float) -> "Workload":
        """Return the expected workload of a share of the users."""
        rows = share * self.rows
        pairs = share * self.item_pairs, share**2 * self.user_pairs
        return Workload(
            share * self.users, min(self.items, rows), rows, *pairs, share * self.links, self.features
        )


def _counts(
    column: str, users: Table, items: Table, links: Block | None, *features: Block | None
) -> np.ndarray:
    pairs = [np.square(table[column], dtype=float).sum() for table in (users, items)]
    entries = [len(block.matrix.indices) if block else 0 for block in (links, *features)]
    return np.array([*pairs, entries[0], sum(entries[1:])])
