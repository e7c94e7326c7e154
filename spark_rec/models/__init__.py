"""The models by name. Each family lists its own, and a model's module is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from spark_rec.errors import ConfigError
from spark_rec.models import baselines, context, factorization, fm, implicit, neighbors, social

if TYPE_CHECKING:
    from spark_rec.models.base import Model

_FAMILIES = (baselines, neighbors, factorization, implicit, social, context, fm)
REGISTRY = {name: f"{family.__name__}.{path}" for family in _FAMILIES for name, path in family.MODELS.items()}
REGISTRY["auto"] = "spark_rec.auto.model.Auto"
DEFAULT, FACTORS = "auto", "ials"


def model_class(name: str) -> type["Model"]:
    if name not in REGISTRY:
        from spark_rec.settings import nearest

        raise ConfigError(f"There is no model {name!r}. {nearest(name, REGISTRY)}")
    module, _, class_name = REGISTRY[name].rpartition(".")
    return getattr(import_module(module), class_name)
