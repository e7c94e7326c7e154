"""Exact top N of `user vector . item vector + item bias + a row of a sparse product`.

The sparse rows of a few users are summed first. The scan of `dense_top` follows, in which a user skips every
panel where no sparse score can lift the dense bound to their Nth best so far.
"""

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.lanes import LANES, add, load, reaches, splat, store
from spark_rec.kernels.ranking.dense_top import PANEL, SLACK, TILE, Panels, panels, score_tile
from spark_rec.kernels.ranking.sparse_top import Arrays, add_row, arrays_of
from spark_rec.kernels.selection import empty_heaps, offer, sort_heaps
from spark_rec.kernels.sparse import Csr, recode

_BATCH = 32  # users whose sparse rows are held at once


def blend_top(
    users: np.ndarray, items: np.ndarray, bias: np.ndarray, left: Csr, right: Csr, excluded: Csr, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's best scores and their items, best first; -inf and -1 where items run out."""
    scores, indices = empty_heaps(len(users), min(size, len(items)))
    if scores.size:
        dense = panels(users, items, bias)
        slots = np.argsort(dense.order).astype(np.uint32)
        hidden = excluded.indptr, recode(excluded.indices, slots)
        _scan(dense, arrays_of(left), arrays_of(right, slots), *hidden, scores, indices)
        sort_heaps(scores, indices)
    return scores, indices


@kernel
def _scan(
    dense: Panels,
    left: Arrays,
    right: Arrays,
    bounds: np.ndarray,
    excluded: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    users, reach, tiles, bias, order, panel_norm, panel_bias = dense
    # An odd number of cache lines, or the users' sums for one panel would evict each other.
    stride = len(bias) + TILE
    sums = np.empty(_BATCH * stride, np.float32)
    active, found = np.zeros(_BATCH + 4, np.int64), np.zeros(4 * TILE, np.float32)
    for first in range(0, len(users), _BATCH):
        last = min(first + _BATCH, len(users))
        for user in range(first, last):
            own = sums[(user - first) * stride :][:stride]
            own[:] = 0
            add_row(left, right, user, own)
            for at in range(bounds[user], bounds[user + 1]):
                own[excluded[at]] = -np.inf
        for panel in range(len(panel_norm)):
            count = 0
            for user in range(first, last):
                worst = scores[user, 0]
                needed = worst - SLACK * abs(worst) - reach[user] * panel_norm[panel] - panel_bias[panel]
                active[count] = user
                count += _any_reaches(sums, (user - first) * stride + panel * PANEL, np.float32(needed))
            for four in range(0, count, 4):
                for start in range(panel * PANEL, (panel + 1) * PANEL, TILE):
                    score_tile(users, active, four, tiles, bias, start, found)
                    for slot in range(min(4, count - four)):
                        user, at = active[four + slot], slot * TILE
                        if _added(found, at, sums, (user - first) * stride + start, scores[user, 0]):
                            for lane in range(min(TILE, len(order) - start)):
                                offer(scores, indices, user, found[at + lane], order[start + lane])


@inlined
def _any_reaches(sums: np.ndarray, start: int, needed: float) -> bool:
    reached = False
    for at in range(start, start + PANEL, LANES):
        reached |= reaches(load(sums, at), splat(needed))
    return reached


@inlined
def _added(found: np.ndarray, at: int, sums: np.ndarray, start: int, worst: float) -> bool:
    """Add a tile of sparse scores to the dense ones, and say whether any total reaches `worst`."""
    reached = False
    for lane in range(0, TILE, LANES):
        total = add(load(found, at + lane), load(sums, start + lane))
        store(found, at + lane, total)
        reached |= reaches(total, splat(worst))
    return reached
