"""What a factorization machine learns from, and the rows that it learns."""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_rec.dataset.contexts import context_features
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.sparse import tally
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.fm.features import Features, featureless, with_rated
from spark_rec.models.training import Initializer

FEATURES = "features"
"""The saved table of all the features' rows."""


class FMParameters(NamedTuple):
    """Each row is factors and a bias. A user's or an item's row includes its features' part."""

    users: Blocked[np.ndarray]
    items: Blocked[np.ndarray]
    user_features: Blocked[np.ndarray]
    item_features: Blocked[np.ndarray]
    context_values: Blocked[np.ndarray]


@dataclass(frozen=True)
class ContextRecords:
    """Ratings or likes, with their contexts. Without any, all share one context that has no values."""

    blocks: Blocked[Block]
    contexts: Blocked[np.ndarray]
    """Each entry's row in `values.matrix`."""
    values: Features

    @classmethod
    def of(cls, blocks: Blocked[Block], columns: tuple[str, ...]) -> "ContextRecords":
        both = map_blocks(_contexts, blocks, columns)
        owners, contexts = (map_blocks(itemgetter(at), both) for at in range(2))
        sizes = map_blocks(lambda block, rows: tally(rows, len(block.ids)), owners, contexts)
        return cls(blocks, contexts, Features.of(owners, sizes))


def _contexts(block: Block, columns: tuple[str, ...]) -> tuple[Block, np.ndarray]:
    if not columns or block.contexts is None:
        return featureless(pa.array([""])), np.zeros(len(block.matrix.indices), np.int32)
    owners, rows = context_features(block.contexts, columns)
    return owners, np.array(rows, np.int32)


def user_features(given: Blocked[Block] | None, history: Blocked[Block], rated: bool) -> Blocked[Block]:
    features = given or map_blocks(featureless, ids_of(history))
    return map_blocks(with_rated, features, history) if rated else features


@dataclass(frozen=True)
class FMInputs:
    data: Dataset
    scaler: Scaler
    rank: int
    records: ContextRecords
    count: int
    """The number of ratings or likes in `records`."""
    sides: tuple[Features, Features]
    """The users' and the items' features. A feature's size counts its owners that have a history."""

    @classmethod
    def of(
        cls, data: Dataset, scaler: Scaler, rank: int, records: ContextRecords, users: Blocked[Block]
    ) -> "FMInputs":
        items = data.side_data.items or map_blocks(featureless, ids_of(data.items))
        sides = (
            Features.of(users, map_blocks(has_history, data.users)),
            Features.of(items, map_blocks(has_history, data.items)),
        )
        count = map_blocks(lambda block: len(block.matrix.indices), records.blocks).total()
        return cls(data, scaler, rank, records, count, sides)

    @property
    def tables(self) -> tuple[Blocked[Table], Blocked[Table]]:
        return self.data.users, self.data.items

    @property
    def features(self) -> tuple[Features, Features, Features]:
        return (*self.sides, self.records.values)

    def start(self, initializer: Initializer, seed: int, shrink: float = 1.0) -> FMParameters:
        saved = initializer.earlier.tables[FEATURES] if initializer.earlier else None
        users, items = self.scaler.initial_rows(initializer, self.rank, seed)
        if shrink != 1 and not initializer.earlier:
            users, items = (map_blocks(np.multiply, rows, np.float32(shrink)) for rows in (users, items))
        return FMParameters(
            users, items, *(part.start(saved, self.scaler, self.rank) for part in self.features)
        )


def has_history(table: Table) -> np.ndarray:
    return table["interactions"] > 0
