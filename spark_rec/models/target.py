"""For models that learn from ratings where there are any, and from likes otherwise."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self

from spark_rec.metrics.definitions import Metric
from spark_rec.models.base import Model


class _FollowsTarget:
    """`Model.learns`. Until the data settles the target, any feedback will do."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        return getattr(model, "target", None) or "likes"


class Targeted(Model):
    """`with_defaults` must settle `target`."""

    learns: ClassVar[Any] = _FollowsTarget()
    chooses_target = True

    target: Literal["likes", "ratings"] | None = None
    """What the model learns from. Default: ratings if the input has them, and otherwise likes."""

    def for_task(self, lists: bool, ratings: bool) -> Self:
        return self.fill_defaults(target="ratings") if ratings else self

    def needs_likes(self, feedback: str) -> bool:
        return self.target == "likes" or (self.target is None and feedback != "ratings")


def for_task(models: Sequence[Model], metrics: Iterable[str]) -> list[Model]:
    """The models, told what these metrics will ask of them."""
    kinds = {not Metric.parse(name).of_ratings for name in metrics}
    return [model.for_task(True in kinds, False in kinds) if kinds else model for model in models]
