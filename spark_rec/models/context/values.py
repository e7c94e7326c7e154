"""The vectors of the context's values, such as `context.time=Weekend`, while they are learned.

Each column's vectors average zero over the ratings. So a value that adds nothing stands for the average
context, and the contexts cannot scale up all the factors to dodge their penalty.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pyarrow as pa

from spark_rec.dataset.contexts import context_features
from spark_rec.dataset.features import field_name, fields_of
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import RoutingTable, add_back, column_route, fetch, sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import tally


@dataclass(frozen=True)
class Values:
    table: Blocked[Table]
    """Each value's number of `interactions`, and the position of its `column`."""
    columns: int
    ratings: int
    features: Blocked[Block]
    """The values of each of a block's distinct contexts."""
    contexts: Blocked[np.ndarray]
    """The row of `features` for each of a block's ratings."""
    route: Blocked[RoutingTable]

    @classmethod
    def of(cls, context_interactions: Blocked[Block], names: Sequence[str]) -> "Values":
        coded = map_blocks(lambda block: context_features(block.contexts, names), context_interactions)
        features, contexts = map_blocks(itemgetter(0), coded), map_blocks(itemgetter(1), coded)
        fields = pa.array([field_name("context", name) for name in names])
        table = map_blocks(
            lambda part: part.with_columns({"column": find(fields_of(part.ids), fields)}),
            sum_by_id(map_blocks(_counts, features, contexts)),
        )
        return cls(
            table,
            len(names),
            map_blocks(len, contexts).total(),
            features,
            contexts,
            column_route(features, table),
        )

    def centered(self, vectors: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """One round."""
        sums = all_reduce(map_blocks(_column_sums, self.table, vectors, self.columns))
        return map_blocks(
            lambda part, rows, whole, count: rows - (whole[part["column"]] / count).astype(np.float32),
            self.table,
            vectors,
            sums,
            self.ratings,
        )

    def summed(self, vectors: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """The vector of each of a block's distinct contexts. Two rounds."""
        used = fetch(self.route, self.centered(vectors))
        return map_blocks(lambda block, rows: times(block.matrix, rows), self.features, used)

    def slopes(self, by_context: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        """The chain rule through `summed`. One round."""
        # Every rating has one value in each column, so all columns' slopes have this sum.
        total = all_reduce(map_blocks(lambda rows: rows.sum(axis=0, dtype=float), by_context))
        through_mean = map_blocks(
            lambda part, whole, count: np.outer(part["interactions"] / -count, whole),
            self.table,
            total,
            self.ratings,
        )
        by_value = map_blocks(
            lambda block, rows: times(block.matrix.transposed(), rows), self.features, by_context
        )
        return add_back(self.route, through_mean, by_value)


def _counts(features: Block, contexts: np.ndarray) -> Table:
    matrix = features.matrix
    weights = np.repeat(tally(contexts, len(matrix)), matrix.sizes)
    return Table(
        features.column_ids,
        {"interactions": np.bincount(matrix.indices, weights, matrix.width).astype(np.int64)},
    )


def _column_sums(values: Table, vectors: np.ndarray, columns: int) -> np.ndarray:
    sums = np.zeros((columns, vectors.shape[1]))
    np.add.at(sums, values["column"], vectors * values["interactions"][:, None])
    return sums
