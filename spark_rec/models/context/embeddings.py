"""The embeddings of the context's values, such as `context.time=Weekend`, during training.

Each column's embeddings are centered to average zero over the ratings. So a value that adds nothing stands
for the average context, and the contexts cannot scale up all the factors to avoid their penalty.
"""

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.routing import add_back, fetch
from spark_rec.engine.tables import Table
from spark_rec.kernels.least_squares.products import times
from spark_rec.models.fm.features import Features, by_field


def centered(values: Features, embeddings: Blocked[np.ndarray], ratings: int) -> Blocked[np.ndarray]:
    """Return the embeddings less the mean of their column over all `ratings`. This costs one round."""
    columns = len(values.fields)

    def column_sums(vocabulary: Table, rows: np.ndarray) -> np.ndarray:
        return by_field(vocabulary, rows * vocabulary["size"][:, None], columns)

    def subtract_means(vocabulary: Table, rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return rows - (sums[vocabulary["field"]] / ratings).astype(np.float32)

    sums = all_reduce(map_blocks(column_sums, values.vocabulary, embeddings))
    return map_blocks(subtract_means, values.vocabulary, embeddings, sums)


def context_sums(values: Features, embeddings: Blocked[np.ndarray], ratings: int) -> Blocked[np.ndarray]:
    """Return the vector of each of a block's distinct contexts. This costs two rounds."""
    return map_blocks(times, values.matrix, fetch(values.route, centered(values, embeddings, ratings)))


def embedding_gradients(
    values: Features, by_context: Blocked[np.ndarray], ratings: int
) -> Blocked[np.ndarray]:
    """Carry the gradients of the contexts' vectors back through `context_sums`. This costs one round."""
    # Every rating has one value in each column, so the gradients of every column have this same sum.
    total = all_reduce(map_blocks(lambda rows: rows.sum(axis=0, dtype=float), by_context))
    through_mean = map_blocks(
        lambda vocabulary, summed: np.outer(vocabulary["size"] / -ratings, summed), values.vocabulary, total
    )
    by_value = map_blocks(lambda matrix, rows: times(matrix.transposed(), rows), values.matrix, by_context)
    return add_back(values.route, through_mean, by_value)
