"""A model's settings, which know how to train and to score, and the trained model that they produce."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_columns import side_columns
from spark_rec.dataset.side_data import SideData, SideSchema
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, attach, ids_of
from spark_rec.errors import ConfigError
from spark_rec.models.cost import Workload
from spark_rec.progress import stage
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.predictions import Predictor
from spark_rec.ranking.scorers.dense import DenseScorer, popularity
from spark_rec.ranking.scorers.protocols import Scorer, Scores
from spark_rec.ranking.scorers.support import MIN_RATINGS, supported
from spark_rec.ranking.top_n import TopNRanker
from spark_rec.settings import Settings

if TYPE_CHECKING:
    from spark_rec.api import DataFrame, Recommender

MAX_RANK = 2048

BlockedColumns = dict[str, Blocked[Any]]
"""Named columns, with a row for each user or each item of the data, in its order."""


@dataclass(frozen=True)
class Parameters:
    """The values that training has learned."""

    users: BlockedColumns = field(default_factory=dict)
    items: BlockedColumns = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    """JSON values that belong to no user or item, such as the mean rating."""
    tables: dict[str, Blocked[Table]] = field(default_factory=dict)
    """Further tables, such as `features`. Their ids are text, and each row is in the block of its id."""


class Model(Settings):
    """The fields of a subclass are its keys under `model.`, and its docstring's first line describes it."""

    section = "model."

    name: ClassVar[str]
    learns: ClassVar[Literal["likes", "ratings"]]
    """A model of ratings also predicts them. A model of likes only ranks."""
    chooses_target: ClassVar[bool] = False
    """Whether its `target` lets it learn from either ratings or likes."""
    personal: ClassVar[bool] = True
    """Whether users with different tastes get different orders."""
    uses: ClassVar[frozenset[str]] = frozenset()
    """The kinds of side data that it learns from: `links`, `context` or `features`."""
    needs: ClassVar[str | None] = None
    """The kind of side data that it cannot be trained without."""

    def fit(
        self,
        ratings: "DataFrame",
        *,
        seed: int = 0,
        warm_start: "str | PathLike[str] | None" = None,
        engine: dict[str, Any] | None = None,
        **input: Any,
    ) -> "Recommender":
        """Train a model with these settings, on the Spark session of `ratings`.

        Args:
            ratings: A Spark DataFrame of users and items, with optional ratings or counts and times.
            seed: The seed of every random choice. The same seed gives the same model.
            warm_start: The folder of a saved model to continue from.
            engine: Keys of the section `engine`, such as `{"blocks": 64}`.
            **input: Keys of the section `input`. `links`, `users` and `items` may be DataFrames.

        Returns:
            The trained `Recommender`.

        Raises:
            ConfigError: A setting is invalid or does not suit the data, or training diverged.
            DataError: The data cannot be read, or holds nothing to learn from.

        Example:
            >>> with sr.IALS(rank=64).fit(ratings, feedback="counts") as model:
            ...     model.recommend(top_n=10).show()
        """
        from spark_rec.api import fit

        return fit(self, ratings, seed, warm_start, engine, input)

    @property
    def width(self) -> int:
        """About how many numbers the model keeps for each user and item, for sizing the blocks."""
        return getattr(self, "rank", None) or 1

    def cost(self, workload: Workload) -> float:
        """Estimate the seconds that one core needs to train and rank, once the defaults are filled in.

        Searches budget their trials by it. The default suits SGD, with a step for each row, link and feature.
        """
        steps = workload.rows + workload.links + workload.features + workload.users + workload.items
        return getattr(self, "iterations", 1) * self.width * 4e-9 * steps

    def for_task(self, lists: bool, ratings: bool) -> Self:
        """Return the settings for a job that will ask for lists, for predicted ratings or for both."""
        return self

    def with_defaults(self, data: Dataset) -> Self:
        """Return these settings with the defaults that follow from the data filled in."""
        return self

    def fill_defaults(self, **defaults: Any) -> Self:
        """Return these settings with the given default for each one that is None."""
        return self.model_copy(
            update={key: value for key, value in defaults.items() if getattr(self, key) is None}
        )

    def train(self, data: Dataset, seed: int) -> Parameters:
        """Learn the parameters. Every model implements this, unless it overrides `trained_on`."""
        raise NotImplementedError

    def trained_on(self, data: Dataset, seed: int, earlier: "TrainedModel | None") -> "TrainedModel":
        """Fill in the defaults, train, and assemble the result. `earlier` is a model to warm-start from."""
        if earlier:
            raise ConfigError(f"{self.name} is not trained in iterations. Remove model.warm_start.")
        model = self.with_defaults(data)
        with stage(f"Training {self.name}"):
            return TrainedModel.of(model, data, seed, model.train(data, seed))

    @abstractmethod
    def fold_in(
        self, history: Blocked[Block], trained: "TrainedModel", side_data: SideData
    ) -> BlockedColumns:
        """Return the user columns for new histories, which hold only items that the model has.

        `side_data` has the links, features and contexts of those users, as far as the model uses them.
        """

    def scorer(self, trained: "TrainedModel") -> Scorer:
        """Return the scorer. The default uses the columns `factors` and `bias` and the shared `mean`."""
        if not {"factors", "bias"} & {*trained.schemas["users"].columns, *trained.schemas["items"].columns}:
            raise NotImplementedError(
                f"{self.name} learns no factors and no bias, so it must override scorer."
            )
        evidence = "likes" if self.learns == "likes" else "interactions"

        def known(table: Table) -> Table:
            return table.select("factors", "bias").where(table[evidence] > 0)

        users, items = map_blocks(known, trained.users), map_blocks(known, trained.items)
        listable = supported(trained.items, trained.min_ratings) if self.learns == "ratings" else None
        return DenseScorer(
            users, items, trained.shape.items, self.width, trained.shared.get("mean", 0.0), listable
        )

    def scores(
        self,
        trained: "TrainedModel",
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        """Score pairs as `Scorer.score` does. A context-aware model also uses each pair's context."""
        return self.scorer(trained).score(users, items)


class Inspection(NamedTuple):
    """One block's report on its parts of some named tables."""

    finite: bool
    schemas: dict[str, Table]
    rows: dict[str, int]


Collect = Callable[[Blocked[Inspection]], list[Inspection]]


@dataclass(frozen=True)
class TrainedModel:
    """The tables that a model has learned, in blocks, with all that is needed to serve and to save them."""

    model: Model
    """The settings that it was trained with, defaults included."""
    seed: int
    feedback: Feedback
    repeats: str
    """The rule that merged repeated pairs in training, and so merges them in new histories."""
    shape: DatasetStats
    side_schema: SideSchema
    users: Blocked[Table]
    """The columns of `Dataset.users`, those that the model learned, and any links and features."""
    items: Blocked[Table]
    tables: dict[str, Blocked[Table]]
    """The further tables of `Parameters`."""
    schemas: dict[str, Table]
    """An empty table with the columns and types of `users`, of `items` and of each further table."""
    table_rows: dict[str, int]
    """The number of rows of each further table."""
    shared: dict[str, Any]
    training: dict[str, Any] = field(default_factory=dict)
    """What the loop of an iterative model recorded, such as `losses`."""
    members: tuple["TrainedModel", ...] = ()
    """The sub-models of an ensemble. Score with `aligned_members`."""
    min_ratings: int = MIN_RATINGS
    """The ratings that an item needs to be listed by its prediction. It is saved with the model."""

    @classmethod
    def of(
        cls,
        model: Model,
        data: Dataset,
        seed: int,
        parameters: Parameters,
        members: tuple["TrainedModel", ...] = (),
        collect: Collect = Blocked.collect,
    ) -> "TrainedModel":
        """Assemble and check the result of training. That costs one query, which `collect` may share."""
        side_data, tables = data.side_data, parameters.tables
        users = attach(data.users, parameters.users | side_columns(side_data.links, side_data.users))
        items = attach(data.items, parameters.items | side_columns(None, side_data.items))
        schemas, rows = inspect_tables(model, {"users": users, "items": items, **tables}, collect)
        return cls(
            model=model,
            seed=seed,
            feedback=data.feedback,
            repeats=data.repeats,
            shape=data.shape,
            side_schema=side_data.schema,
            users=users,
            items=items,
            tables=tables,
            schemas=schemas,
            table_rows={name: rows[name] for name in tables},
            shared=parameters.shared,
            members=members,
        )

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The types of the `user` and the `item` ids."""
        return {"user": self.schemas["users"].ids.type, "item": self.schemas["items"].ids.type}

    @property
    def context(self) -> tuple[str, ...]:
        """The names of the columns that the model knows as its context."""
        return self.side_schema.context

    def aligned_members(self) -> list["TrainedModel"]:
        """Return the members, each with exactly the ensemble's users and items, and with their columns.

        A member gets blank rows for ids that it does not know, such as users who only have links. It keeps
        its own counts of the items, which tell the ones that it was trained on.
        """

        def users(own: Table, ensemble: Table) -> Table:
            return own.lookup(ensemble.ids).with_columns(ensemble.columns)

        def items(own: Table, ensemble: Table) -> Table:
            return ensemble.with_columns(own.lookup(ensemble.ids).columns)

        return [
            replace(
                member,
                users=map_blocks(users, member.users, self.users),
                items=map_blocks(items, member.items, self.items),
            )
            for member in self.members
        ]

    def ranker(self, contexts: Contexts | None = None) -> TopNRanker:
        """Return the ranker that makes the model's lists, each for its user's context."""
        if contexts and self.context:
            return replace(self, users=contexts.attach(self.users)).ranker()
        fallback = popularity(self.items, self.shape.items)
        return TopNRanker(self.model.name, self.model.scorer(self), fallback, ids_of(self.items))

    def predictor(self) -> Predictor:
        scale = self.feedback.scale if self.model.learns == "ratings" else None
        return Predictor(self.model.name, partial(self.model.scores, self), scale)


def inspect_tables(
    model: Model, tables: Mapping[str, Blocked[Table]], collect: Collect = Blocked.collect
) -> tuple[dict[str, Table], dict[str, int]]:
    """Return each table's schema and number of rows, and refuse a model whose numbers are not finite."""
    reports = collect(map_blocks(_inspect, list(tables), *tables.values()))
    if not all(report.finite for report in reports):
        settings = ", ".join(f"model.{key}={value}" for key, value in model)
        raise ConfigError(
            f"{model.name} overflowed with {settings}. Try the defaults, or a larger model.reg."
        )
    return reports[0].schemas, {name: sum(report.rows[name] for report in reports) for name in tables}


def _inspect(names: list[str], *parts: Table) -> Inspection:
    columns = [column for part in parts for column in part.columns.values()]
    tables = dict(zip(names, parts, strict=True))
    return Inspection(
        all(np.isfinite(column).all() for column in columns if isinstance(column, np.ndarray)),
        {name: table.take(np.arange(0)) for name, table in tables.items()},
        {name: len(table) for name, table in tables.items()},
    )
