"""The base class of models that learn from ratings where there are any, and from likes otherwise."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self

from spark_rec.metrics.definitions import Metric
from spark_rec.models.base import Model


class _FollowsTarget:
    """Implements `Model.learns`. Until the target is chosen, a model accepts any feedback."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        return getattr(model, "target", None) or "likes"


class Targeted(Model):
    """A model that can learn from ratings or from likes. Its `with_defaults` must fill in `target`."""

    learns: ClassVar[Any] = _FollowsTarget()
    chooses_target = True

    target: Literal["likes", "ratings"] | None = None
    """What the model learns from. Default: ratings if the input has them, and otherwise likes."""

    def for_task(self, lists: bool, ratings: bool) -> Self:
        return self.fill_defaults(target="ratings") if ratings else self


def for_task(models: Sequence[Model], metrics: Iterable[str]) -> list[Model]:
    """Return the models' settings for the lists or ratings that these metrics will ask of them."""
    kinds = {not Metric.parse(name).of_ratings for name in metrics}
    return [model.for_task(True in kinds, False in kinds) if kinds else model for model in models]
