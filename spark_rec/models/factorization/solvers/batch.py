"""Batch gradient descent. All rows step together, and a step that raises the loss is undone and halved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.half_step import Rows, Solved, measured_half_step
from spark_rec.kernels.least_squares.moments import Design, row_moments
from spark_rec.kernels.least_squares.products import Products, moment_products, row_products
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.units import Pair, Units
from spark_rec.models.training import Epoch

_BOLDER = 1.05  # after a step that lowers the loss


@dataclass(frozen=True)
class Downhill:
    """Gives each row's negative gradient, averaged over its ratings, in place of new factors."""

    penalty: Penalty

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: None) -> Solved:
        return self._direction(rows, own, row_products(rows.matrix, Design.of(fixed, True), own))

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_moments(part, Design.of(fixed, True))

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: None) -> Solved:
        return self._direction(rows, own, moment_products(sums, own))

    def _direction(self, rows: Rows, own: np.ndarray, products: Products) -> Solved:
        downhill = products.wanted - products.fitted - self.penalty.gradient(rows.sizes, own)
        # Shrinkage counts as so many more ratings, or the rarest rows would limit everyone's step.
        weights = rows.sizes[:, None].astype(np.float32) + self.penalty.gradient(
            rows.sizes, np.ones_like(own)
        )
        # Both sides see every error.
        return Solved(downhill / weights, products.errors / 2 + self.penalty.of(rows.sizes, own))


@dataclass(frozen=True)
class _Point:
    """One side's rows at the lowest loss so far."""

    rows: np.ndarray
    direction: np.ndarray
    loss: float
    rate: float

    def trial(self) -> np.ndarray:
        return self.rows + np.float32(self.rate) * self.direction

    def or_better(self, trial: np.ndarray, direction: np.ndarray, loss: float) -> "_Point":
        if loss < self.loss:
            return _Point(trial, direction, loss, self.rate * _BOLDER)
        return replace(self, rate=self.rate / 2)


def descend(
    data: Dataset, units: Units, start: Pair, penalty: Penalty, rank: int, rate: float
) -> Iterator[Epoch]:
    sides, solver = data.sides(units.ratings(data.history), rank), Downhill(penalty)
    unit = data.shape.interactions * data.engine.blocks

    def survey(users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> list[tuple[Blocked, ...]]:
        for_users, user_loss = measured_half_step(sides[0], solver, users, items)
        for_items, item_loss = measured_half_step(sides[1], solver, items, users)
        loss = all_reduce(map_blocks(add, user_loss, item_loss))
        return [(users, for_users, loss), (items, for_items, loss)]

    points = [map_blocks(_Point, *found, rate) for found in survey(*start)]
    while True:
        points = [
            map_blocks(_Point.or_better, point, *found)
            for point, found in zip(
                points, survey(*(map_blocks(_Point.trial, point) for point in points)), strict=True
            )
        ]
        rows = [map_blocks(lambda point: point.rows, side) for side in points]
        yield Epoch(map_blocks(lambda point: point.loss / unit, points[0]), partial(units.parameters, *rows))
