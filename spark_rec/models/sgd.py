"""The epoch loop of every model that trains by stochastic gradient descent.

An epoch is one `sgd_pass` over the strata. The loop owns the decay of the step size, the mean loss and the
check for divergence, and it holds the items fixed in a fold-in. A model supplies an `SGDTrainer`, which gives
the step for each pass and updates the model's other parameters between passes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.merging import LocalUpdate, top_curvature
from spark_rec.engine.sgd_pass import SGDBatch, SGDStep, Strata, sgd_pass
from spark_rec.models.base import Parameters
from spark_rec.models.training import Epoch

_DIVERGENCE_LIMIT = 1e4  # Only a diverging model has a mean loss or a curvature this large.
_FOLD_IN_EPOCHS = 8

SGDPass = tuple[SGDStep, tuple[Any, ...]]
"""This is the step of one pass, with the arguments that it takes after the batch and the users."""


@dataclass
class SGDState:
    """The rows that a run of SGD updates, and its place in the schedule. A trainer may replace the rows."""

    strata: Strata
    users: Blocked[Any]
    items: Blocked[np.ndarray]
    epochs: int
    seed: int
    epoch: int = 0
    items_fixed: bool = False

    def rate(self, initial: float) -> float:
        """Return this epoch's step size. It falls linearly to zero, so that the last epochs converge."""
        return initial * (1 - (self.epoch + 0.5) / self.epochs)

    def item_rate(self, initial: float) -> float:
        """Return this epoch's step size for a parameter that a fold-in must leave unchanged."""
        return 0.0 if self.items_fixed else self.rate(initial)


class SGDTrainer(ABC):
    """A model's part of the loop. It holds any parameters other than the users' and the items' rows."""

    @abstractmethod
    def before_pass(self, state: SGDState) -> SGDPass:
        """Prepare the coming pass, and return its step."""

    def after_pass(self, state: SGDState, totals: Blocked[Any]) -> Blocked[float]:
        """Return each block's summed loss, given the sum of the third values that its steps returned."""
        return totals

    def parameters(self, state: SGDState) -> Parameters:
        """Return the model as trained so far. A trainer that only folds in does not need this."""
        raise NotImplementedError


def sgd_epochs(trainer: SGDTrainer, state: SGDState, steps_per_epoch: int) -> Iterator[Epoch]:
    """Train the model, and yield after each epoch."""
    for epoch in range(state.epochs):
        loss = map_blocks(_mean_loss, _run_epoch(trainer, state, epoch), steps_per_epoch)
        yield Epoch(loss, partial(trainer.parameters, state))


def sgd_fold_in(trainer: SGDTrainer, state: SGDState) -> Blocked[np.ndarray]:
    """Run all epochs with the items held fixed, and return the users' rows."""
    state.items_fixed = True
    for epoch in range(state.epochs):
        _run_epoch(trainer, state, epoch)
        state.users.engine.caught_up()
    return state.users


def _run_epoch(trainer: SGDTrainer, state: SGDState, epoch: int) -> Blocked[float]:
    state.epoch = epoch
    step, arguments = trainer.before_pass(state)
    state.users, items, totals = sgd_pass(
        state.strata, step, state.users, state.items, state.seed, epoch, *arguments
    )
    if not state.items_fixed:
        state.items = items
    return trainer.after_pass(state, totals)


def _mean_loss(total: float, steps: int) -> float:
    return total / steps if total < _DIVERGENCE_LIMIT * steps else math.inf


def fold_in_schedule(epochs: int, negatives: int) -> tuple[int, int]:
    """Return the epochs and the negatives for folding in likes: half the steps, in fewer epochs."""
    fewer = min(epochs, _FOLD_IN_EPOCHS)
    return fewer, math.ceil(epochs * negatives / fewer / 2)


def shuffled(count: int, *salts: int) -> np.ndarray:
    """Return a permutation of `range(count)` that depends only on the salts."""
    return np.random.default_rng([salt % 2**64 for salt in salts]).permutation(count)


def item_update(
    batch: SGDBatch, user_factors: np.ndarray, steps: np.ndarray, pairwise: bool = False
) -> LocalUpdate:
    """Return the batch's updated items, with the curvature by which the engine merges copies of them."""
    curvature = np.ones(batch.items.shape[1], np.float32)
    curvature[: user_factors.shape[1]] = np.clip(top_curvature(user_factors), pairwise, _DIVERGENCE_LIMIT)
    return LocalUpdate(batch.items, steps, curvature)


def unpad(rows: np.ndarray, rank: int, bias_column: int) -> np.ndarray:
    """Return the factors and the bias of rows that are laid out for a kernel."""
    return np.column_stack([rows[:, :rank], rows[:, bias_column]])
