"""The model that chooses and blends the others. With w a member's weight and s its score, it ranks by

    sum over the members that learn likes of w s / (the spread of s over users' best items)

mixed with popularity for the users whom that does not serve better. It predicts the weighted mean of the
members that learn ratings.

Caruana et al., "Ensemble Selection from Libraries of Models", ICML 2004.
"""

import logging
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Annotated, Literal, Self

import pyarrow as pa
from pydantic import Field, PositiveInt, PrivateAttr, field_validator

from spark_rec.auto.blending import DEPTH, spread_of, spread_sums
from spark_rec.auto.long_histories import LongHistories
from spark_rec.auto.members import Member, train_member
from spark_rec.auto.portfolio import Target
from spark_rec.auto.scorer import EnsembleScorer, Popularity
from spark_rec.auto.search import Choice, choose
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks, sum_of
from spark_rec.engine.tables import ids_of
from spark_rec.errors import ConfigError
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.target import Targeted
from spark_rec.models.training import check_warm_start
from spark_rec.progress import stage
from spark_rec.ranking.scorers.blend import weighted_scores
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Scorer, Scores

log = logging.getLogger(__name__)

_USUAL_WIDTH = 128
_SPREAD_USERS = 2000  # about how many users' lists a member's spread is measured on


class Auto(Targeted):
    """Tries the models that suit the data, tunes them lightly, and blends the best."""

    name = "auto"
    uses = frozenset({"links", "context", "features"})

    target: Literal["likes", "ratings"] | None = None
    """With `likes`, the model only ranks. Default: what the command needs, and for `train`, ratings too if
    the input has them."""
    effort: float = Field(1.0, ge=0, le=100)
    """Scales the work that the search may spend. With 0, a sound default is taken without one."""
    members: list[Member] | None = Field(None, min_length=1)
    """The models to blend, each a table of `name`, `weight` and `settings`. Default: found by the search."""
    popularity: list[tuple[PositiveInt, Annotated[float, Field(ge=0, le=1)]]] | None = None
    """Pairs of a user's number of likes and popularity's weight from there upward: `[[1, 1], [5, 0]]` gives
    only popular items to users with under five. Default: found by the search, and 0 with `members`."""
    max_history: int | None = Field(None, ge=1)
    """A user with more items than this, such as a crawler, is served but not learned from. Default: far
    above the histories of all but a few users, and no limit with `members`."""

    _for_lists: bool = PrivateAttr(True)

    @field_validator("popularity")
    @classmethod
    def _rises(cls, steps: list[tuple[int, float]] | None) -> list[tuple[int, float]] | None:
        if steps and any(earlier[0] >= later[0] for earlier, later in pairwise(steps)):
            raise ValueError("The numbers of likes must rise from pair to pair")
        return steps

    @property
    def width(self) -> int:
        return sum(member.model.width for member in self.members) if self.members else _USUAL_WIDTH

    def for_task(self, lists: bool, ratings: bool) -> Self:
        model = self._with_target("ratings" if ratings else "likes").model_copy()
        model._for_lists = lists or model.target == "likes"
        return model

    def with_defaults(self, data: Dataset) -> Self:
        return self._with_target("ratings" if data.feedback.kind == "ratings" else "likes")

    def _with_target(self, default: Target) -> Self:
        """Return these settings with a target. Any given members decide it, after each has chosen its own."""
        if not self.members:
            return self.fill_defaults(target=default)
        members = [member.with_target(self.target or default) for member in self.members]
        rates = any(member.model.learns == "ratings" for member in members)
        return self.model_copy(update={"members": members, "target": "ratings" if rates else "likes"})

    def trained_on(self, data: Dataset, seed: int, earlier: TrainedModel | None) -> TrainedModel:
        if earlier:
            # The saved choice has settings that followed from the old data, so it is not kept.
            check_warm_start("model.name", self.name, earlier.model.name)
            log.warning(
                "auto starts afresh, whatever model.warm_start holds. To skip its search, run the saved "
                "model's job.toml. To go on from saved factors, name a model such as ials."
            )
        with stage(f"Training {self.name}"):
            return self.with_defaults(data)._train_ensemble(data.original or data, seed)

    def _train_ensemble(self, data: Dataset, seed: int) -> TrainedModel:
        unlimited = self.members and not self.max_history
        long = LongHistories(None, 0, data) if unlimited else LongHistories.of(data, self.max_history)
        choices = [] if self.members else self._choices(long.rest, seed)
        members = self.members or [member for choice in choices for member in choice.members]
        floor = dict(self.popularity or (choices[0].floor if choices else {}))
        if floor and not any(member.model.learns == "likes" for member in members):
            raise ConfigError(
                "model.popularity needs a member that learns likes. Add one such as ials, or remove it."
            )
        trained = [train_member(member.model, long.rest, seed) for member in members]
        weights = [member.weight for member in members]
        factors, popularity_factor = _factors(trained, weights, any(floor.values()), long.rest, seed)
        notes = {
            "auto": [choice.notes for choice in choices],
            "members": [{"model": member.model.name, "training": member.training} for member in trained],
            "users_over_max_history": long.count,
        }
        pinned = type(self)(
            target=self.target,
            effort=self.effort,
            members=[
                Member.of(member.model, weight) for member, weight in zip(trained, weights, strict=True)
            ],
            popularity=list(floor.items()) or None,
            max_history=long.limit,
        )
        shared = {"member_factors": factors, "notes": notes, "popularity_factor": popularity_factor}
        data, trained = _with_side_data_of(trained, data), list(map(long.folded_into, trained))
        return TrainedModel.of(pinned, data, seed, Parameters(shared=shared), tuple(trained))

    def _choices(self, data: Dataset, seed: int) -> list[Choice]:
        """Search for members. A model of ratings may be saved and asked for lists, so it gets rankers too."""
        effort = self.effort * self._for_lists
        floor = None if self.popularity is None else dict(self.popularity)
        lists = [choose(data, "likes", effort, seed, floor)] if data.shape.likes else []
        return lists + ([choose(data, "ratings", self.effort, seed)] if self.target == "ratings" else [])

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Return no columns. An ensemble's parameters are its members', which fold users in themselves."""
        return {}

    def scorer(self, trained: TrainedModel) -> Scorer:
        """Blend the members that learn likes. If there is none, the heaviest member makes the lists."""
        ranking = _weighted_members(trained, "likes") or [max(_weighted_members(trained), key=itemgetter(0))]
        scorers = [(factor, member.model.scorer(member)) for factor, member in ranking]
        return EnsembleScorer(scorers, self._popular_part(trained))

    def scores(
        self,
        trained: TrainedModel,
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        members = _weighted_members(trained, self.target)
        scores = [member.predictor().scores(users, items, contexts) for _, member in members]
        total = weighted_scores([factor for factor, _ in members], scores)
        popular = self._popular_part(trained) if self.target == "likes" else None
        return popular.mixed(total, users, items) if popular else total

    def _popular_part(self, trained: TrainedModel) -> Popularity | None:
        floor = dict(self.popularity or ())
        if not any(floor.values()):
            return None
        counts = popularity(trained.items, trained.shape.items)
        return Popularity.of(floor, trained.users, counts, trained.shared["popularity_factor"])


def _weighted_members(trained: TrainedModel, learns: str | None = None) -> list[tuple[float, TrainedModel]]:
    """Return the members that learn this target, each after the factor that its scores are multiplied by."""
    pairs = zip(trained.shared["member_factors"], trained.aligned_members(), strict=True)
    return [(factor, member) for factor, member in pairs if learns in (None, member.model.learns)]


def _with_side_data_of(members: Sequence[TrainedModel], data: Dataset) -> Dataset:
    return data.with_side_data(frozenset().union(*(member.model.uses for member in members)))


def _factors(
    members: Sequence[TrainedModel], weights: Sequence[float], with_popularity: bool, data: Dataset, seed: int
) -> tuple[list[float], float]:
    """Return what each member's scores are multiplied by, and the same for popularity if it is mixed in.

    A blend's lists are on the scale of its first member.
    """
    kinds = [member.model.learns for member in members]
    totals = {kind: sum(w for w, own in zip(weights, kinds, strict=True) if own == kind) for kind in kinds}
    factors = [weight / totals[kind] for weight, kind in zip(weights, kinds, strict=True)]
    ranking = [place for place, kind in enumerate(kinds) if kind == "likes"]
    if len(ranking) < 2 and not with_popularity:
        return factors, 0.0
    seen = _with_side_data_of(members, data)
    share = _SPREAD_USERS / seen.shape.users
    sample = map_blocks(
        lambda block: block.where(user_sample_mask(block, share, seed)).trimmed(), seen.history
    )
    scorers = [(members[place].model.scorer(members[place]), members[place].items) for place in ranking]
    if with_popularity:
        scorers.append((popularity(data.items, data.shape.items), data.items))
    sums = [map_blocks(spread_sums, scorer.rank(sample, ids_of(items), DEPTH)) for scorer, items in scorers]
    spreads = [spread_of(sum_of(parts)) for parts in data.engine.collect(*sums)]
    for place, spread in zip(ranking, spreads, strict=False):
        factors[place] *= spreads[0] / spread
    return factors, spreads[0] / spreads[-1] if with_popularity else 0.0
