"""Serving a trained factorization machine: new users and items, and scores in a context."""

import numpy as np
import pyarrow as pa

from spark_rec.dataset.contexts import context_features
from spark_rec.dataset.dataset import only_likes
from spark_rec.dataset.recency import recency
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, column_of
from spark_rec.models.base import BlockedColumns, TrainedModel
from spark_rec.models.factorization.scaling import UNSCALED, Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty, solve_new_users
from spark_rec.models.factorization.solvers.row_problems import draws_of
from spark_rec.models.fm.features import KNOWN, describe_saved, dots
from spark_rec.models.fm.half_steps import rating_triples, solve_users
from spark_rec.models.fm.inputs import FEATURES, ContextRecords
from spark_rec.models.fm.sgd import FMSGD
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scores
from spark_rec.ranking.scorers.support import supported

_PAIRS = 1 << 14  # scored at a time


def saved_scaler(trained: TrainedModel) -> Scaler:
    return Scaler(trained.shared["mean"], trained.shared["spread"])


def cold_start(trained: TrainedModel, features: Blocked[Block], side: int) -> Blocked[Table]:
    """Return the `rows` of users (side 0) or items (side 1) from their `features` alone."""
    own = np.array(trained.shared["newcomers"][side], np.float32)
    described = describe_saved(features, trained.tables[FEATURES], saved_scaler(trained))
    return map_blocks(lambda table: table.with_columns({"rows": table["rows"] + own}), described)


def saved_columns(trained: TrainedModel, rows: Blocked[np.ndarray], cold: Blocked[Table]) -> BlockedColumns:
    return saved_scaler(trained).columns(rows) | {KNOWN: column_of(cold, KNOWN)}


def fold_in_ratings(
    trained: TrainedModel,
    history: Blocked[Block],
    in_context: Blocked[Block] | None,
    anchors: Blocked[np.ndarray],
    penalty: Penalty,
) -> Blocked[np.ndarray]:
    """Return each user's exact optimum, under the `penalty` and the saved precision."""
    scaler = saved_scaler(trained)
    rank, precision = len(trained.shared["newcomers"][0]) - 1, trained.shared.get("precision", ())
    if in_context is None:
        return solve_new_users(history, trained.items, scaler, rank, penalty, precision, anchors)
    problem = map_blocks(penalty.problem, history, anchors, precision)
    records = ContextRecords.of(scaler.ratings(in_context), trained.context)
    rated = map_blocks(lambda block: block.column_ids, in_context)
    items = map_blocks(scaler.rows, lookup(rated, map_blocks(Table.select, trained.items, "factors", "bias")))
    contexts = records.values.describe(records.values.start(trained.tables[FEATURES], scaler, rank))
    triples = map_blocks(rating_triples, records.blocks, records.contexts)
    solved = map_blocks(solve_users, problem, records.blocks, triples, items, contexts)
    return map_blocks(lambda part: draws_of(part.factors), solved)


def fold_in_likes(
    trained: TrainedModel, history: Blocked[Block], anchors: Blocked[np.ndarray], descent: FMSGD
) -> Blocked[np.ndarray]:
    """Return each user's row after some epochs of SGD. `history` has the contexts, if there are any."""
    scaler, rank = saved_scaler(trained), trained.model.width
    likes = map_blocks(only_likes, history, trained.feedback)
    records = ContextRecords.of(map_blocks(recency, likes), trained.context)
    values = records.values.start(trained.tables[FEATURES], scaler, rank)
    items = map_blocks(scaler.rows, trained.items)
    return descent.fold_in(
        records, anchors, trained.items, trained.shape.items, items, values, rank, trained.seed
    )


def dense_scorer(trained: TrainedModel) -> DenseScorer:
    """Return the scorer. A user's `context`, if there is one, adds to their factors and their bias."""
    users, items = _known(trained, trained.users), _known(trained, trained.items)
    if trained.context:
        contexts = map_blocks(lambda table: table.columns.get("context", pa.array([], pa.string())), users)
        users = map_blocks(_in_context, users, *_context_rows(trained, contexts))
    users, items = (map_blocks(Table.select, side, "factors", "bias") for side in (users, items))
    listable = supported(trained.items, trained.min_ratings) if trained.model.learns == "ratings" else None
    return DenseScorer(
        users, items, trained.shape.items, trained.model.width, trained.shared["mean"], listable
    )


def scores_in_context(
    trained: TrainedModel, users: Blocked[pa.Array], items: Blocked[pa.Array], contexts: Blocked[pa.Array]
) -> Blocked[Scores]:
    user_rows, item_rows = (
        map_blocks(Table.select, _known(trained, side), "factors", "bias")
        for side in (trained.users, trained.items)
    )
    plain = DenseScorer(user_rows, item_rows, trained.shape.items, mean=trained.shared["mean"]).score(
        users, items
    )
    sides = user_rows, users, lookup(items, item_rows), items
    return map_blocks(_with_contexts, plain, *sides, *_context_rows(trained, contexts))


def _known(trained: TrainedModel, side: Blocked[Table]) -> Blocked[Table]:
    evidence = "likes" if trained.model.learns == "likes" else "interactions"
    return map_blocks(lambda table: table.where((table[evidence] > 0) | (table[KNOWN] > 0)), side)


def _context_rows(
    trained: TrainedModel, contexts: Blocked[pa.Array]
) -> tuple[Blocked[np.ndarray], Blocked[np.ndarray]]:
    """Return a row for each distinct context, and the position of each of `contexts` among those."""
    both = map_blocks(context_features, contexts, trained.context)
    described = describe_saved(map_blocks(lambda pair: pair[0], both), trained.tables[FEATURES], UNSCALED)
    return column_of(described, "rows"), map_blocks(lambda pair: pair[1], both)


def _in_context(users: Table, rows: np.ndarray, places: np.ndarray) -> Table:
    if "context" not in users.columns:
        return users
    own, context = UNSCALED.rows(users), rows[places]
    both = own + context
    return users.with_columns({"factors": both[:, :-1], "bias": both[:, -1] + dots(own, context)})


def _with_contexts(
    plain: Scores,
    users: Table,
    user_ids: pa.Array,
    items: Table,
    item_ids: pa.Array,
    rows: np.ndarray,
    places: np.ndarray,
) -> Scores:
    scores = plain[0] + rows[places, -1]
    for table, ids in ((users, user_ids), (items, item_ids)):
        own, at = UNSCALED.rows(table), find(ids, table.ids)
        known = np.flatnonzero(at >= 0)
        for first in range(0, len(known), _PAIRS):
            pairs = known[first : first + _PAIRS]
            scores[pairs] += dots(own[at[pairs]], rows[places[pairs]])
    return scores, plain[1]
