"""The context's term in Tucker's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_rec.dataset.contexts import context_features
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.kernels.least_squares.products import times


@dataclass(frozen=True)
class ContextVectors:
    """A sequence of contexts, encoded as vectors."""

    vectors: np.ndarray
    """The vector of each distinct context."""
    rows: np.ndarray
    """The row of `vectors` for each context in the sequence."""

    @classmethod
    def of(
        cls, contexts: Blocked[pa.Array], names: Sequence[str], learned: Blocked[Table]
    ) -> Blocked["ContextVectors"]:
        """A context's vector is the sum of the `learned` factors of its values. A new value adds nothing."""

        def summed(features: tuple, known: Table) -> ContextVectors:
            return cls(times(features[0].reindex_columns(known.ids), known["factors"]), features[1])

        features = map_blocks(context_features, contexts, names)
        return map_blocks(
            summed, features, lookup(map_blocks(lambda pair: pair[0].column_ids, features), learned)
        )

    def __getitem__(self, at: slice | np.ndarray) -> np.ndarray:
        return self.vectors[self.rows[at]]


def context_term(factors: np.ndarray, z: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Return what each row's context adds to its factors and, in a last column, to its bias.

    The rows are users for a `core` indexed [context, user, item]. A core with no slices is diagonal.
    """
    extended = np.pad(factors, ((0, 0), (0, 1)), constant_values=1)
    if not len(core):
        return extended * z
    added = np.zeros_like(extended)
    for weights, matrix in zip(z.T, core, strict=True):
        added += weights[:, None] * (extended @ matrix)
    return added


def rows_in_context(table: Table, z: np.ndarray, core: np.ndarray) -> Table:
    """Return the table with the `factors` and the `bias` that each row has in its context."""
    added = context_term(table["factors"], z, core)
    return table.with_columns(
        {"factors": table["factors"] + added[:, :-1], "bias": table["bias"] + added[:, -1]}
    )
