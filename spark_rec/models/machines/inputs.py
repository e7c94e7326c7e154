"""What a factorization machine learns from, and the rows that it learns."""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.contexts import context_features
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.sparse import tally
from spark_rec.models.dataset import Dataset
from spark_rec.models.factorization.units import Units
from spark_rec.models.machines.features import Features, featureless, with_rated
from spark_rec.models.training import Origin

FEATURES = "features"
"""The saved table of all the features' rows."""


class Rows(NamedTuple):
    """Factors, then a bias. A user's or an item's row is whole: it includes what its features describe."""

    users: Blocked[np.ndarray]
    items: Blocked[np.ndarray]
    user_features: Blocked[np.ndarray]
    item_features: Blocked[np.ndarray]
    context_values: Blocked[np.ndarray]


@dataclass(frozen=True)
class Records:
    """Ratings or likes, with their contexts. Without any, all share one context that has no values."""

    blocks: Blocked[Block]
    contexts: Blocked[np.ndarray]
    """Each entry's row in `values.matrix`."""
    values: Features

    @classmethod
    def of(cls, blocks: Blocked[Block], columns: tuple[str, ...]) -> "Records":
        both = each(_contexts, blocks, columns)
        owners, contexts = (each(itemgetter(at), both) for at in range(2))
        sizes = each(lambda block, rows: tally(rows, len(block.ids)), owners, contexts)
        return cls(blocks, contexts, Features.of(owners, sizes))


def _contexts(block: Block, columns: tuple[str, ...]) -> tuple[Block, np.ndarray]:
    if not columns or block.contexts is None:
        return featureless(pa.array([""])), np.zeros(len(block.matrix.indices), np.int32)
    owners, rows = context_features(block.contexts, columns)
    return owners, np.array(rows, np.int32)


def user_features(given: Blocked[Block] | None, history: Blocked[Block], rated: bool) -> Blocked[Block]:
    features = given or each(featureless, ids_of(history))
    return each(with_rated, features, history) if rated else features


@dataclass(frozen=True)
class Inputs:
    data: Dataset
    units: Units
    rank: int
    records: Records
    count: int
    """Of the records."""
    sides: tuple[Features, Features]
    """The users' and the items' features. A feature's size counts its owners that have a history."""

    @classmethod
    def of(cls, data: Dataset, units: Units, rank: int, records: Records, users: Blocked[Block]) -> "Inputs":
        items = data.extras.items or each(featureless, ids_of(data.items))
        sides = (
            Features.of(users, each(has_history, data.users)),
            Features.of(items, each(has_history, data.items)),
        )
        count = each(lambda block: len(block.matrix.indices), records.blocks).total()
        return cls(data, units, rank, records, count, sides)

    @property
    def tables(self) -> tuple[Blocked[Table], Blocked[Table]]:
        return self.data.users, self.data.items

    @property
    def features(self) -> tuple[Features, Features, Features]:
        return (*self.sides, self.records.values)

    def start(self, origin: Origin, seed: int, shrink: float = 1.0) -> Rows:
        saved = origin.earlier.tables[FEATURES] if origin.earlier else None
        users, items = self.units.start(origin, self.rank, seed)
        if shrink != 1 and not origin.earlier:
            users, items = (each(np.multiply, rows, np.float32(shrink)) for rows in (users, items))
        return Rows(users, items, *(part.start(saved, self.units, self.rank) for part in self.features))


def has_history(table: Table) -> np.ndarray:
    return table["interactions"] > 0
