"""Negative samplers: where the pairwise kernel gets the items that it ranks below a like.

A draw is a pure function of a counter, so a kernel can look ahead and fetch a row before it needs it.
"""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import inlined

REDRAWS = 64  # of liked items, after which a step gives up
_ODDS = 1 << 24  # how finely a chance is drawn
_SLOTS_PER_CHOICE, _FEWEST_SLOTS = 8, 4096
_NO_ORDER, _NO_SPREAD = np.empty((0, 0), np.int32), np.empty(0, np.float32)


class Sampler(NamedTuple):
    pool: np.ndarray
    """A draw takes one of these at random: an item, or a rank if there is an `order`."""
    tries: int = 1
    """How many negatives may be scored for one step."""
    order: np.ndarray = _NO_ORDER
    """For each column of the items' rows, the items from its smallest value to its largest."""
    spread: np.ndarray = _NO_SPREAD
    """Each column's standard deviation."""


def popular(negatives: np.ndarray, weights: np.ndarray, seed: int) -> Sampler:
    """Return a sampler that draws items in proportion to their `weights`."""
    return Sampler(_pool(negatives, weights, seed))


def adaptive(negatives: np.ndarray, columns: np.ndarray, depth: float, seed: int) -> Sampler:
    """Rank r with weight exp(-r / (depth x items)), on a column f with weight |p_f| x its deviation.

    `columns` has a row for each of `negatives`. The rank counts from the end that raises the user's score.
    """
    ranks, by_column = np.arange(len(negatives), dtype=np.int32), np.ascontiguousarray(columns.T)
    pool = _pool(ranks, np.exp(-ranks / (depth * len(ranks))), seed)
    with np.errstate(all="ignore"):
        return Sampler(pool, 1, negatives[by_column.argsort(axis=1)], by_column.std(axis=1))


def _pool(choices: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Repeat each choice in proportion to its weight. A random offset makes the rounding unbiased."""
    edges = np.cumsum(weights, dtype=np.float64)
    if not edges[-1] > 0:
        return choices
    slots, offset = max(_SLOTS_PER_CHOICE * len(choices), _FEWEST_SLOTS), seed % 2**32 / 2**32
    return np.repeat(choices, np.diff((edges / edges[-1] * slots + offset).astype(np.int64), prepend=0))


@inlined
def random_bits(counter: np.uint64) -> np.uint64:
    """SplitMix64 at a position in its stream."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@inlined
def below(bits: np.uint64, count: int) -> np.uint64:
    """Return the upper half of `bits` as a whole number under `count`."""
    return ((bits >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)


@inlined
def happens(bits: np.uint64, chance: float) -> bool:
    return below(bits, _ODDS) < chance * _ODDS


@inlined
def weigh_columns(user: np.ndarray, spread: np.ndarray, edges: np.ndarray) -> None:
    """Fill `edges` with the running sum of the columns' weights for one user."""
    edge = np.float32(0)
    for column in range(len(spread)):
        edge += abs(user[column]) * spread[column]
        edges[column] = edge


@inlined
def ranked(bits: np.uint64, rank: int, order: np.ndarray, user: np.ndarray, edges: np.ndarray) -> int:
    """Return the item at `rank` on a column that the lower half of `bits` picks."""
    column, size = 0, len(order)
    point = np.float32(bits & np.uint64(0xFFFFFF)) * np.float32(2.0**-24) * edges[size - 1]
    while size > 1:
        half = size >> 1
        column += half * (edges[column + half - 1] <= point)
        size -= half
    return order[column, order.shape[1] - 1 - rank if user[column] > 0 else rank]
