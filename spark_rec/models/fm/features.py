"""Features of users, items or contexts, and what their rows add up to.

A row is a vector v followed by a weight w. Features with values x describe their owner by a row too:

    S = sum of x v        a = sum of x w + (|S|^2 - sum of x^2 |v|^2) / 2
"""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import pyarrow as pa

from spark_rec.dataset.features import fields_of
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, keys_of
from spark_rec.engine.routing import RoutingTable, fetch, lookup, plan_route, sum_by_id
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import Csr, recode
from spark_rec.models.factorization.scaling import Scaler

KNOWN = "known_features"
"""The column that counts the features of a user or an item that the model has learned."""


def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot products of the rows' factors, without the biases."""
    return np.einsum("ij,ij->i", left[:, :-1], right[:, :-1])


def squared_times(matrix: Csr, column: np.ndarray) -> np.ndarray:
    """Return the product of the matrix's squared values and a vector."""
    picked = recode(matrix.indices, np.ascontiguousarray(column, np.float32))
    return matrix.row_sums(picked if matrix.values is None else picked * np.square(matrix.values))


def described(matrix: Csr, rows: np.ndarray) -> np.ndarray:
    """Return the row (S, a) of each owner, given the `rows` of its features."""
    sums = times(matrix, rows)
    sums[:, -1] += (dots(sums, sums) - squared_times(matrix, dots(rows, rows))) / 2
    return sums


@dataclass(frozen=True)
class Features:
    """A feature's row is stored in the block of its id, and fetched by the blocks of its owners."""

    ids: Blocked[pa.Array]
    """The ids of the matrix's columns."""
    matrix: Blocked[Csr]
    route: Blocked[RoutingTable]
    vocabulary: Blocked[Table]
    """Each feature's `size`, which adds up its owners', the `key` of its id, and its `field`'s number."""
    fields: dict[str, int]
    """How many features each field has."""

    @classmethod
    def of(cls, owners: Blocked[Block], sizes: Blocked[np.ndarray]) -> "Features":
        """Index the features of `owners`, which count `sizes` times each. This costs a query."""
        ids, matrix = (map_blocks(attrgetter(name), owners) for name in ("column_ids", "matrix"))
        vocabulary = sum_by_id(map_blocks(_sizes, owners, sizes))
        route = plan_route(ids, ids_of(vocabulary))
        fields = dict(sorted(map_blocks(_count_fields, vocabulary).total().items()))
        return cls(ids, matrix, route, map_blocks(_numbered, vocabulary, list(fields)), fields)

    def describe(self, rows: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
        return map_blocks(described, self.matrix, fetch(self.route, rows))

    def start(self, saved: Blocked[Table] | None, scaler: Scaler, rank: int) -> Blocked[np.ndarray]:
        """Return the rows that the table `saved` has, and zeros for the other features."""
        if saved is None:
            return map_blocks(lambda table: np.zeros((len(table), rank + 1), np.float32), self.vocabulary)
        return map_blocks(
            lambda table, rows: scaler.rows(rows.lookup(table.ids), rank), self.vocabulary, saved
        )


def _sizes(block: Block, sizes: np.ndarray) -> Table:
    matrix = block.matrix
    sums = np.bincount(matrix.indices, np.repeat(sizes, matrix.sizes), matrix.width)
    return Table(block.column_ids, {"size": sums.astype(np.float64)})


def _count_fields(vocabulary: Table) -> Counter[str]:
    counts = fields_of(vocabulary.ids).value_counts()
    return Counter(dict(zip(*(part.to_pylist() for part in counts.flatten()), strict=True)))


def _numbered(vocabulary: Table, names: list[str]) -> Table:
    fields = fields_of(vocabulary.ids)
    return vocabulary.with_columns(
        {"key": keys_of(vocabulary.ids), "field": find(fields, pa.array(names, fields.type))}
    )


def by_field(vocabulary: Table, rows: np.ndarray, fields: int) -> np.ndarray:
    """Return the sum of the features' rows for each field."""
    return np.column_stack([np.bincount(vocabulary["field"], column, fields) for column in rows.T])


def describe_saved(owners: Blocked[Block], saved: Blocked[Table], scaler: Scaler) -> Blocked[Table]:
    """Return each owner's `rows` from the features that the table `saved` has, and their number."""

    def describe(block: Block, known: Table) -> Table:
        matrix = block.reindex_columns(known.ids)
        return Table(block.ids, {"rows": described(matrix, scaler.rows(known)), KNOWN: matrix.sizes})

    return map_blocks(describe, owners, lookup(map_blocks(attrgetter("column_ids"), owners), saved))


def featureless(ids: pa.Array) -> Block:
    nothing = Csr(np.zeros(len(ids) + 1, np.int64), np.empty(0, np.int32), None, 0)
    return Block(ids, pa.array([], pa.string()), nothing)


def with_rated(features: Block, history: Block) -> Block:
    """Return the users' features plus one for each of their n items, with the value 1 / sqrt(n)."""
    history = history.trimmed()
    sizes = history.matrix.sizes
    names = pa.array([f"rated={item}" for item in history.column_ids.to_pylist()], features.column_ids.type)
    rated = Block(history.ids, names, history.matrix.with_values(np.repeat(sizes**-0.5, sizes)))
    return Block.assemble([features.entries(), rated.entries()])
