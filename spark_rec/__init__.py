"""Batch recommendations on Apache Spark.

    import spark_rec as sr

    model = sr.IALS(rank=64).fit(ratings)
    model.recommend(top_n=10)

Names are imported on first use, so that the command line and Spark's workers load only what they need.
"""

from importlib import import_module
from typing import Any

from spark_rec.errors import ConfigError, DataError, GateError, SparkRecError
from spark_rec.models import REGISTRY, model_class

__version__ = "0.1.0"

_MODELS = {path.rpartition(".")[2]: name for name, path in REGISTRY.items()}
_API = ("Recommender", "evaluate", "load", "read", "tune")
__all__ = ["ConfigError", "DataError", "GateError", "SparkRecError"]
__all__.extend([*_API, *_MODELS])


def __getattr__(name: str) -> Any:
    if name in _MODELS:
        return model_class(_MODELS[name])
    if name in _API:
        return getattr(import_module("spark_rec.api"), name)
    raise AttributeError(f"module 'spark_rec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
