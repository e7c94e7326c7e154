"""A trained model with the histories that it serves: the programs behind the commands and the Python API."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.history import History
from spark_rec.dataset.side_columns import used, with_ids_of
from spark_rec.dataset.side_data import SideData, SideTables, union
from spark_rec.engine.blocks import Block, Entries, by_pair
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table, ids_of
from spark_rec.errors import ConfigError, DataError
from spark_rec.models.base import Model
from spark_rec.models.trained import TrainedModel, train
from spark_rec.progress import stage
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.output import Output
from spark_rec.ranking.predictions import Pairs
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.protocols import Role
from spark_rec.ranking.settings import RecommendSettings, SimilarSettings
from spark_rec.ranking.similar import similar_lists, similar_table

_NEARLY_ALL = 0.9  # of a model's users; some will have closed their accounts


@dataclass(frozen=True)
class Fitted:
    trained: TrainedModel
    history: Blocked[Block] | None
    """An entry for each pair, as in `History.pairs`. None for a saved model that came without one."""
    types: dict[str, pa.DataType]
    """Of the `user` and the `item` ids."""
    repeats: str
    """How repeats were settled in training, and so how they are settled in new histories."""
    given: SideData = field(default_factory=SideData)
    """Links and features that came with a saved model, for the users that are folded in."""

    @classmethod
    def of(cls, trained: TrainedModel, history: Blocked[Block] | None) -> "Fitted":
        return cls(trained, history, trained.types, trained.repeats)

    def with_extras(self, tables: SideTables, history: History | None) -> "Fitted":
        """The model with the new items of `tables`, ready for their new users."""
        trained = self.trained
        if not (tables.links or tables.users or tables.items):
            return replace(self, given=SideData(context=tables.context))
        seen = (
            history.blocks(trained.users.engine)
            if history
            else map_blocks(_nothing, trained.users, trained.items)
        )
        given = tables.blocks(seen, [ids_of(trained.users), ids_of(trained.items)])
        trained = replace(trained, extras=replace(trained.extras, titles=given.titles, counts=given.counts))
        given = replace(used(given, trained.model.uses), context=tables.context)
        if given.items and given.new_items:
            trained = trained.with_items(given.items)
        return replace(self, trained=trained, given=given)

    def serving(self, history: History | None, keep_others: bool = False) -> "Fitted":
        """The model with the users of `history` folded in, and those who have only links or features."""
        trained, given = self.trained, self.given
        if history is None and not (given.links or given.users):
            return self
        seen: Blocked[Block] | None
        if history:
            history = replace(history, repeats=self.repeats)
            records, seen = history.views(trained.users.engine)
            seen = seen or (map_blocks(by_pair, records, self.repeats) if given.context else records)
            history.log_pairs(seen)
        else:
            records, seen, keep_others = (
                map_blocks(_nothing, trained.users, trained.items),
                self.history,
                True,
            )
        if given.links or given.users:
            listed = with_ids_of(ids_of(records), given.links, given.users)
            records = map_blocks(_with_newcomers, records, listed, trained.users)
        folded = trained.folded_in(records, keep_others, given)
        if seen and trained.model.uses and (history is None or (not keep_others and _has_all(seen, trained))):
            seen = map_blocks(_with_rows, seen, folded.users)
        return replace(self, trained=folded, history=seen)

    def recommend(self, history: History | None, settings: RecommendSettings, filters: Filters) -> Output:
        check_answers(self.trained.model, "recommend", settings)
        trained, seen = self._with_histories(history, filters, "recommend")
        with stage("Ranking"):
            likes = map_blocks(only_likes, seen, trained.feedback) if settings.explain else None
            return trained.ranker().recommend(
                map_blocks(Block.only_seen, seen), settings, filters, self.types, likes
            )

    def audiences(self, history: History | None, settings: RecommendSettings, filters: Filters) -> Output:
        check_answers(self.trained.model, "audiences", settings)
        trained, seen = self._with_histories(history, filters, "audiences")
        with stage("Ranking"):
            seen = map_blocks(Block.only_seen, seen)
            return trained.ranker().audiences(seen, trained.users, settings, filters, self.types)

    def similar(
        self, history: History | None, settings: RecommendSettings, filters: Filters, of: SimilarSettings
    ) -> Output:
        check_answers(self.trained.model, "similar", settings)
        role: Role = "user" if of.of == "users" else "item"
        # The training users stay the candidates, whoever is folded in.
        served = self.serving(history if role == "user" else None, keep_others=True)
        trained = served.trained
        with stage("Ranking"):
            ids = ids_of(getattr(trained, of.of))
            ranked = similar_lists(trained.model.scorer(trained), role, ids, settings.top_n, filters)
            if role == "user":
                if history and served.history:
                    ranked = map_blocks(RankedLists.only, ranked, ids_of(served.history))
                ranked = filters.requested(ranked)
            return similar_table(ranked, role, self.types[role])

    def predict(self, history: History | None, pairs: Pairs) -> Output:
        trained = self.serving(history, keep_others=True).trained
        with stage("Predicting"):
            return trained.predictor().predict(trained.users.engine, pairs)

    def _with_histories(
        self, history: History | None, filters: Filters, method: str
    ) -> tuple[TrainedModel, Blocked[Block]]:
        served = self.serving(history)
        if served.history is None:
            raise ConfigError(
                f"This saved model holds no histories. Pass them, as in {method}(ratings=frame)."
            )
        trained = served.trained
        if filters.contexts:
            trained = replace(trained, users=filters.contexts.attach(trained.users))
        return trained, served.history


def _has_all(seen: Blocked[Block], trained: TrainedModel) -> bool:
    """Whether these are everyone's histories. Only then is a user who is missing known to have none."""

    def count(block: Block, users: Table) -> np.ndarray:
        raters = users.ids.filter(users["interactions"] > 0)
        return np.array([np.count_nonzero(find(raters, block.ids) >= 0), len(raters)])

    present, raters = map_blocks(count, seen, trained.users).total()
    return bool(present >= _NEARLY_ALL * raters)


