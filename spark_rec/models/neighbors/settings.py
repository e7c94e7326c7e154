"""The settings that the neighborhood models share, and their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.feedback import Feedback
from spark_rec.errors import ConfigError
from spark_rec.models.base import Model
from spark_rec.models.cost import Workload
from spark_rec.models.neighbors.measures import DEFINITIONS, Measure, Similarity, Weighting, needs_ratings
from spark_rec.models.target import Targeted
from spark_rec.ranges import Around, Between
from spark_rec.ranking.scorers.protocols import Role

_LARGE = 2_000_000  # interactions


def item_neighbors(shape: DatasetStats) -> int:
    """Return the default number of an item's neighbors. More give slightly better lists, but cost time."""
    return 100 if shape.interactions > _LARGE else 300


class JoinSettings(Model):
    """The limits that every model on the block join has."""

    max_history: int = Field(10_000, ge=1)
    """A user with more items than this, such as a crawler, is served but links no pair of items."""
    max_pairs: float = Field(5e12, gt=0)
    """Refuse to train if comparing all pairs would take more steps than this."""

    @property
    def width(self) -> int:
        return getattr(self, "neighbors", None) or 100

    def join_cost(self, role: Role, workload: Workload) -> float:
        """Return the `cost` of finding the neighbors of all users or all items, and of ranking by them."""
        if role == "user":
            comparing, rows = 2e-9 * workload.user_pairs, workload.users
        else:
            comparing, rows = 1.5e-9 * workload.item_pairs, workload.items
        return comparing + self.width * (1.2e-7 * rows + 1.2e-9 * workload.rows)


class KnnSettings(JoinSettings, Targeted):
    similarity: Similarity | None = None
    """Default: lists compare likes by a weighted cosine, and predictions use pearson-baseline."""
    neighbors: Annotated[int | None, Between(10, 500, step=3)] = Field(None, ge=0, le=100_000)
    """How many neighbors count; 0 is all that pass the threshold. Default: 40 with a named similarity."""
    threshold: float = 0.0
    """A neighbor's similarity must be above this, after every weighting."""
    selection: Literal["per-item", "fixed"] = "per-item"
    """For predictions: the nearest among those who rated the target, or those of the nearest who did."""
    center: Literal["none", "mean", "baseline"] | None = None
    """What neighbors' ratings deviate from. Default: baseline with pearson-baseline, and otherwise mean."""
    weighting: Weighting | None = None
    """Counts a shared item (or user) less if it is common, or if all rate it alike. Default: none with a
    named similarity."""
    min_overlap: int | None = Field(None, ge=0)
    """The fewest shared entries that neighbors have. Default: 2 for correlations, 0 for euclidean, else 1."""
    significance: int = Field(0, ge=0)
    """Scales a similarity by min(overlap, this) / this. 0 is off."""
    shrinkage: Annotated[float | None, Between(0.5, 500)] = Field(None, ge=0)
    """Scales a similarity by overlap / (overlap + this). Default: 100 for pearson-baseline, and 0 for
    another named similarity."""
    amplification: Annotated[float, Around(2.5)] = Field(1.0, ge=0.1, le=10)
    """Raises each similarity to this power, keeping its sign."""
    bandwidth: float = Field(1.0, gt=0)
    """Of the gaussian similarity, in rating units."""
    damping: Annotated[float | None, Around(10)] = Field(None, ge=0)
    """Added to the sum of the neighbors' weights, so that weak ones move a prediction less from its center.
    Default: 0 with a named similarity."""
    reg: float = Field(5.0, ge=0)
    """Shrinks each bias of the baseline as if it also had this many ratings at the mean."""
    rank_by: Literal["affinity", "rating"] = "affinity"
    """Lists follow the similarity-weighted sum of likes, or the predicted rating."""
    shortlist: int = Field(200, ge=1)
    """With rank_by=rating, how many candidates of the highest affinity are predicted and ordered."""
    target: Literal["likes", "ratings"] | None = None
    """With `likes`, the model only ranks and keeps no ratings. Default: ratings, if the input has them."""

    def with_defaults(self, data: Dataset) -> Self:
        ratings = data.feedback.kind == "ratings"
        model = self.fill_defaults(target="ratings" if ratings else "likes")
        if model.target == "ratings":
            named = self.similarity not in (None, "pearson-baseline")
            model = model.fill_defaults(center="mean" if named else "baseline")
            if model.center == "none" and self.damping:
                raise ConfigError("model.damping pulls toward a center. Set model.center, or remove it.")
            return model.fill_defaults(damping=0.0 if self.similarity or model.center == "none" else 0.2)
        need_ratings = {
            f"model.similarity={self.similarity}": self.similarity and needs_ratings(self.similarity),
            "model.weighting=variance": self.weighting == "variance",
            "model.rank_by=rating": self.rank_by == "rating",
        }
        for setting in (setting for setting, given in need_ratings.items() if given):
            cause = "model.target is likes" if ratings else f"the input holds {data.feedback.kind}"
            raise ConfigError(
                f"{setting} needs ratings, but {cause}. Remove the setting: cosine, jaccard and euclidean "
                "compare likes."
            )
        return model

    def for_lists(self, role: Role, feedback: Feedback, shape: DatasetStats) -> Measure:
        """Return the similarity for lists. Likes give better ones, so ratings count only on request."""
        if self.target == "ratings" and (self.similarity or self.weighting == "variance"):
            return self.for_predictions(role, feedback, shape)
        values = "counts" if feedback.kind == "counts" else "likes"
        if self.similarity:
            return self._measure(values, feedback, shape)
        neighbors, shrinkage = (50, 0.0) if role == "user" else (item_neighbors(shape), 2.0)
        cosine = {"similarity": "cosine", "weighting": "inverse-frequency"}
        return self._measure(values, feedback, shape, **cosine, neighbors=neighbors, shrinkage=shrinkage)

    def for_predictions(self, role: Role, feedback: Feedback, shape: DatasetStats) -> Measure:
        return self._measure("ratings", feedback, shape, similarity="pearson-baseline")

    def _measure(self, values: Any, feedback: Feedback, shape: DatasetStats, **defaults: Any) -> Measure:
        model = self.fill_defaults(**defaults)
        assert model.similarity is not None
        model = model.fill_defaults(
            neighbors=40,
            weighting="none",
            min_overlap=DEFINITIONS[model.similarity].min_overlap,
            shrinkage=100.0 if model.similarity == "pearson-baseline" else 0.0,
        )
        shared = {key: value for key, value in model if key in Measure.__dataclass_fields__}
        return Measure(**shared, values=values, mean=shape.mean, middle=sum(feedback.scale or ()) / 2)
