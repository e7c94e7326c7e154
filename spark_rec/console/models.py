"""Prints the list of the models, and each one's settings."""

from spark_rec.console.tables import print_table
from spark_rec.models import REGISTRY, model_class
from spark_rec.models.base import Model
from spark_rec.ranges import ranges_of


def print_models() -> None:
    rows = (
        (model.name, "ratings or likes" if model.chooses_target else model.learns, _summary(model))
        for model in map(model_class, REGISTRY)
    )
    print_table(["model", "learns from", "what it is"], rows)


def print_settings(name: str) -> None:
    model = model_class(name)
    ranges = ranges_of(model)
    rows = (
        (
            f"model.{key}",
            None if field.default is None else str(field.default),
            ranges.get(key),
            " ".join((field.description or "").split()),
        )
        for key, field in model.model_fields.items()
    )
    print_table(["key", "default", "tuned", "meaning"], rows, f"{name}: {_summary(model)}")


def _summary(model: type[Model]) -> str:
    return (model.__doc__ or "").partition("\n")[0]
