"""The limits that keep a join over all pairs from running for days or out of memory."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.errors import ConfigError
from spark_rec.kernels.neighbors.similarity import EUCLIDEAN, SPEARMAN
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.similarity_join import RowComparison

log = logging.getLogger(__name__)

_BYTES_PER_NEIGHBOR = 64  # while two tiles' lists merge
_RANKING_COST = 50  # of Spearman's sorts, in terms of the other measures


def without_long_rows(comparison: RowComparison, longest: int) -> RowComparison:
    """Leave out long histories: n items make n^2 pairs, and say almost nothing about any of them."""

    def shorten(block: Block) -> Block:
        long = block.matrix.sizes > longest
        return block.where(np.repeat(~long, block.matrix.sizes)) if long.any() else block

    return replace(comparison, index=map_blocks(shorten, comparison.index))


def long_row_notes(by_user: Blocked[Block], longest: int) -> dict[str, Any]:
    """Warn of the users with more than `longest` items, and return their number for the manifest."""
    count = int(map_blocks(lambda block: (block.matrix.sizes > longest).sum(), by_user).total())
    if count:
        log.warning("Users with more items than model.max_history, who link no pair of items: %d.", count)
    return {"users_over_max_history": count}


def check_work(comparison: RowComparison, role: str, limit: float) -> None:
    """Refuse a join of more than `limit` terms before it starts."""
    terms, rows = map_blocks(
        lambda index, asking: np.array([np.square(index.matrix.sizes, dtype=float).sum(), len(asking.rows)]),
        comparison.index,
        comparison.asking,
    ).total()
    kind = comparison.formula.kind
    terms = terms * (_RANKING_COST if kind == SPEARMAN else 1) + rows**2 * (kind == EUCLIDEAN)
    if terms > limit:
        raise ConfigError(
            f"Comparing all {role}s takes about {terms:.1e} steps, and model.max_pairs allows {limit:.1e}. "
            f"Use {'item-knn' if role == 'user' else 'a lower model.max_history'} or a factor model such "
            "as ials, or raise model.max_pairs: a core takes about 1e9 steps a second."
        )


def neighbors_of(comparison: RowComparison, size: int) -> Blocked[RankedLists]:
    """Return each row's `size` nearest neighbors. For size 0, return all that pass the threshold."""
    if size:
        return comparison.nearest(size)
    rows = max(map_blocks(lambda asking: len(asking.rows), comparison.asking).collect())
    room = max(1, comparison.asking.engine.task_memory // _BYTES_PER_NEIGHBOR // max(rows, 1))
    ranked = comparison.nearest(room + 1)
    if max(map_blocks(lambda part: part.lengths.max(initial=0), ranked).collect()) > room:
        raise ConfigError(
            f"With model.neighbors=0, some rows have more than the {room:,} neighbors that fit in a task. "
            "Raise model.threshold or engine.blocks, or set model.neighbors."
        )
    return ranked
