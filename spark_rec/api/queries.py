"""The tables that can be asked of a model: what each one reads, and how it is computed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow as pa

from spark_rec.api.arguments import Tables
from spark_rec.api.serving import Seen, fold_in
from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.pairs import read_pairs
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.dataset import only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.sizing import list_width
from spark_rec.engine.tables import ids_of
from spark_rec.errors import ConfigError
from spark_rec.models.base import Model, TrainedModel
from spark_rec.progress import stage
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.output import Output
from spark_rec.ranking.predictions import Pairs
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.protocols import Role
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.ranking.similar import similar_lists, similar_table
from spark_rec.spark.execution.runner import Runner

log = logging.getLogger(__name__)

TableName = Literal["recommendations", "audiences", "similar_items", "similar_users", "predictions"]


@dataclass(frozen=True)
class Query:
    """A request for one table. `read` fills in its `filters`, or for predictions its `pairs`."""

    table: TableName
    settings: RecommendSettings = field(default_factory=RecommendSettings)
    filters: Filters = field(default_factory=Filters)
    pairs: Pairs | None = None

    @property
    def method(self) -> str:
        """The name of the method that asks for this table, for messages."""
        return {"recommendations": "recommend", "predictions": "predict"}.get(self.table, self.table)

    @property
    def is_lists(self) -> bool:
        return self.table != "predictions"

    @property
    def width(self) -> int:
        """About how many numbers the result has for each user or item, for sizing the blocks."""
        return list_width(self.settings.top_n) if self.is_lists else 0

    def read(
        self,
        runner: Runner,
        tables: Tables,
        settings: InputSettings,
        model: Model,
        feedback: Feedback,
        types: dict[str, pa.DataType],
        context: Sequence[str],
    ) -> "Query":
        """Return this query with its tables read, for a model with these id `types` and `context` columns."""
        check_personalized(model, self.method, self.settings)
        if self.is_lists:
            filters = read_filters(runner, tables, settings, types, self.settings, context)
            return replace(self, filters=filters)
        if feedback.kind == "ratings" and model.learns == "likes":
            log.warning(
                "This %s only ranks, so its predictions are scores, not ratings. For ratings, train the "
                "default model, auto, or one such as biased-mf.",
                model.name,
            )
        return replace(self, pairs=read_pairs(runner, tables["predict.pairs"], settings, types, context))

    def answer(
        self, trained: TrainedModel, seen: Seen, side_data: SideData, history: History | None
    ) -> tuple[Output, TrainedModel, Seen]:
        """Fold in `history`, and return the table with the model and the seen pairs that it came from."""
        history = None if self.table == "similar_items" else history
        # Lists are for the users of `history` alone. Other tables may name any of the model's users.
        keep_others = self.table not in ("recommendations", "audiences")
        trained, seen = fold_in(trained, seen, side_data, history, keep_others)
        with stage("Ranking" if self.is_lists else "Predicting"):
            if self.pairs:
                output = trained.predictor().predict(trained.users.engine, self.pairs)
            elif self.table in ("similar_items", "similar_users"):
                output = self._similar(trained, seen if history else None)
            else:
                output = self._top_n(trained, seen)
        return output, trained, seen

    def _top_n(self, trained: TrainedModel, seen: Seen) -> Output:
        settings, filters = self.settings, self.filters
        if seen is None:
            raise ConfigError(
                f"This saved model holds no histories. Pass them, as in {self.method}(ratings=frame)."
            )
        if filters.contexts:
            trained = replace(trained, users=filters.contexts.attach(trained.users))
        excluded = map_blocks(Block.only_seen, seen)
        if self.table == "audiences":
            return trained.ranker().audiences(excluded, trained.users, settings, filters, trained.types)
        likes = map_blocks(only_likes, seen, trained.feedback) if settings.explain else None
        return trained.ranker().recommend(excluded, settings, filters, trained.types, likes)

    def _similar(self, trained: TrainedModel, folded_in: Seen) -> Output:
        """If some users were `folded_in`, only they get lists. The training users stay the candidates."""
        role: Role = "user" if self.table == "similar_users" else "item"
        ids = ids_of(trained.users if role == "user" else trained.items)
        ranked = similar_lists(trained.model.scorer(trained), role, ids, self.settings.top_n, self.filters)
        if folded_in:
            ranked = map_blocks(RankedLists.only, ranked, ids_of(folded_in))
        if role == "user":
            ranked = self.filters.requested(ranked)
        return similar_table(ranked, role, trained.types[role])


def check_personalized(model: Model, command: str, settings: RecommendSettings) -> None:
    """Refuse a command or a method that means nothing for this model. The check needs no data."""
    asked = "recommend.explain" if command == "recommend" and settings.explain else command
    if asked not in ("train", "recommend", "predict") and not model.personal:
        raise ConfigError(
            f"{asked} needs a model of tastes, and {model.name} gives everyone the same order. "
            "Use one such as item-knn or ials."
        )
