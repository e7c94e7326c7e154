"""The settings of the models inside `auto`, and how one of them is trained."""

from typing import Any, Self

from pydantic import Field, model_validator

from spark_rec.auto.friends import Friends
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.recency import ageless
from spark_rec.errors import ConfigError
from spark_rec.models import model_class
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.train import train
from spark_rec.settings import Settings


def member_class(name: str) -> type[Model]:
    return Friends if name == Friends.name else model_class(name)


class Member(Settings):
    section = "model.members."

    name: str
    weight: float = Field(1.0, gt=0)
    settings: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        kind = member_class(self.name)
        if "members" in kind.model_fields or not kind.personal:
            raise ConfigError(
                f"model.members cannot hold {self.name}. Use a model such as ials or biased-mf."
            )
        try:
            kind(**self.settings)
        except ConfigError as error:
            raise ConfigError(f"In the settings of {self.name} in model.members: {error}") from None
        return self

    @classmethod
    def of(cls, model: Model, weight: float) -> "Member":
        return cls(name=model.name, weight=weight, settings=model.model_dump(mode="json", exclude_none=True))

    @property
    def model(self) -> Model:
        return member_class(self.name)(**self.settings)

    def with_target(self, target: str) -> "Member":
        """Return the member with this target, if its model has the choice and has not made it."""
        if not member_class(self.name).chooses_target or self.settings.get("target"):
            return self
        return self.model_copy(update={"settings": self.settings | {"target": target}})


def train_member(model: Model, data: Dataset, seed: int) -> TrainedModel:
    if model.needs and model.needs not in data.side_data.kinds:
        raise ConfigError(
            f"{model.name} in model.members learns from {model.needs}, and there is no input.{model.needs}. "
            "Set it, or remove model.members to choose again."
        )
    only_rates = model.learns == "ratings" and not model.chooses_target
    return train(model, ageless(data) if only_rates else data, seed)
