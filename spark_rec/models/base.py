"""What every model is: its settings, and a training program on the engine's blocks."""

from abc import abstractmethod
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import pyarrow as pa

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError
from spark_rec.models.cost import Workload
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scorer, Scores
from spark_rec.ranking.scorers.support import supported
from spark_rec.settings import Settings

if TYPE_CHECKING:
    from spark_rec.api import DataFrame, Recommender
    from spark_rec.models.trained import TrainedModel

MAX_RANK = 2048

Learned = dict[str, Blocked[Any]]
"""Named columns, with a row for each user or each item of the data, in its order."""


@dataclass(frozen=True)
class Parameters:
    users: Learned = field(default_factory=dict)
    items: Learned = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    """What belongs to no user or item, as JSON values."""
    tables: dict[str, Blocked[Table]] = field(default_factory=dict)
    """Further tables, such as `features`. Their ids are text, and each stands in the block where it lives."""
    model: "Model | None" = None
    """The settings, where training has settled some."""
    data: Dataset | None = None
    """What the columns line up with, where training has found no use for some of the extras."""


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
    """Which of `links`, `context` and `features` it learns from."""
    needs: ClassVar[str | None] = None
    """The one of those that it is refused without."""

    def fit(
        self,
        ratings: "DataFrame",
        *,
        seed: int = 0,
        warm_start: "str | PathLike[str] | None" = None,
        engine: dict[str, Any] | None = None,
        **input: Any,
    ) -> "Recommender":
        """Train on the session of `ratings`. `engine` and `input` take those sections' keys.

        `links`, `users` and `items` may be DataFrames.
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
        """These settings, for a job that will ask for lists, for predicted ratings or for both."""
        return self

    def needs_likes(self, feedback: str) -> bool:
        """Whether it has nothing to learn from feedback of this kind unless some of it is likes."""
        return self.learns == "likes"

    def warm_started_from(self, earlier: "TrainedModel") -> Self:
        """These settings, for a warm start from `earlier`."""
        raise ConfigError(f"{self.name} is not trained in iterations. Remove model.warm_start.")

    def with_defaults(self, data: Dataset) -> Self:
        """These settings, with those that follow from the data filled in."""
        return self

    def fill_defaults(self, **defaults: Any) -> Self:
        """These settings, with a default for each that is None."""
        return self.model_copy(
            update={key: value for key, value in defaults.items() if getattr(self, key) is None}
        )

    @abstractmethod
    def train(self, data: Dataset, seed: int) -> Parameters: ...

    @abstractmethod
    def fold_in(self, history: Blocked[Block], trained: "TrainedModel") -> Learned:
        """The user columns for new histories, which hold only items that the model has."""

    def fold_in_items(self, features: Blocked[Block], trained: "TrainedModel") -> Learned:
        """For a model that uses features: the item columns for new items, which have nothing else."""
        raise NotImplementedError

    def scores(
        self,
        trained: "TrainedModel",
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        """As `Scorer.score`, with the context of each pair."""
        return self.scorer(trained).score(users, items)

    def scorer(self, trained: "TrainedModel") -> Scorer:
        """By default, from the columns `factors` and `bias` and the shared `mean`, where they exist."""
        evidence = "likes" if self.learns == "likes" else "interactions"

        def known(table: Table) -> Table:
            return table.select("factors", "bias").where(table[evidence] > 0)

        users, items = map_blocks(known, trained.users), map_blocks(known, trained.items)
        listable = supported(trained.items) if self.learns == "ratings" else None
        return DenseScorer(
            users, items, trained.shape.items, self.width, trained.shared.get("mean", 0.0), listable
        )
