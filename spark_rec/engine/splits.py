"""Holding rows out of the training data.

The marks say which entries of a block are held out. They depend only on the entries and the seed, not on
the blocks. Except at a cut in time, a pair's entries, one for each context, get the same mark.
"""

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.ids import keys_of
from spark_rec.kernels.hashing import mix, uniform

_BINS = 1024  # into which each query cuts the times that may still hold the wanted one


def hash_split(history: Blocked[Block], share: float, seed: int) -> tuple[Blocked[Block], Blocked[Block]]:
    """Training and test blocks. A pair's side depends only on its ids and the seed."""
    return divide(history, each(mark_pairs, history, 0, share, seed))


def divide(history: Blocked[Block], marks: Blocked[np.ndarray]) -> tuple[Blocked[Block], Blocked[Block]]:
    """The entries that are not marked, and those that are."""
    return (
        each(lambda block, out: block.where(~out).trimmed(), history, marks),
        each(lambda block, out: block.where(out).trimmed(), history, marks),
    )


def without_pairs(block: Block, others: Block) -> Block:
    """Without the entries whose user and item `others` has."""
    matrix, theirs = block.matrix, others.rows(block.ids).against(block.column_ids)
    own, taken = (part.entry_rows() * np.int64(matrix.width) + part.indices for part in (matrix, theirs))
    return block.where(~np.isin(own, taken)).trimmed()


def first_of_pair(block: Block) -> np.ndarray:
    """Whether each entry is the first of its user and item."""
    matrix = block.matrix
    first = np.diff(matrix.indices, prepend=-1) != 0
    first[matrix.indptr[:-1][matrix.sizes > 0]] = True
    return first


def mark_pairs(block: Block, low: float, high: float, seed: int) -> np.ndarray:
    """The pairs whose lot, from 0 to 1, falls in this range."""
    lots = _lots(block, seed)
    return (low <= lots) & (lots < high)


def mark_users(block: Block, share: float, seed: int) -> np.ndarray:
    """Every entry of a share of the users."""
    return np.repeat(uniform(mix(keys_of(block.ids), seed)) < share, block.matrix.sizes)


def mark_per_user(block: Block, share: float, most: int | None, latest: bool, seed: int) -> np.ndarray:
    """A share of each user's pairs, or up to `most` of them: at least one, but never the only one left.

    They are the `latest`, or else chosen by lot. Lots also order equal times.
    """
    first = first_of_pair(block)
    starts, pairs = np.flatnonzero(first), block.matrix.where(first)
    times = [np.maximum.reduceat(_times(block), starts)] if latest else []
    order = np.lexsort((_lots(block, seed)[starts], *times, pairs.entry_rows()))
    held = np.minimum(most or np.maximum(np.floor(share * pairs.sizes + 0.5), 1), pairs.sizes - 1)
    marks = np.empty(len(order), bool)
    marks[order] = np.arange(len(order)) >= np.repeat(pairs.indptr[1:] - held, pairs.sizes)
    return marks[first.cumsum() - 1]


def mark_after(block: Block, cut: float) -> np.ndarray:
    return _times(block) > cut


def cut_in_time(history: Blocked[Block], share: float) -> float | None:
    """The time after which the entries come closest to `share` of all. None if they have no two times."""
    spans = np.array(each(_bins, history, -np.inf, np.inf, 1).collect())
    later, low, high = 0, spans[:, 1].min(), spans[:, 2].max()
    if not low < high:
        return None
    wanted, before = share * spans[:, 0].sum(), None
    while low < high:
        parts = np.array(each(_bins, history, low, high, _BINS).collect())
        counts, lows, highs = parts[:, 0].sum(axis=0), parts[:, 1].min(axis=0), parts[:, 2].max(axis=0)
        after = later + counts.sum() - counts.cumsum()
        found = np.flatnonzero((after <= wanted) & (counts > 0))[0]
        before = highs[:found].max() if found else before
        later, tied, low, high = after[found], counts[found], lows[found], highs[found]
    # Entries at one time stay together: before the cut, unless after it is closer or leaves the only test.
    if before is not None and (not later or later + tied - wanted < wanted - later):
        return float(before)
    return float(low)


def _bins(block: Block, low: float, high: float, bins: int) -> np.ndarray:
    """For each equal part of the range: the number of times in it, the earliest and the latest."""
    times = _times(block)
    times = times[np.isfinite(times) & (low <= times) & (times <= high)]
    places = np.zeros(len(times), int)
    if bins > 1:
        places = np.minimum(((times - low) / (high - low) * bins).astype(int), bins - 1)
    earliest, latest = np.full(bins, np.inf), np.full(bins, -np.inf)
    np.minimum.at(earliest, places, times)
    np.maximum.at(latest, places, times)
    return np.array([np.bincount(places, minlength=bins), earliest, latest])


def _times(block: Block) -> np.ndarray:
    """An entry with no time counts as the earliest."""
    if block.times is None:
        return np.full(len(block.matrix.indices), -np.inf)
    return np.where(np.isnan(block.times), -np.inf, block.times)


def _lots(block: Block, seed: int) -> np.ndarray:
    users, items = mix(keys_of(block.ids), seed), keys_of(block.column_ids)
    return uniform(mix(np.repeat(users, block.matrix.sizes) ^ items[block.matrix.indices]))
