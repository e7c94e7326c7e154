"""What `input.half_life` leaves of each like, beside the same user's newest."""

from dataclasses import replace

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block


def faded(likes: Block) -> Block:
    """Each value times its entry's weight over the largest in its row, so that no user fades away whole."""
    matrix, weights = likes.matrix, likes.weights
    if weights is None or not len(weights):
        return likes
    filled = matrix.sizes > 0
    newest = np.repeat(np.maximum.reduceat(weights, matrix.indptr[:-1][filled]), matrix.sizes[filled])
    return likes.with_values(matrix.data * weights / newest)


def ageless(data: Dataset) -> Dataset:
    """For the part of a model that learns ratings, which all count."""
    return replace(data.plain or data, feedback=replace(data.feedback, half_life=None))


def recency(likes: Block) -> Block:
    """The same for likes that all count alike but for their age."""
    return faded(likes.with_values(None))
