"""The model that chooses and blends the others. With w a member's weight and s its score, it ranks by

    sum over the members that learn likes of w s / (the spread of s over users' best items)

mixed with popularity for the users whom that does not serve better. It predicts the weighted mean of the
members that learn ratings.

Caruana et al., "Ensemble Selection from Libraries of Models", ICML 2004.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal, Self

import pyarrow as pa
from pydantic import Field, PositiveInt, PrivateAttr, field_validator

from spark_rec.auto.blending import DEPTH, spread_of, spread_sums
from spark_rec.auto.long_histories import LongHistories
from spark_rec.auto.members import Member, MemberLayout, packed, train_member, unpacked
from spark_rec.auto.portfolio import Target
from spark_rec.auto.scorer import EnsembleScorer, Popularity
from spark_rec.auto.search import Choice, choose
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks, sum_of
from spark_rec.engine.tables import ids_of
from spark_rec.errors import ConfigError
from spark_rec.models.base import Learned, Parameters
from spark_rec.models.target import Targeted
from spark_rec.models.trained import TrainedModel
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
        model = self._learning("ratings" if ratings else "likes").model_copy()
        model._for_lists = lists or model.target == "likes"
        return model

    def needs_likes(self, feedback: str) -> bool:
        return not self.members and super().needs_likes(feedback)

    def warm_started_from(self, earlier: TrainedModel) -> Self:
        """The saved choice has settings that followed from the old data, so it is not kept."""
        if not isinstance(earlier.model, Auto):
            raise ConfigError(
                f"model.name is auto, but the model in model.warm_start has {earlier.model.name}. "
                "Make them agree, or train without model.warm_start."
            )
        log.warning(
            "auto starts afresh, whatever model.warm_start holds. To skip its search, run the saved model's "
            "job.toml. To go on from saved factors, name a model such as ials."
        )
        return self

    def with_defaults(self, data: Dataset) -> Self:
        return self._learning("ratings" if data.feedback.kind == "ratings" else "likes")

    def _learning(self, default: Target) -> Self:
        """With the target settled. Given members decide it, once those that have the choice have taken it."""
        if not self.members:
            return self.fill_defaults(target=default)
        members = [member.learning(self.target or default) for member in self.members]
        rates = any(member.model.learns == "ratings" for member in members)
        return self.model_copy(update={"members": members, "target": "ratings" if rates else "likes"})

    def train(self, data: Dataset, seed: int) -> Parameters:
        data = data.plain or data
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
        factors, of_popularity = _factors(trained, weights, any(floor.values()), long.rest, seed)
        data = _seen_by(trained, data)
        learned = packed(list(map(long.folded_into, trained)), factors, data, partial=long.count > 0)
        settled = [Member.of(own.model, weight) for own, weight in zip(trained, weights, strict=True)]
        notes = {
            "auto": [each.notes for each in choices],
            "members": [{"model": own.model.name, "training": own.training} for own in trained],
            "users_over_max_history": long.count,
        }
        pinned = {"members": settled, "popularity": list(floor.items()) or None, "max_history": long.limit}
        return replace(
            learned,
            shared=learned.shared | {"notes": notes, "popularity_factor": of_popularity},
            model=type(self)(target=self.target, effort=self.effort, **pinned),
            data=data,
        )

    def _choices(self, data: Dataset, seed: int) -> list[Choice]:
        """A model that is trained to predict may be saved and asked for lists, so it always has some."""
        effort = self.effort * self._for_lists
        floor = None if self.popularity is None else dict(self.popularity)
        lists = [choose(data, "likes", effort, seed, floor)] if data.shape.likes else []
        return lists + ([choose(data, "ratings", self.effort, seed)] if self.target == "ratings" else [])

    def fold_in(self, history: Blocked[Block], trained: TrainedModel) -> Learned:
        return {
            layout.users[name]: column
            for layout, member in self._members(trained)
            for name, column in member.model.fold_in(history, member).items()
        }

    def fold_in_items(self, features: Blocked[Block], trained: TrainedModel) -> Learned:
        return {
            layout.items[name]: column
            for layout, member in self._members(trained)
            if "features" in member.model.uses
            for name, column in member.model.fold_in_items(features, member).items()
        }

    def scorer(self, trained: TrainedModel) -> Scorer:
        """With no member that learns likes, lists are those of the heaviest one."""
        ranking = self._members(trained, "likes") or [
            max(self._members(trained), key=lambda pair: pair[0].factor)
        ]
        scorers = [(layout.factor, member.model.scorer(member)) for layout, member in ranking]
        return EnsembleScorer(scorers, self._popular_part(trained))

    def scores(
        self,
        trained: TrainedModel,
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        members = self._members(trained, self.target)
        scores = [member.predictor().scores(users, items, contexts) for _, member in members]
        total = weighted_scores([layout.factor for layout, _ in members], scores)
        popular = self._popular_part(trained) if self.target == "likes" else None
        return popular.mixed(total, users, items) if popular else total

    def _popular_part(self, trained: TrainedModel) -> Popularity | None:
        floor = dict(self.popularity or ())
        if not any(floor.values()):
            return None
        counts = popularity(trained.items, trained.shape.items)
        return Popularity.of(floor, trained.users, counts, trained.shared["popularity_factor"])

    def _members(
        self, trained: TrainedModel, learns: str | None = None
    ) -> list[tuple[MemberLayout, TrainedModel]]:
        assert self.members
        return [pair for pair in unpacked(self.members, trained) if learns in (None, pair[1].model.learns)]


def _seen_by(members: Sequence[TrainedModel], data: Dataset) -> Dataset:
    return data.with_side_data(frozenset().union(*(member.model.uses for member in members)))


def _factors(
    members: Sequence[TrainedModel], weights: Sequence[float], floored: bool, data: Dataset, seed: int
) -> tuple[list[float], float]:
    """What each member's scores are multiplied by, and the same for popularity's if the lists are `floored`.

    A blend's lists are on the scale of its first member.
    """
    kinds = [member.model.learns for member in members]
    totals = {kind: sum(w for w, own in zip(weights, kinds, strict=True) if own == kind) for kind in kinds}
    factors = [weight / totals[kind] for weight, kind in zip(weights, kinds, strict=True)]
    ranking = [place for place, kind in enumerate(kinds) if kind == "likes"]
    if len(ranking) < 2 and not floored:
        return factors, 0.0
    seen = _seen_by(members, data)
    share = _SPREAD_USERS / seen.shape.users
    sample = map_blocks(
        lambda block: block.where(user_sample_mask(block, share, seed)).trimmed(), seen.history
    )
    scorers = [(members[place].model.scorer(members[place]), members[place].items) for place in ranking]
    if floored:
        scorers.append((popularity(data.items, data.shape.items), data.items))
    sums = [map_blocks(spread_sums, scorer.rank(sample, ids_of(items), DEPTH)) for scorer, items in scorers]
    spreads = [spread_of(sum_of(parts)) for parts in data.engine.collect(*sums)]
    for place, spread in zip(ranking, spreads, strict=False):
        factors[place] *= spreads[0] / spread
    return factors, spreads[0] / spreads[-1] if floored else 0.0
