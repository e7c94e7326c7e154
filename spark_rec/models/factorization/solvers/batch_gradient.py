"""Batch gradient descent. All rows step together, and a step that raises the loss is undone and halved."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.half_step import Rows, Solved, measured_half_step
from spark_rec.kernels.least_squares.products import Products
from spark_rec.models.factorization.scaling import Pair, Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.row_problems import GradientSolver
from spark_rec.models.training import Epoch

_RATE_GROWTH = 1.05  # The rate grows by this factor after a step that lowers the loss.


def descent_direction(
    penalty: Penalty, rows: Rows, own: np.ndarray, products: Callable[[np.ndarray], Products], totals: None
) -> Solved:
    """Return each row's negative gradient, averaged over its ratings, in place of new factors."""
    wanted, fitted, errors = products(own)
    descent = wanted - fitted - penalty.gradient(rows.sizes, own)
    # Shrinkage counts as so many more ratings, or the rarest rows would limit everyone's step.
    weights = rows.sizes[:, None].astype(np.float32) + penalty.gradient(rows.sizes, np.ones_like(own))
    # Both sides see every error, so each counts half of it.
    return Solved(descent / weights, errors / 2 + penalty.of(rows.sizes, own))


@dataclass(frozen=True)
class _Point:
    """One side's rows at the lowest loss so far."""

    rows: np.ndarray
    direction: np.ndarray
    loss: float
    rate: float

    def trial(self) -> np.ndarray:
        return self.rows + np.float32(self.rate) * self.direction

    def accept_if_better(self, trial: np.ndarray, direction: np.ndarray, loss: float) -> "_Point":
        if loss < self.loss:
            return _Point(trial, direction, loss, self.rate * _RATE_GROWTH)
        return replace(self, rate=self.rate / 2)


def descend(
    data: Dataset, scaler: Scaler, start: Pair, penalty: Penalty, rank: int, rate: float
) -> Iterator[Epoch]:
    sides = data.sides(scaler.ratings(data.history), rank)
    solver = GradientSolver(partial(descent_direction, penalty), biased=True)
    unit = data.shape.interactions * data.engine.blocks

    def evaluate(users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> list[tuple[Blocked, ...]]:
        for_users, user_loss = measured_half_step(sides[0], solver, users, items)
        for_items, item_loss = measured_half_step(sides[1], solver, items, users)
        loss = all_reduce(map_blocks(add, user_loss, item_loss))
        return [(users, for_users, loss), (items, for_items, loss)]

    points = [map_blocks(_Point, *found, rate) for found in evaluate(*start)]
    while True:
        points = [
            map_blocks(_Point.accept_if_better, point, *found)
            for point, found in zip(
                points, evaluate(*(map_blocks(_Point.trial, point) for point in points)), strict=True
            )
        ]
        rows = [map_blocks(lambda point: point.rows, side) for side in points]
        yield Epoch(map_blocks(lambda point: point.loss / unit, points[0]), partial(scaler.parameters, *rows))
