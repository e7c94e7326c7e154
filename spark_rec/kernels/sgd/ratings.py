"""Stochastic gradient steps on squared rating errors, a user at a time so that the user's row stays hot.

A row holds factors, padded to whole lanes, and then a tail: its bias, and the penalties that one rating puts
on the factors and on the bias.
"""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, add, fma, load, mul, splat, store, total

TAIL = LANES
BIAS, PENALTY, BIAS_PENALTY = -TAIL, 1 - TAIL, 2 - TAIL
_AHEAD = 6  # entries between a prefetch and its use
_FIRST = 48  # entries of the next user that are fetched early


class Rates(NamedTuple):
    """Step sizes. What has 0 stays as it is."""

    users: float
    items: float
    user_bias: float
    item_bias: float


@kernel
def train_ratings(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    anchors: np.ndarray,
    rates: Rates,
    offset: float,
    span: float,
) -> float:
    """Move the rows in place, for the users in `order`, and return the squared errors met on the way.

    A score is `offset` + biases + the dot product, and with a `span` it predicts span x logistic(score).
    A user's penalty pulls toward their row of `anchors`, or toward 0 if there are none.
    """
    width, rank = items.shape[1], items.shape[1] - TAIL
    one, zero, shift = np.float32(1), np.float32(0), np.float32(offset)
    user_rate, item_rate = np.float32(rates.users), np.float32(rates.items)
    user_bias_rate, item_bias_rate = np.float32(rates.user_bias), np.float32(rates.item_bias)
    flat, pull, squares = items.reshape(-1), np.zeros(rank, np.float32), 0.0
    columns = indices.view(np.float32)
    for turn, user in enumerate(order):
        # A visit is short where the blocks are many, and would mostly wait for its own start.
        later = order[min(turn + 1, len(order) - 1)]
        fetch_vector(users, later * width, width)
        fetch_vector(anchors, later * rank, rank if len(anchors) else 0)
        fetch_vector(values, indptr[later], _FIRST)
        fetch_vector(columns, indptr[later], _FIRST)
        here, bias = user * width, users[user, rank]
        keep = max(one - user_rate * users[user, rank + 1], zero)
        keep_bias = max(one - user_bias_rate * users[user, rank + 2], zero)
        if len(anchors):
            for f in range(0, rank, LANES):
                store(pull, f, mul(splat(one - keep), load(anchors, user * rank + f)))
        for entry in range(indptr[user], indptr[user + 1]):
            fetch_vector(items, indices[min(entry + _AHEAD, len(indices) - 1)] * width, width)
            there, dots = indices[entry] * width, splat(0)
            for f in range(0, rank, LANES):
                dots = fma(load(users, here + f), load(items, there + f), dots)
            tail = np.uint64(there + rank)
            score = total(dots) + (bias + (flat[tail] + shift))
            error = slope = values[entry] - score
            if span:
                share = one / (one + np.exp(-score))
                error = values[entry] - np.float32(span) * share
                slope = error * np.float32(span) * share * (one - share)
            squares += error * error

            to_user, to_item = splat(user_rate * slope), splat(item_rate * slope)
            item_keep = splat(max(one - item_rate * flat[tail + np.uint64(1)], zero))
            for f in range(0, rank, LANES):
                p, q = load(users, here + f), load(items, there + f)
                store(users, here + f, fma(to_user, q, fma(splat(keep), p, load(pull, f))))
                store(items, there + f, fma(to_item, p, mul(item_keep, q)))
            bias = keep_bias * bias + user_bias_rate * slope
            flat[tail] *= max(one - item_bias_rate * flat[tail + np.uint64(2)], zero)
            flat[tail] += item_bias_rate * slope
        users[user, rank] = bias
    return squares


@kernel
def train_implicit(
    indptr: np.ndarray,
    indices: np.ndarray,
    order: np.ndarray,
    users: np.ndarray,
    gains: np.ndarray,
    implicit: np.ndarray,
    keeps: np.ndarray,
) -> np.ndarray:
    """Move the rows of `implicit` in place, so that each user's sum of them over root n nears their factors.

    A user's turn closes their share `gains` of the gap, and keeps the share `keeps` of each row it moves.
    Returns the gains that each row has taken part in, added up.
    """
    rank = implicit.shape[1]
    gap, steps = np.zeros(rank, np.float32), np.zeros(len(implicit))
    for user in order:
        rated = indices[indptr[user] : indptr[user + 1]]
        scale = 1 / np.sqrt(max(len(rated), 1))
        gap[:] = users[user, :rank]
        for item in rated:
            for f in range(0, rank, LANES):
                store(gap, f, fma(splat(-scale), load(implicit, item * rank + f), load(gap, f)))
        for item in rated:
            steps[item] += gains[user]
            for f in range(0, rank, LANES):
                kept = mul(splat(keeps[item]), load(implicit, item * rank + f))
                store(implicit, item * rank + f, add(kept, mul(splat(gains[user] * scale), load(gap, f))))
    return steps
