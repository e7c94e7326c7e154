"""The ranges that a model's settings declare, as Optuna's distributions."""

import math
from dataclasses import dataclass
from typing import Any, get_args

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic.fields import FieldInfo

from spark_rec.errors import ConfigError
from spark_rec.models.base import Model
from spark_rec.ranges import Among, Around, Between, Range, ranges_of


@dataclass(frozen=True)
class Space:
    distributions: dict[str, BaseDistribution]
    defaults: dict[str, Any]
    """The settings of the first trial, without the numbers whose default is None."""


def free_ranges(model: Model) -> dict[str, Range]:
    """Return the ranges of the settings that the user has left open."""
    if not (declared := ranges_of(type(model))):
        raise ConfigError(f"{model.name} has no settings to tune. Name another model, such as ials.")
    return {key: marker for key, marker in declared.items() if key not in fixed_settings(model)}


def fixed_settings(model: Model) -> dict[str, Any]:
    return {key: value for key, value in model.model_dump(exclude_unset=True).items() if value is not None}


def search_space(model: Model, filled: Model) -> Space:
    """Return the model's ranges, each widened to include its default, which `filled` has from the data."""
    space = Space({}, {})
    for key, marker in free_ranges(model).items():
        if marker.when and not marker.when(filled):
            continue
        field, default = type(model).model_fields[key], getattr(filled, key)
        if isinstance(marker, Among):
            space.distributions[key] = CategoricalDistribution(
                list(dict.fromkeys([default, *marker.choices]))
            )
            space.defaults[key] = default
        elif isinstance(marker, Between) or default:
            integer = int in (field.annotation, *get_args(field.annotation))
            low, high = _limits(marker, default, field, integer)
            if default is not None:
                space.defaults[key] = default = int(default) if integer else float(default)
                low, high = min(low, default), max(high, default)
            kind: Any = IntDistribution if integer else FloatDistribution
            space.distributions[key] = kind(low, high, log=low > 0)
    if not space.distributions:
        raise ConfigError(
            f"No setting of {model.name} is left to tune, as the keys under `model.` stay fixed. "
            "Remove those that tune should choose."
        )
    return space


def _limits(marker: Any, default: Any, field: FieldInfo, integer: bool) -> tuple[float, float]:
    """Return the marker's range, cut to what the field allows."""
    relative = isinstance(marker, Around)
    low, high = (default / marker.factor, default * marker.factor) if relative else (marker.low, marker.high)
    for bound in field.metadata:
        low = max(
            low, getattr(bound, "ge", -math.inf), math.nextafter(getattr(bound, "gt", -math.inf), math.inf)
        )
        high = min(
            high, getattr(bound, "le", math.inf), math.nextafter(getattr(bound, "lt", math.inf), -math.inf)
        )
    return (math.ceil(low), math.floor(high)) if integer else (float(low), float(high))
