"""`evaluate` and `tune`, on DataFrames."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from spark_rec.api.arguments import Tables, input_options, open_frame, open_optional_frames, wrong_type
from spark_rec.data.settings import InputSettings
from spark_rec.engine.settings import EngineSettings
from spark_rec.evaluation import compare
from spark_rec.evaluation.results import Evaluation
from spark_rec.evaluation.settings import EvaluateSettings, TuneSettings
from spark_rec.models.base import Model
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.spark.execution.runner import Runner

_SPLIT_KEYS = ("split", "test_share", "holdout", "last", "folds")
_LIST_KEYS = ("top_n", "exclude_seen", "allow", "deny", "fallback", "max_per")


def evaluate(
    models: Model | Sequence[Model],
    ratings: DataFrame,
    test: DataFrame | None = None,
    *,
    seed: int = 0,
    engine: dict[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Train each model, and measure it on held-out rows.

    Args:
        models: One untrained model or several. `popular` is added wherever lists are measured.
        ratings: The interactions.
        test: The rows to measure on. By default they are split off `ratings`.
        seed: The seed of the split and of training.
        engine: The keys under `engine.`, such as `{"blocks": 8}`.
        **options: `metrics`, `split`, `test_share`, `holdout`, `last` and `folds`, the keys under `input.`,
            and those under `recommend.`, such as `exclude_seen` and `allow`. Since `users` and `context` are
            keys of the input, those of the lists go into a dict, as in `recommend={"users": frame}`.

    Returns:
        A dict of the form {model: {metric: value}}. Its attribute `results` holds the confidence intervals.

    Raises:
        ConfigError: An argument is invalid, or a metric applies to none of the models.
        DataError: A table cannot be used, or the test rows cannot measure a metric.

    Example:
        >>> results = sr.evaluate([sr.IALS(), sr.ItemKNN()], ratings, metrics=["ndcg@10"])
        >>> results["ials"]["ndcg@10"]
    """
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    listed = [_checked_model(model, "models") for model in listed]
    settings = EvaluateSettings(**_pop(options, "metrics", *_SPLIT_KEYS))
    tables, input_settings, lists = _inputs(ratings, test, options)
    with Runner(ratings.sparkSession, EngineSettings(**engine or {})) as runner:
        return compare.evaluate(runner, listed, tables, input_settings, settings, lists, seed)


def tune(
    model: Model, ratings: DataFrame, *, seed: int = 0, engine: dict[str, Any] | None = None, **options: Any
) -> Model:
    """Search for the best values of the settings that `model` leaves open.

    Args:
        model: An untrained model. The settings that it was given stay fixed.
        ratings: The interactions, which the validation rows are split off.
        seed: The seed of the split, of the search and of training.
        engine: The keys under `engine.`, such as `{"blocks": 8}`.
        **options: `metric`, `trials`, `minutes` and `prune`, and the options of `evaluate` but `metrics`.

    Returns:
        The model with the best settings found, ready to `fit`.

    Raises:
        ConfigError: An argument is invalid, or the model has nothing to tune.
        DataError: A table cannot be used, or the validation rows cannot measure the metric.

    Example:
        >>> model = sr.tune(sr.IALS(rank=64), ratings, trials=20).fit(ratings)
    """
    from spark_rec.evaluation.tuning import Tuner  # Only this needs Optuna.

    model = _checked_model(model, "model")
    settings = TuneSettings(**_pop(options, "metric", "trials", "minutes", "prune"))
    split = EvaluateSettings(**_pop(options, *_SPLIT_KEYS))
    tables, input_settings, lists = _inputs(ratings, None, options)
    with Runner(ratings.sparkSession, EngineSettings(**engine or {})) as runner:
        *_, best = Tuner(settings, split, seed, lists=lists).tune(runner, model, tables, input_settings)
    return best.model


def _checked_model(model: object, argument: str) -> Model:
    if not isinstance(model, Model):
        remedy = "Pass one such as sr.IALS(), or the `settings` of a trained model."
        raise wrong_type(argument, model, "an untrained model", remedy)
    return model


def _inputs(
    ratings: DataFrame, test: DataFrame | None, options: dict[str, Any]
) -> tuple[Tables, InputSettings, RecommendSettings]:
    """Return every table, and `options` sorted into the settings under `input.` and under `recommend.`."""
    tables = {"input.path": open_frame(ratings, "ratings")}
    lists = {**options.pop("recommend", {}), **_pop(options, *_LIST_KEYS)}
    tables |= open_optional_frames(test=test, **_pop(lists, "users", "allow", "deny"))
    settings, side_tables = input_options(ratings.sparkSession, options)
    return {**tables, **side_tables}, settings, RecommendSettings(**lists)


def _pop(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Remove those of `keys` that `options` has, and return them with their values."""
    return {key: options.pop(key) for key in keys if key in options}
