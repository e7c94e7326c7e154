"""A trained machine at work: new users and items, and scores in a context."""

from dataclasses import dataclass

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
from spark_rec.models.base import Learned
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty, solve_new_users
from spark_rec.models.factorization.solvers.row_problems import draws_of
from spark_rec.models.fm.features import KNOWN, describe_saved, dots
from spark_rec.models.fm.half_steps import rating_triples, solve_users
from spark_rec.models.fm.inputs import FEATURES, ContextRecords
from spark_rec.models.fm.sgd import FMSGD
from spark_rec.models.trained import TrainedModel
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scores
from spark_rec.ranking.scorers.support import supported

_AS_SAVED = Scaler(0.0, 1.0)
_PAIRS = 1 << 14  # scored at a time


@dataclass(frozen=True)
class Served:
    trained: TrainedModel

    @property
    def scaler(self) -> Scaler:
        return Scaler(self.trained.shared["mean"], self.trained.shared["spread"])

    def newcomers(self, features: Blocked[Block], side: int) -> Blocked[Table]:
        """The `rows` of users (0) or items (1) by their `features` alone."""
        own = np.array(self.trained.shared["newcomers"][side], np.float32)
        described = describe_saved(features, self.trained.tables[FEATURES], self.scaler)
        return map_blocks(lambda table: table.with_columns({"rows": table["rows"] + own}), described)

    def columns(self, rows: Blocked[np.ndarray], newcomers: Blocked[Table]) -> Learned:
        return self.scaler.columns(rows) | {KNOWN: column_of(newcomers, KNOWN)}

    def least_squares(
        self, history: Blocked[Block], anchors: Blocked[np.ndarray], penalty: Penalty
    ) -> Blocked[np.ndarray]:
        """Each user's exact optimum, under the `penalty` and the saved precision."""
        trained, scaler = self.trained, self.scaler
        rank, precision = len(trained.shared["newcomers"][0]) - 1, trained.shared.get("precision", ())
        if (context_interactions := trained.extras.context_interactions) is None:
            return solve_new_users(history, trained.items, scaler, rank, penalty, precision, anchors)
        problem = map_blocks(penalty.problem, history, anchors, precision)
        records = ContextRecords.of(scaler.ratings(context_interactions), trained.extras.context)
        rated = map_blocks(lambda block: block.column_ids, context_interactions)
        items = map_blocks(
            scaler.rows, lookup(rated, map_blocks(Table.select, trained.items, "factors", "bias"))
        )
        contexts = records.values.describe(records.values.start(trained.tables[FEATURES], scaler, rank))
        triples = map_blocks(rating_triples, records.blocks, records.contexts)
        solved = map_blocks(solve_users, problem, records.blocks, triples, items, contexts)
        return map_blocks(lambda part: draws_of(part.factors), solved)

    def pairwise(
        self, history: Blocked[Block], anchors: Blocked[np.ndarray], descent: FMSGD, rank: int
    ) -> Blocked[np.ndarray]:
        trained = self.trained
        likes = map_blocks(only_likes, trained.extras.context_interactions or history, trained.feedback)
        records = ContextRecords.of(map_blocks(recency, likes), trained.extras.context)
        values = records.values.start(trained.tables[FEATURES], self.scaler, rank)
        items = map_blocks(self.scaler.rows, trained.items)
        return descent.fold_in(
            records, anchors, trained.items, trained.shape.items, items, values, rank, trained.seed
        )

    def scorer(self) -> DenseScorer:
        """A user's `context`, if there is one, adds to their factors and their bias."""
        trained = self.trained
        users, items = self._known(trained.users), self._known(trained.items)
        if trained.extras.context:
            contexts = map_blocks(
                lambda table: table.columns.get("context", pa.array([], pa.string())), users
            )
            users = map_blocks(_in_context, users, *self._contexts(contexts))
        users, items = (map_blocks(Table.select, side, "factors", "bias") for side in (users, items))
        listable = supported(trained.items) if trained.model.learns == "ratings" else None
        return DenseScorer(
            users, items, trained.shape.items, trained.model.width, trained.shared["mean"], listable
        )

    def scores(
        self, users: Blocked[pa.Array], items: Blocked[pa.Array], contexts: Blocked[pa.Array] | None
    ) -> Blocked[Scores]:
        trained = self.trained
        if contexts is None or not trained.extras.context:
            return self.scorer().score(users, items)
        sides = [
            map_blocks(Table.select, self._known(side), "factors", "bias")
            for side in (trained.users, trained.items)
        ]
        plain = DenseScorer(sides[0], sides[1], trained.shape.items, mean=trained.shared["mean"]).score(
            users, items
        )
        return map_blocks(
            _with_contexts, plain, sides[0], users, lookup(items, sides[1]), items, *self._contexts(contexts)
        )

    def _known(self, side: Blocked[Table]) -> Blocked[Table]:
        evidence = "likes" if self.trained.model.learns == "likes" else "interactions"
        return map_blocks(lambda table: table.where((table[evidence] > 0) | (table[KNOWN] > 0)), side)

    def _contexts(self, contexts: Blocked[pa.Array]) -> tuple[Blocked[np.ndarray], Blocked[np.ndarray]]:
        """A row for each distinct context, and the place of each of `contexts` among them."""
        both = map_blocks(context_features, contexts, self.trained.extras.context)
        described = describe_saved(
            map_blocks(lambda pair: pair[0], both), self.trained.tables[FEATURES], _AS_SAVED
        )
        return column_of(described, "rows"), map_blocks(lambda pair: pair[1], both)


def _in_context(users: Table, rows: np.ndarray, places: np.ndarray) -> Table:
    if "context" not in users.columns:
        return users
    own, context = _AS_SAVED.rows(users), rows[places]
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
        own, at = _AS_SAVED.rows(table), find(ids, table.ids)
        known = np.flatnonzero(at >= 0)
        for first in range(0, len(known), _PAIRS):
            pairs = known[first : first + _PAIRS]
            scores[pairs] += dots(own[at[pairs]], rows[places[pairs]])
    return scores, plain[1]
