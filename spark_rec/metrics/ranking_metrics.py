"""The metrics of lists for each user: accuracy against held-out likes, novelty, diversity and AUC.

Each function returns a table of users with a column for each metric. A user's term in it is a pair of (total,
weight), and the metric is the sum of the totals divided by the sum of the weights.
"""

import logging
import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, all_gather, map_blocks
from spark_rec.engine.ids import find, hash_uniform, keys_of, merge
from spark_rec.engine.list_columns import as_lists
from spark_rec.engine.routing import column_counts, lookup
from spark_rec.engine.tables import Table, column_ids_of
from spark_rec.kernels.ranking.overlap import cosine_sums
from spark_rec.kernels.sparse import recode
from spark_rec.metrics.definitions import RANKING, Metric
from spark_rec.ranking.top_n import FilledLists

log = logging.getLogger(__name__)

_AUDIENCE = 256  # diversity samples about this many of an item's users
_AUC_CELLS, _AUC_USERS = 100_000_000, 500  # above both limits, AUC takes a sample of the users
_BYTES_PER_CELL = 128  # of lists as long as the catalog, at the peak of filling and counting them
_SAMPLE_SEED = 104_729


def terms(totals: np.ndarray, weights: np.ndarray | int = 1) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(totals, weights)).astype(np.float64)


def accuracy(relevant: Block, lists: FilledLists, metrics: list[Metric]) -> Table:
    hits, sizes = hit_mask(relevant, lists), relevant.matrix.sizes
    return Table(
        relevant.ids,
        {
            str(metric): terms(RANKING[metric.name](hits[:, : metric.k], sizes, metric.k))
            for metric in metrics
        },
    )


def hit_mask(block: Block, lists: FilledLists) -> np.ndarray:
    """Return, for each position of the lists, whether the same user's row of `block` holds that item."""
    ranked = lists.ranked
    held, stride = block.reindex_columns(ranked.candidates), np.int64(len(ranked.candidates) + 1)
    cells = np.arange(len(ranked.ids))[:, None] * stride + ranked.indices
    ascending = np.append(held.entry_rows() * stride + held.indices, len(ranked.ids) * stride)
    return ascending[np.searchsorted(ascending, cells)] == cells


def variety(seen: Blocked[Block], lists: Blocked[FilledLists], metrics: list[Metric]) -> Blocked[Table]:
    """Return novelty and diversity. Both are defined by the histories, so they compare across models."""
    items = column_counts(seen, "users")
    if any(metric.name == "diversity" for metric in metrics):
        sample = map_blocks(_sample, seen, lookup(column_ids_of(seen), items))
        items = map_blocks(_with_audiences, items, transpose(sample))
    users = all_gather(map_blocks(lambda block: np.count_nonzero(block.matrix.sizes), seen))
    listed = lookup(map_blocks(lambda part: part.ranked.candidates, lists), items)
    return map_blocks(_variety, lists, listed, users, metrics)


def _shares(items: Table) -> np.ndarray:
    return _AUDIENCE / np.maximum(items["users"], _AUDIENCE)


def _sample(seen: Block, items: Table) -> Block:
    shares = recode(seen.matrix.indices, _shares(items))
    return seen.with_values(None).where(
        np.repeat(hash_uniform(seen.ids, _SAMPLE_SEED), seen.matrix.sizes) < shares
    )


def _with_audiences(items: Table, sample: Block) -> Table:
    matrix = sample.rows(items.ids).matrix
    return items.with_columns(
        {"audience": as_lists(matrix.indptr, keys_of(sample.column_ids)[matrix.indices])}
    )


def _variety(lists: FilledLists, items: Table, users: list[int], metrics: list[Metric]) -> Table:
    ranked, columns = lists.ranked, {}
    rows = np.append(find(ranked.candidates, items.ids), np.int32(-1))[ranked.indices]
    for metric in metrics:
        top, lengths = rows[:, : metric.k].copy(), np.minimum(ranked.lengths, metric.k)
        if metric.name == "novelty":
            # An item that nobody has seen counts as seen once.
            bits = np.log2(sum(users) / np.append(np.maximum(items["users"], 1), 1))
            totals, count = bits[top].sum(axis=1, where=ranked.indices[:, : metric.k] >= 0), lengths
        else:
            count = lengths * (lengths - 1) // 2
            totals = np.maximum(count - _cosine_sums(top, items), 0)
        columns[str(metric)] = terms(totals / np.maximum(count, 1), count > 0)
    return Table(ranked.ids, columns)


def _cosine_sums(top: np.ndarray, items: Table) -> np.ndarray:
    indptr = np.append(0, items["audience"].value_lengths().to_numpy().cumsum())
    users, [codes] = merge([items["audience"].flatten()])
    return cosine_sums(top, indptr, codes, len(users), np.maximum(items["users"], 1.0), _shares(items))


def auc(
    rank: Callable[..., Blocked[FilledLists]],
    catalog: Blocked[pa.Array],
    excluded: Blocked[Block],
    relevant: Blocked[Block],
    test: Blocked[Block],
) -> Blocked[Table]:
    """Return each user's AUC, from rankings of the whole catalog that `rank` makes in batches of users."""
    engine = test.engine
    counts = np.array(map_blocks(lambda block, ids: (len(block.ids), len(ids)), relevant, catalog).collect())
    users, items = counts.sum(axis=0).tolist()
    share = min(1, max(_AUC_CELLS / items, _AUC_USERS) / max(users, 1))
    if share < 1:
        log.info("auc is measured on a fixed sample of about %s of the test users", f"{share * users:,.0f}")
    batches = max(1, math.ceil(counts[:, 0].max() * share * items * _BYTES_PER_CELL / engine.task_memory))
    parts = []
    for batch in range(batches):
        asked = map_blocks(_batch, excluded, share, batch, batches)
        parts.append(map_blocks(_auc, rank(asked, size=items), relevant, test))
        if batch + 1 < batches:
            engine.checkpoint()
    return map_blocks(lambda *tables: Table.concat(tables), *parts)


def _batch(excluded: Block, share: float, batch: int, batches: int) -> Block:
    return excluded.rows(
        excluded.ids.take(np.flatnonzero(hash_uniform(excluded.ids, _SAMPLE_SEED) < share)[batch::batches])
    )


def _auc(lists: FilledLists, relevant: Block, test: Block) -> Table:
    """Compute the AUC of each list. A like that the list cannot hold ranks below every other item."""
    ranked, liked = lists.ranked, relevant.rows(lists.ranked.ids)
    unseen = (ranked.indices >= 0) & ~hit_mask(test.rows(ranked.ids), lists)
    # A run of equal scores is a tie. The fallback's scores are on another scale, so they start a run.
    starts = np.arange(unseen.shape[1]) == lists.model_lengths[:, None]
    starts[:, :1] = True
    starts[:, 1:] |= ranked.scores[:, 1:] != ranked.scores[:, :-1]
    runs = starts.cumsum().reshape(starts.shape) - 1
    tied, others = np.bincount(runs.ravel(), unseen.ravel()), unseen.sum(axis=1)
    rows, positions = np.nonzero(hit_mask(liked, lists))
    run = runs[rows, positions]
    right = np.bincount(rows, others.cumsum()[rows] - tied.cumsum()[run] + tied[run] / 2, len(others))
    pairs = liked.matrix.sizes * others
    return Table(ranked.ids, {"auc": terms(right / np.maximum(pairs, 1), pairs > 0)})
