"""Neighborhood collaborative filtering. With s the similarity and c the center, user-based predicts

    c_u + sum_v s_uv (r_vj - c_v) / sum_v |s_uv|

over the neighbors v who rated j, and lists by the affinity sum_v s_uv x_vj, where x is the strength of a
like. Item-based swaps the roles, and lists by sum_i x_ui s_ij over the neighbors j of each item i.

Resnick et al., "GroupLens", CSCW 1994. Sarwar et al., "Item-Based Collaborative Filtering Recommendation
Algorithms", WWW 2001. Koren, "Factor in the Neighbors", TKDD 2010.
"""

from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.recency import ageless, faded
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.list_columns import as_lists, from_columns, to_columns
from spark_rec.engine.routing import score_on_owner
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.baselines.baseline import Baseline
from spark_rec.models.cost import Workload
from spark_rec.models.neighbors.limits import check_work, long_row_notes, neighbors_of, without_long_rows
from spark_rec.models.neighbors.measures import Measure, RatingAxis
from spark_rec.models.neighbors.settings import KnnSettings
from spark_rec.models.neighbors.voting import VotedScores, Voting
from spark_rec.models.train import train
from spark_rec.ranges import Between
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Role, Scorer, Scores
from spark_rec.ranking.scorers.reranking import RatingScorer
from spark_rec.ranking.scorers.similarity_join import RowComparison
from spark_rec.ranking.scorers.sparse import SparseScorer, Term
from spark_rec.ranking.scorers.support import supported


class _Knn(KnnSettings):
    """The user table stores each user's `items`, and the item table stores the `users` of each item.

    The latter are the training users, who stay the candidate neighbors whoever is folded in. Both tables also
    store `values`, unless the rows are events.
    """

    roles: ClassVar[tuple[Role, ...]]

    def cost(self, workload: Workload) -> float:
        return sum(self.join_cost(role, workload) for role in self.roles)

    def train(self, data: Dataset, seed: int) -> Parameters:
        users, items = RatingAxis(data.history), RatingAxis(transpose(data.history))
        if self._has_baseline:
            baseline = train(Baseline(reg=self.reg), ageless(data), seed)
            users = replace(users, bias=column_of(baseline.users, "bias"))
            items = replace(items, bias=column_of(baseline.items, "bias"))
        learned = {
            "user": self._history_columns("user", users, data.feedback),
            "item": self._history_columns("item", items, data.feedback),
        }
        notes: dict[str, Any] = {}
        for role in self.roles:
            measure = self.for_lists(role, data.feedback, data.shape)
            own, across = (users, items) if role == "user" else (items, users)
            own, across = (_compared(axis, measure, data.feedback) for axis in (own, across))
            asking = _recent(own, measure, data.feedback) if role == "user" else own
            comparison = self._compare(role, measure, (asking, own, across), data.shape)
            check_work(comparison, role, self.max_pairs)
            notes[f"{role}_lists"] = asdict(measure)
            if role == "item":
                notes |= long_row_notes(across.blocks, self.max_history)
            learned[role] |= _neighbor_columns(comparison, measure)
        return Parameters(learned["user"], learned["item"], {"mean": data.shape.mean, "notes": notes})

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        users = self._with_bias(history, trained)
        learned = self._history_columns("user", users, trained.feedback)
        if "user" in self.roles:
            measure = self.for_lists("user", trained.feedback, trained.shape)
            asking, among, across = (
                _compared(axis, measure, trained.feedback) for axis in (users, *self._training_rows(trained))
            )
            asking = _recent(asking, measure, trained.feedback)
            comparison = self._compare("user", measure, (asking, among, across), trained.shape)
            learned |= _neighbor_columns(comparison, measure)
        return learned

    def scorer(self, trained: TrainedModel) -> Scorer:
        if self.target != "ratings":
            return self._affinity(trained)
        popular = popularity(trained.items, trained.shape.items)
        rated = RatingScorer(partial(self._affinity, trained), partial(self._predict, trained), popular, None)
        if self.rank_by == "affinity":
            return rated
        return replace(
            rated, shortlist=self.shortlist, listable=supported(trained.items, trained.min_ratings)
        )

    @property
    def _has_baseline(self) -> bool:
        return self.target == "ratings" and (
            self.center == "baseline" or self.similarity in (None, "pearson-baseline")
        )

    def _history_columns(self, role: Role, axis: RatingAxis, feedback: Feedback) -> BlockedColumns:
        other: Role = "item" if role == "user" else "user"
        if self.target != "ratings" and other not in self.roles:
            return {}
        columns = to_columns(axis.blocks, f"{other}s", None if feedback.kind == "events" else "values")
        if role == "user" and feedback.half_life:
            columns["recency"] = map_blocks(
                lambda block: as_lists(block.matrix.indptr, block.weights), axis.blocks
            )
        return columns | ({"bias": axis.bias} if axis.bias else {})

    def _with_bias(self, by_user: Blocked[Block], trained: TrainedModel) -> RatingAxis:
        if not self._has_baseline:
            return RatingAxis(by_user)
        return RatingAxis(by_user, Baseline(reg=self.reg).fold_in(by_user, trained, SideData())["bias"])

    def _stored_axis(self, tables: Blocked[Table], entries: str) -> RatingAxis:
        bias = column_of(tables, "bias") if self._has_baseline else None
        return RatingAxis(from_columns(tables, entries, "values"), bias)

    def _training_rows(self, trained: TrainedModel) -> tuple[RatingAxis, RatingAxis]:
        items = self._stored_axis(trained.items, "users")
        return self._with_bias(transpose(items.blocks), trained), items

    def _compare(
        self,
        role: Role,
        measure: Measure,
        axes: tuple[RatingAxis, RatingAxis, RatingAxis],
        shape: DatasetStats,
    ) -> RowComparison:
        comparison = measure.compare(*axes, getattr(shape, f"{role}s"))
        return without_long_rows(comparison, self.max_history) if role == "item" else comparison

    def _affinity(self, trained: TrainedModel) -> SparseScorer:
        return SparseScorer(tuple(self._term(role, trained) for role in self.roles), ids_of(trained.items))

    def _term(self, role: Role, trained: TrainedModel) -> Term:
        if role == "item":
            likes = map_blocks(
                _own_likes, from_columns(trained.users, "items", "values"), trained.users, trained.feedback
            )
            return Term(role, likes, from_columns(trained.items, "neighbors", "weights"))
        likes = transpose(
            map_blocks(_strengths, from_columns(trained.items, "users", "values"), trained.feedback)
        )
        return Term(role, from_columns(trained.users, "neighbors", "weights"), likes)

    def _predict(
        self, trained: TrainedModel, users: Blocked[pa.Array], items: Blocked[pa.Array]
    ) -> Blocked[Scores]:
        assert self.center is not None and self.damping is not None
        served, (by_user, by_item) = self._stored_axis(trained.users, "items"), self._training_rows(trained)
        by_role = []
        for role in self.roles:
            measure = self.for_predictions(role, trained.feedback, trained.shape)
            voting = Voting(measure, self.center, self.selection, self.damping)
            if role == "user":
                axes = served, by_user, by_item
                by_role.append(
                    voting.predict(self._compare(role, measure, axes, trained.shape), axes, users, items)
                )
            else:
                comparison = self._compare(role, measure, (by_item, by_item, by_user), trained.shape)
                answer = partial(voting.predict, comparison, (by_item, by_item, served))
                by_role.append(score_on_owner(answer, items, users))
        return map_blocks(self._combine, *by_role)

    def _combine(self, *by_role: VotedScores) -> Scores:
        return by_role[0][:2]


