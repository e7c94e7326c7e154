"""Opening the tables that a job is given, as paths or as DataFrames.

A job holds its tables in a dict, under the keys of the job file, such as `input.path` and `recommend.deny`.
"""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.errors import ConfigError
from spark_rec.ranking.settings import RecommendSettings

Tables = Mapping[str, InputTable]

_KEYS = {"ratings": "input.path", "test": "evaluate.test"}


def open_paths(
    spark: SparkSession, paths: Mapping[str, str | None], settings: InputSettings
) -> dict[str, InputTable]:
    """Open the table of each key that has a path."""
    return {key: read_table(spark, path, settings, key) for key, path in paths.items() if path is not None}


def filter_paths(settings: RecommendSettings) -> dict[str, str | None]:
    """Return the paths of the tables that say which users to serve and which items they may get."""
    return {f"recommend.{key}": getattr(settings, key) for key in ("users", "allow", "deny")}


def open_frame(frame: DataFrame, argument: str) -> InputTable:
    """Open the DataFrame that the caller has passed as `argument`, or refuse a value of another type."""
    if not isinstance(frame, DataFrame):
        raise wrong_type(
            argument,
            frame,
            "a Spark DataFrame (pyspark.sql.DataFrame)",
            "Convert local data with spark.createDataFrame(...), or read a path with spark.read.",
        )
    return frame_table(frame, f"`{argument}`")


def open_optional_frames(**frames: DataFrame | None) -> dict[str, InputTable]:
    """Open the arguments that are not None. `users`, `allow` and `deny` go under `recommend.`."""
    return {
        _KEYS.get(argument, f"recommend.{argument}"): open_frame(frame, argument)
        for argument, frame in frames.items()
        if frame is not None
    }


def input_options(spark: SparkSession, options: Mapping[str, Any]) -> tuple[InputSettings, Tables]:
    """Return the settings under `input.`, and the tables of links and features, given as frames or paths."""
    frames = {
        name: options[name]
        for name in ("links", "users", "items")
        if not isinstance(options.get(name), str | None)
    }
    settings = InputSettings(**{key: value for key, value in options.items() if key not in frames})
    tables = open_paths(spark, settings.paths | {"input.path": None}, settings)
    return settings, tables | {f"input.{name}": open_frame(frame, name) for name, frame in frames.items()}


def wrong_type(argument: str, value: object, expected: str, remedy: str) -> ConfigError:
    """Return the error for an argument of the wrong type, named in full: many libraries have a DataFrame."""
    kind = value if isinstance(value, type) else type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    found = f"the class {name}" if kind is value else f"of type {name}"
    return ConfigError(f"`{argument}` must be {expected}, but it is {found}. {remedy}")
