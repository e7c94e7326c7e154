"""A trained model in blocks: how one is made, and how it takes in new histories."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import Dataset, DatasetStats, count_by_user, pairs_only
from spark_rec.dataset.feedback import Feedback, unclear_marker
from spark_rec.dataset.side_columns import among, for_fold_in, kept_columns, used
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table, attach, ids_of
from spark_rec.errors import ConfigError, DataError
from spark_rec.models.base import Model, Parameters
from spark_rec.models.stopping import validate
from spark_rec.models.training import Initializer, Iterative, Loop
from spark_rec.progress import stage
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.predictions import Predictor
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.top_n import TopNRanker

log = logging.getLogger(__name__)

_SHORTEST_HISTORY = 0.5  # of what the model saw of the same users


@dataclass(frozen=True)
class TrainedModel:
    model: Model
    """With the settings that it was trained with, defaults included."""
    feedback: Feedback
    shape: DatasetStats
    seed: int
    users: Blocked[Table]
    """The columns of `Dataset.users`, and those that the model learned."""
    items: Blocked[Table]
    shared: dict[str, Any]
    schemas: tuple[Table, ...]
    """The user and the item table with no rows, which tell their types."""
    training: dict[str, Any] = field(default_factory=dict)
    """What the loop of an iterative model recorded, such as `losses`."""
    tables: dict[str, Blocked[Table]] = field(default_factory=dict)
    """As in `Parameters`."""
    table_schemas: dict[str, Table] = field(default_factory=dict)
    table_rows: dict[str, int] = field(default_factory=dict)
    extras: SideData = field(default_factory=SideData)
    """What the model knows of its extras. Only `fold_in` finds their blocks here."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """The types of the `user` and the `item` ids."""
    repeats: str = "sum"
    """The rule that merged repeated pairs in training, and so merges them in new histories."""

    @property
    def all_tables(self) -> tuple[Blocked[Table], ...]:
        return self.users, self.items, *self.tables.values()

    def inspected(self, reports: list["_Report"]) -> "TrainedModel":
        """With what each block has reported of `all_tables`."""
        schemas, rows = reports[0].schemas, sum(report.rows for report in reports)
        return replace(
            self,
            schemas=schemas[:2],
            table_schemas=dict(zip(self.tables, schemas[2:], strict=True)),
            table_rows=dict(zip(self.tables, map(int, np.asarray(rows)[2:]), strict=True)),
        )

    @property
    def context(self) -> tuple[str, ...]:
        """The names of the columns that the model knows as its context."""
        return self.extras.context

    def ranker(self, contexts: Contexts | None = None) -> TopNRanker:
        """Return what makes the model's lists, each for its user's context."""
        if contexts and self.context:
            return replace(self, users=contexts.attach(self.users)).ranker()
        fallback = popularity(self.items, self.shape.items)
        return TopNRanker(self.model.name, self.model.scorer(self), fallback, ids_of(self.items))

    def predictor(self) -> Predictor:
        scale = self.feedback.scale if self.model.learns == "ratings" else None
        return Predictor(self.model.name, partial(self.model.scores, self), scale)

    def folded_in(
        self, records: Blocked[Block], keep_others: bool = False, given: SideData | None = None
    ) -> "TrainedModel":
        """The model for the users of `records`, learned from them and from any links and features `given`.

        `keep_others` keeps the users that `records` lacks. Those who never had a history always stay.
        """
        with stage("Folding in"):
            extras = used(replace(given or SideData(), context=self.extras.context), self.model.uses)
            usable = among(records, ids_of(self.items))
            context_interactions = usable if extras.context else None
            if self.extras.context or (given and given.context):
                records, usable = pairs_only(records, self.feedback), pairs_only(usable, self.feedback)
            _check_histories(map_blocks(_compare, records, usable, self.users).total())
            extras = for_fold_in(ids_of(usable), extras, self.users, self.schemas[0])
            learned = self.model.fold_in(
                usable, replace(self, extras=replace(extras, context_interactions=context_interactions))
            )
            columns = learned | kept_columns(extras.links, extras.users)
            users = attach(map_blocks(count_by_user, usable, self.feedback), columns)
            _finite(self.model, users)
        if keep_others or self.model.uses:
            users = map_blocks(_with_others, users, self.users, keep_others)
        return replace(self, users=users)

    def with_items(self, features: Blocked[Block]) -> "TrainedModel":
        """The model with those items of `features` that it lacks."""
        new = map_blocks(
            lambda block, old: block.rows(block.ids.filter(find(block.ids, old.ids) < 0)),
            features,
            self.items,
        )
        if not (count := map_blocks(lambda block: len(block.ids), new).total()):
            return self
        blank = map_blocks(lambda block, old: old.lookup(block.ids), new, self.items)
        added = attach(blank, self.model.fold_in_items(new, self) | kept_columns(None, new))
        items = map_blocks(_with_others, added, self.items, True)
        return replace(self, items=items, shape=replace(self.shape, items=self.shape.items + count))


def check_inputs(model: Model, given: Collection[str]) -> None:
    """Refuse a model that lacks its input. `given` holds the keys that are set, such as `input.links`."""
    if model.needs and f"input.{model.needs}" not in given:
        what = (
            "a table of user and friend" if model.needs == "links" else "the columns that tell the situation"
        )
        raise ConfigError(
            f"{model.name} learns from {model.needs}, and there is no input.{model.needs}. "
            f"Set it to {what}, or use a model such as biased-mf."
        )


def check_suits(model: Model, feedback: Feedback) -> None:
    if model.learns == "ratings" and feedback.kind != "ratings":
        raise ConfigError(
            f"{model.name} learns from ratings, but the input holds {feedback.kind}. Use a ranking model "
            "such as ials or popular (`spark-rec models` lists them), or set input.feedback=ratings."
        )
    if model.learns == "ratings" and feedback.unclear_zero and feedback.scale:
        raise unclear_marker(
            "The input has far more ratings of 0 than of the next value.", 0, feedback.scale[1]
        )
    if feedback.half_life and model.learns == "ratings" and not model.chooses_target:
        raise ConfigError(
            f"input.half_life weakens old likes, and {model.name} learns from ratings, which all count. "
            "Use input.since, or a ranking model such as ials."
        )


def train(model: Model, data: Dataset, seed: int, earlier: TrainedModel | None = None) -> TrainedModel:
    check_suits(model, data.feedback)
    if model.needs_likes(data.feedback.kind) and not data.shape.likes:
        raise DataError(
            f"The input has no likes for {model.name} to learn from: every rating is below input.like_at, "
            "or no count is positive. Lower input.like_at, or set input.feedback=events."
        )
    data = data.with_side_data(model.uses)
    model = (_warm_started(model, earlier, data) if earlier else model).with_defaults(data)

    def assemble(rows: Dataset, learned: Parameters) -> TrainedModel:
        rows = learned.data or rows
        extras = rows.extras
        users = attach(rows.users, learned.users | kept_columns(extras.links, extras.users))
        items = attach(rows.items, learned.items | kept_columns(None, extras.items))
        trained = TrainedModel(
            learned.model or model, rows.feedback, rows.shape, seed, users, items, learned.shared, ()
        )
        return replace(trained, tables=learned.tables, extras=extras.bare())

    if not isinstance(model, Iterative):
        with stage(f"Training {model.name}"):
            return checked(assemble(data, model.train(data, seed)))

    record: dict[str, Any] = {"warm_start": earlier is not None}
    best = None
    if model.patience:
        with stage(f"Validating {model.name}"):
            record["validation"] = validate(model, data, seed, assemble)
        best = record["validation"]["best"]
    with stage(f"Training {model.name}"):
        loop = Loop(model, data.engine, best)
        trained = assemble(data, loop.run(model.epochs(data, seed, Initializer(data, earlier))))
        [reports] = loop.collect(map_blocks(_inspect, *trained.all_tables))
        if not all(report.finite for report in reports):
            raise model.diverged(loop.stop)
    return replace(trained.inspected(reports), training=record | {"losses": loop.losses})


def _warm_started(model: Model, earlier: TrainedModel, data: Dataset) -> Model:
    """The settings for a warm start, which takes the shape of the saved model."""
    if not isinstance(model, Iterative):
        return model.warm_started_from(earlier)
    if model.patience:
        raise ConfigError(
            "model.patience needs rows that the model has never seen, and the one in model.warm_start "
            "may have seen any of them. Remove one of the two."
        )
    keys = [key for key in model.structure if hasattr(model, key) and hasattr(earlier.model, key)]
    model = model.fill_defaults(**{key: getattr(earlier.model, key) for key in keys})
    pairs = {
        "model.name": (model.name, earlier.model.name),
        "input.feedback": (data.feedback.kind, earlier.feedback.kind),
        **{f"model.{key}": (getattr(model, key), getattr(earlier.model, key)) for key in keys},
    }
    for key, (wanted, saved) in pairs.items():
        if wanted != saved:
            raise ConfigError(
                f"{key} is {wanted}, but the model in model.warm_start has {saved}. "
                "Make them agree, or train without model.warm_start."
            )
    return model


class _Report(NamedTuple):
    finite: bool
    schemas: tuple[Table, ...]
    rows: np.ndarray


def _inspect(*parts: Table) -> _Report:
    columns = [column for part in parts for column in part.columns.values()]
    finite = all(np.isfinite(column).all() for column in columns if isinstance(column, np.ndarray))
    return _Report(finite, tuple(part.take(np.arange(0)) for part in parts), np.array(list(map(len, parts))))


def checked(trained: TrainedModel) -> TrainedModel:
    return trained.inspected(_finite(trained.model, *trained.all_tables))


def _finite(model: Model, *tables: Blocked[Table]) -> list[_Report]:
    reports = map_blocks(_inspect, *tables).collect()
    if not all(report.finite for report in reports):
        settings = ", ".join(f"model.{key}={value}" for key, value in model)
        raise ConfigError(
            f"{model.name} overflowed with {settings}. Try the defaults, or a larger model.reg."
        )
    return reports


def _compare(history: Block, usable: Block, users: Table) -> Counter[str]:
    rows = find(history.ids, users.ids)
    return Counter(
        now=int(history.matrix.sizes[rows >= 0].sum()),
        then=int(users["interactions"][rows[rows >= 0]].sum()),
        all=len(history.matrix.indices),
        usable=len(usable.matrix.indices),
    )


def _check_histories(counts: Counter[str]) -> None:
    if counts["all"] and not counts["usable"]:
        raise DataError(
            "The model knows no item of the input. Check that it is the right model and the right column."
        )
    if counts["now"] < _SHORTEST_HISTORY * counts["then"]:
        raise DataError(
            f"The input has {counts['now']:,} interactions of users who had {counts['then']:,}. "
            "It must hold each user's whole history, not only the newest rows: "
            "the lists are learned from it, and only its items count as seen."
        )
    if unknown := counts["all"] - counts["usable"]:
        log.warning("%s interactions are with items that the model does not have.", f"{unknown:,}")


def _with_others(folded: Table, saved: Table, with_history: bool) -> Table:
    others = saved.where((find(saved.ids, folded.ids) < 0) & (with_history | (saved["interactions"] == 0)))
    return Table.concat([folded, others]).sorted() if len(others) else folded