def _strengths(block: Block, feedback: Feedback) -> Block:
    """Return the likes, with the strength log2(1 + count). Repeated events count once."""
    if feedback.kind == "events":
        return block.with_values(None)
    strength = feedback.strength(block.matrix.data)
    return block.where(strength > 0).with_values(np.log2(1 + strength[strength > 0]))


def _own_likes(block: Block, users: Table, feedback: Feedback) -> Block:
    if feedback.half_life:
        block = replace(block, weights=users["recency"].flatten().to_numpy())
    return faded(_strengths(block, feedback))


def _recent(users: RatingAxis, measure: Measure, feedback: Feedback) -> RatingAxis:
    """Apply the half-life, so that a user finds neighbors by what they have liked lately."""
    return (
        RatingAxis(map_blocks(faded, users.blocks))
        if feedback.half_life and measure.values != "ratings"
        else users
    )


def _compared(axis: RatingAxis, measure: Measure, feedback: Feedback) -> RatingAxis:
    return axis if measure.values == "ratings" else RatingAxis(map_blocks(_strengths, axis.blocks, feedback))


def _neighbor_columns(comparison: RowComparison, measure: Measure) -> BlockedColumns:
    blocks = map_blocks(RankedLists.as_block, neighbors_of(comparison, measure.neighbors))
    amplified = map_blocks(lambda block: block.with_values(measure.amplified(block.matrix.data)), blocks)
    return to_columns(amplified, "neighbors", "weights")


class UserKNN(_Knn):
    """What similar users liked, and how they rated it."""

    name = "user-knn"
    roles = ("user",)


class ItemKNN(_Knn):
    """Items similar to the user's own, and how the user rated those."""

    name = "item-knn"
    roles = ("item",)


class HybridKNN(_Knn):
    """A weighted mean of user-knn and item-knn."""

    name = "hybrid-knn"
    roles = ("item", "user")

    user_weight: Annotated[float, Between(0, 1)] = Field(0.5, ge=0, le=1)
    """The share of the user-based half."""

    def _term(self, role: Role, trained: TrainedModel) -> Term:
        """Each half is a weighted mean over its row, so that neither wins by its scale."""
        term = super()._term(role, trained)
        share = self.user_weight if role == "user" else 1 - self.user_weight

        def scale(block: Block) -> Block:
            matrix = block.matrix
            sums = np.repeat(matrix.row_sums(np.abs(matrix.data)), matrix.sizes)
            return block.with_values(share * matrix.data / np.where(sums > 0, sums, 1))

        return replace(term, left=map_blocks(scale, term.left), unscaled=term.neighbors)

    def _combine(self, *by_role: VotedScores) -> Scores:
        """Return the weighted mean of the two predictions, or the only one that has neighbors."""
        (by_item, known, items_voted), (by_user, _, users_voted) = by_role
        share = np.where(items_voted == users_voted, self.user_weight, users_voted)
        return share * by_user + (1 - share) * by_item, known
