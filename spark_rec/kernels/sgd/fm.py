"""Stochastic gradient steps of a factorization machine, on squared errors or on pairs of items.

With the user's factors p, the item's q and the sum c of the context's vectors v, a rating is scored by the
biases + p . q + (p + q) . c + the products of the v with each other. Against a negative q', the terms that
lack an item cancel, which leaves (p + c) . (q - q') and the items' biases.

A row holds its factors, padded to whole lanes, then as many for the anchor that its penalty pulls toward,
and then the `TAIL`.
"""

import math
from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, add, fma, load, mul, splat, store, total
from spark_rec.kernels.sgd.samplers import REDRAWS, below, happens, random_bits

TAIL = LANES
BIAS, ANCHOR_BIAS, PENALTY, BIAS_PENALTY, TRAINED = range(-TAIL, 5 - TAIL)
"""The penalties are those of one step. `TRAINED` is 0 for a row with no history."""

_AHEAD = 3  # steps between a prefetch and its use
_ONE = np.uint64(1)


class Records(NamedTuple):
    """A block's ratings or likes."""

    values: np.ndarray
    """A rating, or the chance that a like gets its step."""
    contexts: np.ndarray
    """Each one's row in the matrix of `context_indptr` and `context_indices`, which lists context values."""
    context_indptr: np.ndarray
    context_indices: np.ndarray


@kernel
def train_machine(
    indptr: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
    records: Records,
    keys: np.ndarray,
    turns: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    rates: np.ndarray,
    negatives: np.ndarray,
    bends: np.ndarray,
) -> float:
    """Take a step for each entry of the users in `turns`, in place, and return the losses met on the way.

    `places` are the entries' positions in `records`. `rows` and `rates` are those of the users, the items
    and the context values. With `negatives` to draw from the loss is logistic, and otherwise squared.
    `keys` are random, one for each user. `bends` adds up the second derivatives of each item's steps.
    """
    users, items, values = rows
    width = items.shape[1]
    rank, pairwise, one = (width - TAIL) // 2, len(negatives) > 0, np.float32(1)
    # The slopes of the score in the user's and in the item's factors, and in a context value's.
    by_user, by_item = np.zeros(rank, np.float32), np.zeros(rank, np.float32)
    context, by_value = np.zeros(rank, np.float32), np.zeros(rank, np.float32)
    liked_by, walk, loss = np.full(len(items), -1, np.int32), np.zeros(len(indices) + _AHEAD, np.int32), 0.0
    for user in turns:
        count, counter = indptr[user + 1] - indptr[user], keys[user]
        for at in range(count):
            counter += _ONE
            other = below(random_bits(counter), at + 1)
            walk[at] = walk[other]
            walk[other], liked_by[indices[indptr[user] + at]] = indptr[user] + at, user

        for at in range(count):
            fetch_vector(items, indices[walk[at + _AHEAD]] * width, width)
            item, place, rival = indices[walk[at]], places[walk[at]], -1
            if pairwise:
                if records.values[place] < 1:
                    counter += _ONE
                    if not happens(random_bits(counter), records.values[place]):
                        continue
                for _ in range(REDRAWS):
                    counter += _ONE
                    ahead = negatives[below(random_bits(counter + np.uint64(_AHEAD)), len(negatives))]
                    fetch_vector(items, ahead * width, width)
                    rival = negatives[below(random_bits(counter), len(negatives))]
                    if liked_by[rival] != user:
                        break
                if liked_by[rival] == user:
                    continue

            situation = records.contexts[place]
            first, last = records.context_indptr[situation], records.context_indptr[situation + 1]
            dots, score = splat(0), items[item, width + BIAS]
            for f in range(0, rank, LANES):
                p, q, c = load(users, user * width + f), load(items, item * width + f), splat(0)
                for active in range(first, last):
                    v = load(values, records.context_indices[active] * width + f)
                    dots, c = dots if pairwise else fma(v, c, dots), add(c, v)
                if pairwise:
                    q = fma(splat(-1), load(items, rival * width + f), q)
                dots = fma(add(p, c), q, dots if pairwise else fma(p, c, dots))
                store(by_user, f, q if pairwise else add(q, c))
                store(by_item, f, add(p, c))
                store(context, f, add(add(p, q), c))

            if pairwise:
                margin = score - items[rival, width + BIAS] + total(dots)
                small = np.float32(math.exp(-abs(margin)))
                slope = (small if margin > 0 else one) / (one + small)
                loss, bend = loss + math.log(one + small) - min(margin, 0), slope * (one - slope)
                _move(items, rival, rank, rates[1], -slope, by_item, -slope)
                bends[rival] += bend
            else:
                score += users[user, width + BIAS] + total(dots)
                for active in range(first, last):
                    score += values[records.context_indices[active], width + BIAS]
                slope = records.values[place] - score
                loss, bend = loss + slope * slope, one
            own_slope = np.float32(0) if pairwise else slope
            _move(users, user, rank, rates[0], slope, by_user, own_slope)
            _move(items, item, rank, rates[1], slope, by_item, slope)
            bends[item] += bend
            for active in range(first, last):
                value = records.context_indices[active]
                for f in range(0, rank, LANES):
                    others = fma(splat(-1), load(values, value * width + f), load(context, f))
                    store(by_value, f, load(by_user, f) if pairwise else others)
                _move(values, value, rank, rates[2], slope, by_value, own_slope)
    return loss


@inlined
def _move(
    rows: np.ndarray,
    row: int,
    rank: int,
    rate: np.float32,
    slope: np.float32,
    direction: np.ndarray,
    bias_slope: np.float32,
) -> None:
    width, one = rows.shape[1], np.float32(1)
    pull, bias = min(rate * rows[row, width + PENALTY], one), rows[row, width + BIAS]
    keep, toward, step = splat(one - pull), splat(pull), splat(rate * slope)
    for f in range(0, rank, LANES):
        at = row * width + f
        pulled = fma(toward, load(rows, at + rank), mul(keep, load(rows, at)))
        store(rows, at, fma(step, load(direction, f), pulled))
    pull = min(rate * rows[row, width + BIAS_PENALTY], one)
    rows[row, width + BIAS] = bias + pull * (rows[row, width + ANCHOR_BIAS] - bias) + rate * bias_slope