def _nothing(users: Table, items: Table) -> Block:
    none = np.empty(0, np.int32)
    cells = Entries(
        users.ids[:0], items.ids[:0], none, none, contexts=pa.array([], pa.string()).dictionary_encode()
    )
    return Block.assemble([cells])


def _with_newcomers(records: Block, listed: pa.Array, known: Table) -> Block:
    """A known user whose history is not in `records` is not to be learned again without it."""
    return records.rows(
        union(records.ids, listed.filter(known.select("interactions").lookup(listed)["interactions"] == 0))
    )


def _with_rows(seen: Block, others: Block | Table) -> Block:
    return seen.rows(union(seen.ids, others.ids))


def check_answers(model: Model, command: str, settings: RecommendSettings) -> None:
    """Refuse a question that means nothing for this model. It needs no data."""
    asked = "recommend.explain" if command == "recommend" and settings.explain else command
    if asked in ("recommend.explain", "similar", "audiences") and not model.personal:
        raise ConfigError(
            f"{asked} needs a model of tastes, and {model.name} gives everyone the same order. "
            "Use one such as item-knn or ials."
        )


def fit(
    engine: Engine,
    model: Model,
    history: History,
    seed: int,
    earlier: Fitted | None = None,
    tables: SideTables | None = None,
) -> Fitted:
    """`earlier` is a model to start from."""
    if earlier and earlier.types != history.types:
        raise ConfigError(
            "The model in model.warm_start has ids of other types than the input. Train without it."
        )
    with stage("Building blocks"):
        records, seen = history.views(engine)
        data = Dataset.of(records, history.feedback, tables.blocks(seen or records) if tables else None)
    if seen:
        history.log_pairs(seen)
    else:
        history.log_counts(data.shape.users, data.shape.items, data.shape.interactions)
    if not data.shape.interactions:
        raise DataError(
            "No row is left to train on. Check input.since, input.until, input.min_user_rows and "
            "input.min_item_rows."
        )
    trained, seen = train(model, data, seed, earlier.trained if earlier else None), seen or data.history
    if model.uses & data.extras.kinds:
        seen = map_blocks(_with_rows, seen, trained.users)
    return Fitted.of(replace(trained, types=history.types, repeats=history.repeats), seen)
