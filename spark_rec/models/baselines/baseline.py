"""The baseline predictor, mean + b_u + b_i, by alternating exact updates of

    sum (r_ui - mean - b_u - b_i)^2 + reg (sum b_u^2 + sum b_i^2)

Koren, "Factor in the Neighbors: Scalable and Accurate Collaborative Filtering", TKDD 2010.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows, Side, Solved, half_step, measured_half_step
from spark_rec.engine.tables import column_of, ids_of
from spark_rec.kernels.sparse import Csr, recode
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.training import Epoch, Initializer, Iterative, zeros
from spark_rec.ranges import Around


class Baseline(Iterative):
    """The mean rating, plus a bias for each user and each item."""

    name = "baseline"
    learns = "ratings"
    personal = False

    iterations: int = Field(5, ge=1)
    """Sweeps over the items and the users."""
    reg: Annotated[float, Around(10)] = Field(5.0, ge=0)
    """Shrinks each bias as if it also had this many ratings at the mean."""

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        user_side, item_side = data.sides(data.history, 1)
        solver, unit = _Biases(data.shape.mean, self.reg), data.shape.interactions * data.shape.spread**2
        users, items = initializer.users("bias", zeros(user_side)), zeros(item_side)
        for _ in range(self.iterations):
            items = half_step(item_side, solver, items, users)
            users, reached = measured_half_step(user_side, solver, users, items)
            yield Epoch(
                map_blocks(solver.loss, items, reached, unit),
                Parameters({"bias": users}, {"bias": items}, {"mean": data.shape.mean}),
            )

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        side = Side.of(history, ids_of(trained.items), 1)
        solver = _Biases(trained.shared["mean"], self.reg)
        return {"bias": half_step(side, solver, zeros(side), column_of(trained.items, "bias"))}


@dataclass(frozen=True)
class _Biases:
    mean: float
    reg: float

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: None) -> Solved:
        return self.finish(rows, own, self.sums(rows.matrix, fixed), totals)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        errors = part.data - np.float32(self.mean) - recode(part.indices, fixed)
        return np.column_stack([part.row_sums(errors), part.row_sums(errors * errors)])

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: None) -> Solved:
        biases = sums[:, 0] / np.maximum(rows.sizes + self.reg, 1)
        return Solved(biases.astype(np.float32), sums[:, 1] - biases * sums[:, 0])

    def loss(self, own: np.ndarray, reached: float, unit: float) -> float:
        return (reached + self.reg * np.square(own, dtype=float).sum()) / unit
