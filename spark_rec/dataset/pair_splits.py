"""Holding settled pairs out of a model's training data, for its own validation.

The marks say which entries of a block are held out. They depend only on the entries and the seed, not on
the blocks. A pair's entries, one for each context, get the same mark.
"""

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, keys_of
from spark_rec.kernels.hashing import mix, uniform


def hash_split(history: Blocked[Block], share: float, seed: int) -> tuple[Blocked[Block], Blocked[Block]]:
    """Training and test blocks. A pair's side depends only on its ids and the seed."""
    return divide(history, map_blocks(mark_pairs, history, 0, share, seed))


def divide(history: Blocked[Block], test_mask: Blocked[np.ndarray]) -> tuple[Blocked[Block], Blocked[Block]]:
    """The entries that are not marked, and those that are."""
    return (
        map_blocks(lambda block, out: block.where(~out).trimmed(), history, test_mask),
        map_blocks(lambda block, out: block.where(out).trimmed(), history, test_mask),
    )


def also_in(block: Block, others: Block) -> np.ndarray:
    """Return whether `others` has each entry's user and item, and its context where both have contexts."""
    theirs = others.rows(block.ids).columns(block.column_ids)
    own, taken = block.cells(), theirs.cells()
    if block.contexts is not None and theirs.contexts is not None:
        names = block.contexts.dictionary
        codes = find(theirs.contexts.dictionary, names)[theirs.contexts.indices.to_numpy()]
        own = own * len(names) + block.contexts.indices.to_numpy()
        taken = (taken * len(names) + codes)[codes >= 0]
    return np.append(taken, -1)[np.searchsorted(taken, own)] == own


def first_of_pair(block: Block) -> np.ndarray:
    """Whether each entry is the first of its user and item."""
    matrix = block.matrix
    first = np.diff(matrix.indices, prepend=-1) != 0
    first[matrix.indptr[:-1][matrix.sizes > 0]] = True
    return first


def mark_pairs(block: Block, low: float, high: float, seed: int) -> np.ndarray:
    """The pairs whose lot, from 0 to 1, falls in this range."""
    lots = _hash_uniform(block, seed)
    return (low <= lots) & (lots < high)


def mark_users(block: Block, share: float, seed: int) -> np.ndarray:
    """Every entry of a share of the users."""
    return np.repeat(uniform(mix(keys_of(block.ids), seed)) < share, block.matrix.sizes)


def _hash_uniform(block: Block, seed: int) -> np.ndarray:
    users, items = mix(keys_of(block.ids), seed), keys_of(block.column_ids)
    return uniform(mix(np.repeat(users, block.matrix.sizes) ^ items[block.matrix.indices]))
