"""What the models that take stochastic steps share: their order, and their size over a run."""

import math

import numpy as np

RUNAWAY = 1e4
"""A mean loss, or a curvature, that only a diverging model has."""
_FOLD_IN_EPOCHS = 8


def shuffled(count: int, *salts: int) -> np.ndarray:
    return np.random.default_rng([salt % 2**64 for salt in salts]).permutation(count)


def decay(epoch: int, epochs: int) -> float:
    """The step size falls linearly to zero, so the last epochs settle the rows instead of shaking them."""
    return 1 - (epoch + 0.5) / epochs


def brief(epochs: int, negatives: int) -> tuple[int, int]:
    """For folding in likes: fewer and longer epochs, with half the steps of training."""
    fewer = min(epochs, _FOLD_IN_EPOCHS)
    return fewer, math.ceil(epochs * negatives / fewer / 2)
