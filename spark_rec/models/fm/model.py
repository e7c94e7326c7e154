"""A second-order factorization machine. A row's features x are its user, its item, their own features and
the values of its context, and it scores

    mean + sum of w_j x_j + sum over j < l of (v_j . v_l) x_j x_l

The features fall into three groups, each with a sum S of its vectors and a sum a of its own terms, so that

    score = mean + a_user + a_item + a_context + S_user . S_item + (S_user + S_item) . S_context

Training and the saved model hold S and a for each user and item. An id's own vector is S less its features'
share, and the penalty on its weight includes its products with those features, which no other row has.

Rendle, "Factorization Machines with libFM", ACM TIST 2012.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.recency import recency
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import column_of
from spark_rec.models.base import MAX_RANK, BlockedColumns, TrainedModel
from spark_rec.models.cost import Workload
from spark_rec.models.factorization.biased_mf import BiasedMF
from spark_rec.models.factorization.penalized import Penalized
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.fm import serving
from spark_rec.models.fm.als_gibbs import alternate, sample
from spark_rec.models.fm.inputs import ContextRecords, FMInputs, user_features
from spark_rec.models.fm.sgd import FMSGD
from spark_rec.models.implicit.bpr import BPR
from spark_rec.models.sgd import fold_in_schedule
from spark_rec.models.target import Targeted
from spark_rec.models.training import Epoch, Initializer
from spark_rec.ranges import Around
from spark_rec.ranking.scorers.protocols import Scorer, Scores

log = logging.getLogger(__name__)

_SHARED = "rank", "iterations", "learning_rate", "reg"
_OWN = {
    "likes": ("negatives",),
    "ratings": ("solver", "shrinkage", "bias_shrinkage", "burn_in", "saved_rank"),
}
_FEATURE_SHRINKAGE = {"ratings": 10.0, "likes": 400.0}
_PAIRWISE_START = 0.13  # of the usual length of a fresh vector, so that the strongest tastes grow first
_SMALL_TABLE = 50_000  # interactions, up to which a context is sampled thoroughly, since that takes seconds
_THOROUGH = {"rank": 32, "iterations": 200}
_CONTEXT_RANKS = 4  # times the rank, for an average that holds the products of three groups


class FM(Targeted, Penalized):
    """A factorization machine over the ids, the context and the features of users and items."""

    name = "fm"
    uses = frozenset({"context", "features"})
    structure = ("rank", "target")

    solver: Literal["gibbs", "als", "sgd"] = "gibbs"
    """How ratings are fitted. Gibbs sampling is the most accurate and learns its own penalties. Likes are
    always fitted by SGD on pairs of items."""
    rank: Annotated[int | None, Around(3, step=2)] = Field(None, ge=1, le=MAX_RANK)
    """The number of factors. Default: 16 for ratings and 64 for likes; 32 for `gibbs` on a small
    table with a context."""
    iterations: int = Field(None, ge=1)  # type: ignore[assignment]
    """Passes over the data. Default: 100 for `gibbs`, 10 for `als`, 30 for `sgd` and 20 for likes; 200
    for `gibbs` on a small table with a context."""
    rated_items: bool = False
    """Whether the items that a user has rated, or for likes those liked, are features of the user."""
    reg: Annotated[float | None, Around(5, step=2)] = Field(None, ge=0)
    """The penalty that each rating, or each step on a like, puts on its ids and context values. Default: 0.02
    for `als` and `sgd`, and as for `bpr` on likes."""
    feature_shrinkage: Annotated[float | None, Around(10, when=lambda model: not model.sampled)] = Field(
        None, gt=0
    )
    """Shrinks each feature as if this many more users or items had it, to no effect. `gibbs` starts here,
    and learns one for each column. Default: 10 for ratings and 400 for likes."""
    learning_rate: Annotated[float | None, Around(3)] = Field(None, gt=0)
    """The size of the first steps. Default: 0.05 for `sgd`, and as for `bpr` on likes."""
    negatives: int | None = Field(None, ge=1)
    """Steps for each like in an epoch, each against a new negative. Default: as for `bpr`."""
    burn_in: float | None = Field(None, ge=0, lt=1)
    """For `gibbs`, the share of the sweeps that the average leaves out. Default: 0.1."""
    saved_rank: int | None = Field(None, ge=1, le=2 * MAX_RANK)
    """For `gibbs`, the number of factors that hold the average of the samples. Default: twice `rank`,
    and four times with a context."""

    @property
    def sampled(self) -> bool:
        return self.solver == "gibbs" and self.target != "likes"

    @property
    def width(self) -> int:
        if self.target is None:
            return max(self.model_copy(update={"target": target}).width for target in _OWN)
        return self._ids_only().width

    @property
    def warm_up(self) -> int:
        return int((self.burn_in or 0) * self.iterations) if self.sampled else 0

    @property
    def penalty(self) -> Penalty:
        if self.target == "likes":
            return Penalty(self.reg or 0, 0, 0)
        return Penalty(0, 0, 0) if self.sampled else super().penalty

    def cost(self, workload: Workload) -> float:
        return self._ids_only().cost(replace(workload, rows=workload.rows * (1 + 2 * self.rated_items)))

    def with_defaults(self, data: Dataset) -> Self:
        """Take the defaults of `bpr` or `biased-mf`, which this model equals when it has only ids."""
        fading = data.feedback.half_life
        model = self.fill_defaults(
            target="ratings" if data.feedback.kind == "ratings" and not fading else "likes"
        )
        if fading and model.target == "ratings":
            log.warning("input.half_life weakens old likes, but fm learns from ratings, which all count.")
        model = model.fill_defaults(feature_shrinkage=_FEATURE_SHRINKAGE[model.learns])
        other = "ratings" if model.target == "likes" else "likes"
        for key in _OWN[other]:
            if getattr(self, key) != type(self).model_fields[key].default:
                log.warning("model.%s has no effect when fm learns from %s.", key, model.target)
        if model.sampled and data.side_data.context:
            if data.shape.interactions <= _SMALL_TABLE:
                model = model.fill_defaults(**_THOROUGH)
            rank = model.rank or super().width
            model = model.fill_defaults(saved_rank=min(_CONTEXT_RANKS * rank, 2 * MAX_RANK))
        plain = model._ids_only().with_defaults(data)
        return model.fill_defaults(**{key: getattr(plain, key) for key in model._keys()})

    def _keys(self) -> tuple[str, ...]:
        return *_SHARED, *_OWN[self.learns]

    def _ids_only(self) -> BPR | BiasedMF:
        given: dict[str, Any] = {key: getattr(self, key) for key in self._keys()}
        kind = BPR if self.target == "likes" else BiasedMF
        return kind(**{key: value for key, value in given.items() if value is not None})

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        assert self.rank and self.feature_shrinkage
        likes, side_data = self.target == "likes", data.side_data
        scaler = Scaler(0.0, 1.0) if likes else Scaler(data.shape.mean, data.shape.spread)
        blocks = side_data.context_interactions or data.history
        records = ContextRecords.of(
            map_blocks(recency, map_blocks(only_likes, blocks, data.feedback))
            if likes
            else scaler.ratings(blocks),
            side_data.context,
        )
        users = user_features(side_data.users, data.likes() if likes else data.history, self.rated_items)
        inputs = FMInputs.of(data, scaler, self.rank, records, users)
        rows = inputs.start(initializer, seed, _PAIRWISE_START if likes else 1.0)
        if likes or self.solver == "sgd":
            return self._descent().train(inputs, rows, self.feature_shrinkage, seed)
        if self.solver == "als":
            return alternate(inputs, rows, self.penalty, self.feature_shrinkage)
        return sample(inputs, rows, self.feature_shrinkage, self.width, self.warm_up, seed)

    def _descent(self) -> FMSGD:
        assert self.learning_rate
        negatives = (self.negatives or 1) if self.target == "likes" else 0
        return FMSGD(self.penalty, self.learning_rate, self.iterations, negatives)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Start each user from their features. Then solve for ratings exactly, or take steps on likes."""
        likes, in_context = self.target == "likes", side_data.context_interactions
        rated = map_blocks(only_likes, history, trained.feedback) if likes else history
        cold = serving.cold_start(trained, user_features(side_data.users, rated, self.rated_items), 0)
        anchors = column_of(cold, "rows")
        if likes:
            epochs, negatives = fold_in_schedule(self.iterations, self._descent().negatives)
            descent = replace(self._descent(), epochs=epochs, negatives=negatives)
            rows = serving.fold_in_likes(trained, in_context or history, anchors, descent)
        else:
            rows = serving.fold_in_ratings(trained, history, in_context, anchors, self.penalty)
        return serving.saved_columns(trained, rows, cold)

    def fold_in_items(self, features: Blocked[Block], trained: TrainedModel) -> BlockedColumns:
        cold = serving.cold_start(trained, features, 1)
        return serving.saved_columns(trained, column_of(cold, "rows"), cold)

    def scorer(self, trained: TrainedModel) -> Scorer:
        return serving.dense_scorer(trained)

    def scores(
        self,
        trained: TrainedModel,
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        if contexts is None or not trained.context:
            return self.scorer(trained).score(users, items)
        return serving.scores_in_context(trained, users, items, contexts)
