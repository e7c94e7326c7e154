"""Merging the updates that several blocks made to their own copies of the same rows.

Adding the blocks' changes up is right for a rare item, which each block moves a little. It overshoots for a
popular one, which each block moves all the way to its optimum. Steps that add up to `a` (step size x
curvature) cover the share 1 - exp(-a) of the way, so the sum of the changes is scaled by

    (1 - exp(-sum of a)) / (sum of (1 - exp(-a)))

which is what one block after the other would have covered: the sum for small steps, the mean for large ones.
"""

from dataclasses import dataclass

import numpy as np

from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.routing import RoutingTable, SelectedRows
from spark_rec.kernels.sgd.damping import add_changes, apply_changes
from spark_rec.kernels.sparse import copy_rows


@dataclass(frozen=True)
class LocalUpdate:
    """A block's copy of some rows after its steps on them."""

    rows: np.ndarray
    steps: np.ndarray
    """The sum of each row's step sizes: the learning rate times its number of updates."""
    curvature: np.ndarray | float = 1.0
    """The second derivative of one update's loss, for all columns or for each. Under a squared loss it is 1
    for a bias, and `top_curvature(users)` for factors. Merging is stable down to half of the true value, and
    slower above it. A column with 0, such as a sum of squared gradients, adds up."""

    def select(self, rows: np.ndarray) -> "UpdateMessage":
        return SelectedRows(self.rows, rows), self.steps[rows].astype(np.float32), self.curvature


UpdateMessage = tuple[SelectedRows, np.ndarray, np.ndarray | float]

_SAMPLE, _POWER_STEPS = 512, 6


def top_curvature(factors: np.ndarray) -> float:
    """Estimate the largest eigenvalue of the mean of p p' over the rows p, by power iteration."""
    sample = factors[:: 1 + len(factors) // _SAMPLE].astype(np.float64)
    direction, size = np.abs(sample).sum(axis=0), 0.0
    for _ in range(_POWER_STEPS):
        if not 0 < (length := np.sqrt(np.square(direction).sum())) < np.inf:
            break
        # einsum, unlike BLAS, sums in an order that no thread count changes.
        scores = np.einsum("ij,j", sample, direction / length)
        direction, size = np.einsum("ij,i", sample, scores), float(np.square(scores).mean())
    return size


def merge_updates(
    rows: np.ndarray, send_indices: dict[int, np.ndarray], inbox: dict[int, UpdateMessage]
) -> np.ndarray:
    """Return `rows` with each block's update of the rows at its `send_indices`, merged in block order."""
    result = rows.copy()
    copies = np.zeros(len(rows), np.int32)
    for block, (selected, _, _) in inbox.items():
        copy_rows(selected.source, selected.take, result, send_indices[block])
        copies[send_indices[block]] += 1
    shared = np.flatnonzero(copies > 1)
    if not len(shared):
        return result

    positions, width = np.where(copies > 1, np.cumsum(copies > 1) - 1, -1), rows.shape[1]
    sums = np.zeros((len(shared), 3, width), np.float32)
    for block, (selected, steps, curvature) in inbox.items():
        by_column = np.full(width, curvature, np.float64)
        add_changes(
            rows, send_indices[block], positions, selected.source, selected.take, steps, by_column, sums
        )
    apply_changes(rows, shared, sums, result)
    return result


def merge_back(
    route: Blocked[RoutingTable], rows: Blocked[np.ndarray], updates: Blocked[LocalUpdate]
) -> Blocked[np.ndarray]:
    """Return `rows` with each block's update of the copies that it fetched by `route`, in one round."""

    def send(table: RoutingTable, update: LocalUpdate) -> dict[int, UpdateMessage]:
        return {block: update.select(positions) for block, positions in table.receive_indices.items()}

    inboxes = exchange(map_blocks(send, route, updates))
    return map_blocks(
        lambda table, own, inbox: merge_updates(own, table.send_indices, inbox), route, rows, inboxes
    )
