"""SGD on pairs of a liked item i and a negative j. With x = p . (q_i - q_j) + b_i - b_j, a step is

    p += rate (g (q_i - q_j) - reg p)      q_i += rate (g p - reg q_i)      q_j += rate (-g p - reg q_j)

and the biases move as factors for which p is 1. The logistic loss has g = sigmoid(-x), for the highest
scoring of the sampler's tries. The hinge takes the first try t with x < 1, and g = `hinge[t]`.

A user's likes are walked together, in a random order, so that the user's vector stays in the cache.
An item's row is its factors, padded to whole lanes, and then the `TAIL`.
"""

import math

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, aligned_rows, fma, load, mul, splat, store, total
from spark_rec.kernels.sgd.samplers import (
    REDRAWS,
    Sampler,
    below,
    happens,
    random_bits,
    ranked,
    weigh_columns,
)
from spark_rec.kernels.sparse import Csr

TAIL = LANES
BIAS, LIKES, BEND = -TAIL, 1 - TAIL, 2 - TAIL
"""Columns of an item's row. `BEND` adds up the second derivatives of the item's steps, for merging."""

_AHEAD = 3  # draws between a prefetch and its use
_HINGE_BEND = 0.5  # about the share of violators that are within one unit of the margin
_ONE = np.uint64(1)


def train_pairs(
    likes: Csr,
    users: np.ndarray,
    items: np.ndarray,
    keys: np.ndarray,
    sampler: Sampler,
    hinge: np.ndarray,
    rates: tuple[float, float],
    reg: float,
) -> float:
    """Take a step for each like, in place, and return the sum of the losses before the steps.

    A like with a value below 1 gets its step with that chance. `keys` are random, one for each user.
    `hinge` is empty for the logistic loss. `rates` are the users' and the items'.
    """
    return _train(
        likes.indptr,
        likes.indices,
        likes.values_or_empty,
        np.argsort(keys),
        keys,
        users,
        items,
        *sampler,
        hinge.astype(np.float32),
        *np.array([*rates, reg], np.float32),
        aligned_rows(1, items.shape[1])[0],
        np.empty(likes.sizes.max(initial=0) + _AHEAD, np.int32),
    )


@kernel
def _train(
    indptr: np.ndarray,
    indices: np.ndarray,
    chances: np.ndarray,
    turns: np.ndarray,
    keys: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    pool: np.ndarray,
    tries: int,
    order: np.ndarray,
    spread: np.ndarray,
    hinge: np.ndarray,
    user_rate: np.float32,
    item_rate: np.float32,
    reg: np.float32,
    user: np.ndarray,
    walk: np.ndarray,
) -> float:
    rank, width, flat = users.shape[1], items.shape[1], items.reshape(-1)
    liked_by, edges = np.full(len(items), -1, np.int32), np.empty(len(spread), np.float32)
    loss, odds = 0.0, 1.0
    user[rank] = 1
    for turn in range(len(turns)):
        row = turns[turn]
        first, count, counter = indptr[row], indptr[row + 1] - indptr[row], keys[row]
        if turn + 1 < len(turns):
            fetch_vector(users, turns[turn + 1] * rank, rank)
            _fetch_likes(indices, indptr[turns[turn + 1]], indptr[turns[turn + 1] + 1], flat, width)
        if count == 0 or count == len(items):
            continue
        steps = 0
        for at in range(first, first + count):
            liked_by[np.uint32(indices[at])] = row
            if len(chances):
                counter += _ONE
                if not happens(random_bits(counter), chances[at]):
                    continue
            counter += _ONE
            other = below(random_bits(counter), steps + 1)
            walk[steps] = walk[other]
            walk[other], steps = indices[at], steps + 1
        for column in range(0, rank, LANES):
            store(user, column, load(users, row * rank + column))
        weigh_columns(user, spread, edges)

        for at in range(steps):
            # Past the end of the walk this fetches anywhere, which is harmless.
            fetch_vector(flat, walk[at + _AHEAD] * width, rank + 1)
            liked = walk[at] * width
            score = _score(user, flat, liked, rank)
            negative, highest, tried = -1, np.float32(0), 0
            for _ in range(tries + REDRAWS):
                counter += _ONE
                bits = random_bits(counter)
                item = pool[below(bits, len(pool))]
                if len(order):
                    item = ranked(bits, item, order, user, edges)
                else:
                    ahead = pool[below(random_bits(counter + np.uint64(_AHEAD)), len(pool))]
                    fetch_vector(flat, ahead * width, rank + 1)
                if liked_by[np.uint32(item)] == row:
                    continue
                rival = _score(user, flat, item * width, rank)
                if tried == 0 or rival > highest:
                    negative, highest = item * width, rival
                tried += 1
                if tried == tries or (len(hinge) and score - rival < 1):
                    break
            if tried == 0:
                continue

            margin = score - highest
            if len(hinge):
                if margin >= 1:
                    continue
                pull = hinge[tried - 1]
                loss, bend = loss + pull * (1 - margin), pull * np.float32(_HINGE_BEND)
            else:
                small = math.exp(-abs(margin))
                pull = (small if margin > 0 else np.float32(1)) / (np.float32(1) + small)
                # The losses' logarithms are taken many at a time.
                odds, bend = odds * (1 + small), pull * (np.float32(1) - pull)
                loss -= float(min(margin, np.float32(0)))
                if odds > 1e100:
                    loss, odds = loss + math.log(odds), 1.0
            _step(user, flat, liked, negative, rank, pull, user_rate, item_rate, reg)
            flat[np.uint64(liked + width + BEND)] += bend + reg
            flat[np.uint64(negative + width + BEND)] += bend + reg

        for column in range(0, rank, LANES):
            store(users, row * rank + column, load(user, column))
    return loss + math.log(odds)


@inlined
def _fetch_likes(indices: np.ndarray, first: int, last: int, items: np.ndarray, width: int) -> None:
    """A short walk ends before its own prefetches arrive."""
    if last - first <= 2 * _AHEAD:
        for at in range(first, last):
            fetch_vector(items, indices[at] * width, width)


@inlined
def _score(user: np.ndarray, items: np.ndarray, start: int, rank: int) -> np.float32:
    sums = splat(np.float32(0))
    for column in range(0, rank, LANES):
        sums = fma(load(user, column), load(items, start + column), sums)
    return total(sums) + items[np.uint64(start + rank)]


@inlined
def _step(
    user: np.ndarray,
    items: np.ndarray,
    liked: int,
    negative: int,
    rank: int,
    pull: np.float32,
    user_rate: np.float32,
    item_rate: np.float32,
    reg: np.float32,
) -> None:
    keep, move = np.float32(1) - item_rate * reg, item_rate * pull
    user_keep, toward = splat(np.float32(1) - user_rate * reg), splat(user_rate * pull)
    item_keep, up, down, minus = splat(keep), splat(move), splat(-move), splat(np.float32(-1))
    for column in range(0, rank, LANES):
        p, i, j = load(user, column), load(items, liked + column), load(items, negative + column)
        store(user, column, fma(toward, fma(minus, j, i), mul(user_keep, p)))
        store(items, liked + column, fma(up, p, mul(item_keep, i)))
        store(items, negative + column, fma(down, p, mul(item_keep, j)))
    for bias, change in ((np.uint64(liked + rank), move), (np.uint64(negative + rank), -move)):
        items[bias] = keep * items[bias] + change
