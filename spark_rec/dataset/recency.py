"""Time decay by `input.half_life`, relative to each user's newest like."""

from dataclasses import replace

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block


def faded(likes: Block) -> Block:
    """Multiply each value by its time-decay weight, scaled so that each user's largest weight is 1.

    The scaling keeps a user whose likes are all old from fading away.
    """
    matrix, weights = likes.matrix, likes.weights
    if weights is None or not len(weights):
        return likes
    filled = matrix.sizes > 0
    newest = np.repeat(np.maximum.reduceat(weights, matrix.indptr[:-1][filled]), matrix.sizes[filled])
    return likes.with_values(matrix.data * weights / newest)


def ageless(data: Dataset) -> Dataset:
    """Return the data without time decay, for the part of a model that learns ratings."""
    return replace(data.original or data, feedback=replace(data.feedback, half_life=None))


def recency(likes: Block) -> Block:
    """Return the likes with their relative time-decay weights in place of their values."""
    return faded(likes.with_values(None))
