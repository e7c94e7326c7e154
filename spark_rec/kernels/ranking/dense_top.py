"""Exact top N of `user vector . item vector + item bias`, with no users x items array.

Items are visited in panels, the most promising first. No score exceeds |user| |item| + bias, so a user
skips every panel that cannot reach their Nth best so far. A score is summed in one fixed order, so it is
the same whichever other users and items are scored beside it.
"""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.lanes import LANES, fma, load, reaches, splat, store
from spark_rec.kernels.selection import beats, empty_heaps, holds, replace_worst, sort_heaps
from spark_rec.kernels.sparse import Csr

TILE = 2 * LANES  # items scored at once, for four users at once: eight accumulators
PANEL = 4 * TILE  # items that share a bound
_BATCH = 128  # users that pass over a panel while it is in the cache
SLACK = 1e-4  # covers float32 rounding, so that the bound never hides a winner


def dense_top(
    users: np.ndarray, items: np.ndarray, bias: np.ndarray, excluded: Csr, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's best scores and their items, best first; -inf and -1 where items run out."""
    scores, indices = empty_heaps(len(users), min(size, len(items)))
    if scores.size == 0:
        return scores, indices
    _scan(*panels(users, items, bias), excluded.indptr, excluded.indices, scores, indices)
    sort_heaps(scores, indices)
    return scores, indices


@kernel
def dense_cells(
    users: np.ndarray, items: np.ndarray, bias: np.ndarray, indptr: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the scores of some items for each user, equal to the bit to those of `score_tile`."""
    scores, lanes = np.empty(len(columns), np.float32), np.empty(LANES, np.float32)
    for user in range(len(users)):
        for at in range(indptr[user], indptr[user + 1]):
            item = columns[at]
            score = splat(bias[item])
            for f in range(users.shape[1]):
                score = fma(splat(users[user, f]), splat(items[item, f]), score)
            store(lanes, 0, score)
            scores[at] = lanes[0]
    return scores


class Panels(NamedTuple):
    """The vectors as a scan reads them. A slot is an item's place in the order of visits."""

    users: np.ndarray
    reach: np.ndarray
    tiles: np.ndarray
    bias: np.ndarray
    order: np.ndarray
    """The item in each slot."""
    panel_norm: np.ndarray
    panel_bias: np.ndarray


def panels(users: np.ndarray, items: np.ndarray, bias: np.ndarray) -> Panels:
    reach, norms = row_norms(users) * (1 + SLACK), row_norms(items)
    order = np.argsort(-(np.median(reach) * norms + bias), kind="stable").astype(np.int32)
    slots = np.pad(order, (0, -len(order) % PANEL), mode="edge")
    tiles = items[slots].reshape(len(slots) // TILE, TILE, items.shape[1]).transpose(0, 2, 1)
    ceiling = bias + SLACK * np.abs(bias)
    return Panels(
        np.ascontiguousarray(users, np.float32),
        reach,
        np.ascontiguousarray(tiles, np.float32),
        bias[slots].astype(np.float32),
        order,
        norms[slots].reshape(-1, PANEL).max(axis=1),
        ceiling[slots].reshape(-1, PANEL).max(axis=1).astype(np.float64),
    )


def row_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


@kernel
def _scan(
    users: np.ndarray,
    reach: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    order: np.ndarray,
    panel_norm: np.ndarray,
    panel_bias: np.ndarray,
    indptr: np.ndarray,
    excluded: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    active, found = np.zeros(_BATCH + 4, np.int64), np.zeros(4 * TILE, np.float32)
    for first in range(0, len(users), _BATCH):
        for panel in range(len(panel_norm)):
            count = 0
            for user in range(first, min(first + _BATCH, len(users))):
                active[count] = user
                count += reach[user] * panel_norm[panel] + panel_bias[panel] >= scores[user, 0]
            for four in range(0, count, 4):
                for start in range(panel * PANEL, (panel + 1) * PANEL, TILE):
                    score_tile(users, active, four, tiles, bias, start, found)
                    for slot in range(min(4, count - four)):
                        user, at = active[four + slot], slot * TILE
                        worst = splat(scores[user, 0])
                        if not (reaches(load(found, at), worst) or reaches(load(found, at + LANES), worst)):
                            continue
                        for lane in range(min(TILE, len(order) - start)):
                            score, item = found[at + lane], order[start + lane]
                            if beats(score, item, scores[user, 0], indices[user, 0]) and not holds(
                                excluded, indptr[user], indptr[user + 1], item
                            ):
                                replace_worst(scores, indices, user, scores.shape[1], score, item)


@inlined
def score_tile(
    users: np.ndarray,
    active: np.ndarray,
    four: int,
    tiles: np.ndarray,
    bias: np.ndarray,
    start: int,
    found: np.ndarray,
) -> None:
    rank = users.shape[1]
    a, b, c, d = (
        np.uint64(active[four]),
        np.uint64(active[four + 1]),
        np.uint64(active[four + 2]),
        np.uint64(active[four + 3]),
    )
    a0 = b0 = c0 = d0 = load(bias, start)
    a1 = b1 = c1 = d1 = load(bias, start + LANES)
    for f in range(rank):
        at = start * rank + f * TILE
        low, high = load(tiles, at), load(tiles, at + LANES)
        x = splat(users[a, f])
        a0, a1 = fma(x, low, a0), fma(x, high, a1)
        x = splat(users[b, f])
        b0, b1 = fma(x, low, b0), fma(x, high, b1)
        x = splat(users[c, f])
        c0, c1 = fma(x, low, c0), fma(x, high, c1)
        x = splat(users[d, f])
        d0, d1 = fma(x, low, d0), fma(x, high, d1)
    for at, value in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        store(found, at * LANES, value)
