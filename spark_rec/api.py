"""The Python API: DataFrames in and out, on the caller's own session."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession

from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.history import read_history
from spark_rec.data.loading.pairs import read_pairs
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import list_width
from spark_rec.errors import ConfigError
from spark_rec.evaluation import compare
from spark_rec.evaluation.results import Evaluation
from spark_rec.evaluation.settings import EvaluateSettings, TuneSettings
from spark_rec.models.base import Model
from spark_rec.models.fitted import Fitted, fit
from spark_rec.models.trained import check_inputs
from spark_rec.ranking.output import Output
from spark_rec.ranking.settings import RecommendSettings, SimilarSettings
from spark_rec.spark.execution.results import Results
from spark_rec.spark.execution.runner import Runner
from spark_rec.storage.folders import replace_folder
from spark_rec.storage.saved import model_tables, read_model, write_description
from spark_rec.storage.tables import write_outputs

_SPLIT_KEYS = ("split", "test_share", "holdout", "last", "folds")
_LIST_KEYS = ("top_n", "exclude_seen", "allow", "deny", "fallback", "max_per")
_Answer = Callable[[Fitted, History | None], Output]


class Recommender:
    """A trained model, as `fit` and `load` return it.

    Each method computes its result before it returns, and calls from several threads take turns. Spark holds
    the model, and each result, until nothing refers to it any more, `unpersist` is called or a `with` block
    ends. A DataFrame or a view that is derived from a result counts as a reference to it.
    """

    def __init__(
        self, runner: Runner, fitted: Fitted, settings: InputSettings, tables: dict[str, InputTable]
    ) -> None:
        self._runner, self._fitted, self._settings, self._tables = runner, fitted, settings, tables
        self._results, self._lock = Results(), threading.RLock()

    @classmethod
    def fit(
        cls,
        model: Model,
        ratings: DataFrame,
        seed: int,
        warm_start: str | os.PathLike[str] | None,
        engine: dict[str, Any],
        input: dict[str, Any],
    ) -> Self:
        table = _table(ratings, "ratings")
        settings, tables = _inputs(ratings.sparkSession, input)
        check_inputs(model, [*settings.side_keys, *tables])
        with _new_runner(ratings.sparkSession, engine) as runner:
            history = read_history(runner, table, settings)
            extras = read_side_tables(
                runner, tables, settings, history.types, None if "features" in model.uses else {}
            )
            runner.lay_out(history.size, model.width)
            saved = read_model(runner, os.fspath(warm_start)) if warm_start else None
            fitted = runner.run(
                lambda blocks: fit(
                    blocks, model, history, seed, Fitted.of(*saved.restore(blocks)) if saved else None, extras
                )
            )
            fitted = replace(fitted, given=SideData(context=extras.context))
            return cls(runner, fitted, settings, tables)

    def __repr__(self) -> str:
        shape = self._fitted.trained.shape
        return f"<{self.settings!r} of {shape.users:,} users and {shape.items:,} items>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.unpersist()

    @property
    def settings(self) -> Model:
        """The model's settings, with the defaults that it took from the data."""
        return self._fitted.trained.model

    @property
    def users(self) -> DataFrame:
        """What the model knows of each user, such as `factors`."""
        return self._learned("users")

    @property
    def items(self) -> DataFrame:
        """What the model knows of each item, such as `factors`."""
        return self._learned("items")

    def recommend(
        self,
        top_n: int = 10,
        *,
        ratings: DataFrame | None = None,
        users: DataFrame | None = None,
        allow: DataFrame | None = None,
        deny: DataFrame | None = None,
        **options: Any,
    ) -> DataFrame:
        """`user, item, rank, score, source` for the training users, or for the whole histories in `ratings`.

        `options` are the other keys under `recommend.`, such as `exclude_seen`, `fallback` and `explain`.
        """
        settings = RecommendSettings(top_n=top_n, **options)
        return self._lists(Fitted.recommend, settings, ratings, users=users, allow=allow, deny=deny)

    def audiences(
        self,
        top_n: int = 10,
        *,
        ratings: DataFrame | None = None,
        users: DataFrame | None = None,
        allow: DataFrame | None = None,
        deny: DataFrame | None = None,
        **options: Any,
    ) -> DataFrame:
        """`item, user, rank, score, source`: the best users for each item. Arguments as in `recommend`."""
        settings = RecommendSettings(top_n=top_n, **options)
        return self._lists(Fitted.audiences, settings, ratings, users=users, allow=allow, deny=deny)

    def similar_items(
        self,
        top_n: int = 10,
        *,
        allow: DataFrame | None = None,
        deny: DataFrame | None = None,
        max_per: dict[str, int] | None = None,
    ) -> DataFrame:
        """`item, similar, rank, score`. `allow`, `deny` and `max_per` limit the items listed as similar."""
        answer = partial(Fitted.similar, of=SimilarSettings(of="items"))
        return self._lists(
            answer, RecommendSettings(top_n=top_n, max_per=max_per or {}), None, allow=allow, deny=deny
        )

    def similar_users(
        self, top_n: int = 10, *, ratings: DataFrame | None = None, users: DataFrame | None = None
    ) -> DataFrame:
        """`user, similar, rank, score` for the training users, or for the whole histories in `ratings`."""
        answer = partial(Fitted.similar, of=SimilarSettings(of="users"))
        return self._lists(answer, RecommendSettings(top_n=top_n), ratings, users=users)

    def predict(self, pairs: DataFrame, *, ratings: DataFrame | None = None) -> DataFrame:
        """The columns of `pairs`, then `prediction` and `source`. Users in `ratings` are folded in."""
        table, types, context = (
            _table(pairs, "pairs"),
            self._fitted.types,
            self._fitted.trained.extras.context,
        )

        def prepare(runner: Runner) -> _Answer:
            return partial(Fitted.predict, pairs=read_pairs(runner, table, self._settings, types, context))

        return self._answer(prepare, ratings)

    def save(self, path: str | os.PathLike[str], *, history: bool = True) -> None:
        """Write the model to a new folder. With its `history`, it can `recommend` at once when loaded."""
        seen, rows = self._fitted.history, None
        with self._lock:
            if history and seen:
                rows = self._runner.run(
                    lambda _: map_blocks(lambda block: len(block.matrix.indices), seen).total()
                )
            tables = model_tables(self._fitted.trained, seen, rows)
            with replace_folder(self._runner.spark, os.fspath(path)) as folder:
                write_outputs(self._runner, [(table, folder / name) for name, table in tables.items()])
                write_description(folder, self._fitted.trained, tables)

    def unpersist(self) -> None:
        """Release the model and every DataFrame that it has returned, as the end of a `with` block does.

        Using such a DataFrame then raises a `ConfigError`. One that was derived from it earlier fails with
        Spark's own error about a missing checkpoint. To keep a result, write it or `localCheckpoint` it.
        """
        with self._lock:
            self._results.revoke()
            self._runner.close()

    def _learned(self, name: str) -> DataFrame:
        with self._lock:
            return self._results.add(_frame(self._runner, model_tables(self._fitted.trained)[name]))

    def _lists(
        self,
        answer: Callable[..., Output],
        settings: RecommendSettings,
        ratings: DataFrame | None,
        **given: DataFrame | None,
    ) -> DataFrame:
        tables = {
            f"recommend.{name}": _table(frame, name) for name, frame in given.items() if frame is not None
        }
        types, context = self._fitted.types, self._fitted.trained.extras.context

        def prepare(runner: Runner) -> _Answer:
            filters = read_filters(runner, self._tables | tables, self._settings, types, settings, context)
            return partial(answer, settings=settings, filters=filters)

        return self._answer(prepare, ratings, list_width(settings.top_n))

    def _answer(
        self, prepare: Callable[[Runner], _Answer], ratings: DataFrame | None, width: int = 0
    ) -> DataFrame:
        """Run one call, in a layout that fits the model, the call's tables and results of this `width`."""
        with self._lock, self._runner.branch() as runner:
            history, answer = self._history(runner, ratings), prepare(runner)
            size = history.size if history else None
            fitted = runner.take_over(self._fitted, size, max(self.settings.width, width))
            frame = _frame(runner, runner.run(lambda _: answer(fitted, history)))
            return self._results.add(frame, owns_rows=True)

    def _history(self, runner: Runner, ratings: DataFrame | None) -> History | None:
        if ratings is None:
            return None
        fitted = self._fitted
        return read_history(
            runner, _table(ratings, "ratings"), self._settings, fitted.trained.feedback, fitted.types
        )


def load(
    spark: SparkSession, path: str | os.PathLike[str], *, engine: dict[str, Any] | None = None, **input: Any
) -> Recommender:
    """Open a model that `save` or a command wrote. `input` describes the tables that it will be given."""
    settings, tables = _inputs(spark, input)
    with _new_runner(spark, engine or {}) as runner:
        saved = read_model(runner, os.fspath(path), history=True)
        settings = saved.completing(settings)
        extras = read_side_tables(runner, tables, settings, saved.types, saved.extras.described)
        runner.lay_out(saved.size, saved.model.width)
        fitted = runner.run(lambda blocks: Fitted.of(*saved.restore(blocks)).with_extras(extras, None))
        return Recommender(runner, fitted, settings, tables)


def evaluate(
    models: Model | Sequence[Model],
    ratings: DataFrame,
    test: DataFrame | None = None,
    *,
    seed: int = 0,
    engine: dict[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """{model: {metric: value}}, measured on `test` or else on a split of `ratings`.

    `options` are `metrics`, `split`, `test_share`, `holdout`, `last` and `folds`, the keys under `input.`,
    and those under `recommend.`, such as `exclude_seen` and `allow`. Since `users` and `context` are keys
    of the input, those of the lists go into a dict, as in `recommend={"users": frame}`.
    """
    tables = {"input.path": _table(ratings, "ratings")}
    if test is not None:
        tables["evaluate.test"] = _table(test, "test")
    settings = EvaluateSettings(**_taken(options, "metrics", *_SPLIT_KEYS))
    lists, filters = _list_options(options)
    input_settings, extras = _inputs(ratings.sparkSession, options)
    listed = [models] if isinstance(models, Model) else models
    with Runner(ratings.sparkSession, EngineSettings(**engine or {})) as runner:
        return compare.evaluate(
            runner, listed, tables | extras | filters, input_settings, settings, lists, seed
        )


def tune(
    model: Model, ratings: DataFrame, *, seed: int = 0, engine: dict[str, Any] | None = None, **options: Any
) -> Model:
    """The model with the best settings found for those that it leaves open, ready to `fit`.

    `options` are `metric`, `trials`, `minutes` and `prune`, and those of `evaluate` but `metrics`.
    """
    from spark_rec.evaluation.tuning import Tuner  # Only this needs Optuna.

    tables = {"input.path": _table(ratings, "ratings")}
    settings = TuneSettings(**_taken(options, "metric", "trials", "minutes", "prune"))
    lists, filters = _list_options(options)
    tuner = Tuner(settings, EvaluateSettings(**_taken(options, *_SPLIT_KEYS)), seed, lists=lists)
    input_settings, extras = _inputs(ratings.sparkSession, options)
    with Runner(ratings.sparkSession, EngineSettings(**engine or {})) as runner:
        *_, best = tuner.tune(runner, model, tables | extras | filters, input_settings)
    return best.model


def _taken(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Those keys, removed from `options`."""
    return {key: options.pop(key) for key in keys if key in options}


def _list_options(options: dict[str, Any]) -> tuple[RecommendSettings, dict[str, InputTable]]:
    """The keys under `recommend.`, removed from `options`, and their DataFrames by key."""
    keys = {**options.pop("recommend", {}), **_taken(options, *_LIST_KEYS)}
    frames = _taken(keys, "users", "allow", "deny")
    tables = {f"recommend.{name}": _table(frame, name) for name, frame in frames.items() if frame is not None}
    return RecommendSettings(**keys), tables


def _inputs(spark: SparkSession, input: dict[str, Any]) -> tuple[InputSettings, dict[str, InputTable]]:
    """The settings, and the tables of links and features by key, which come as DataFrames or as paths."""
    frames = {
        name: input[name]
        for name in ("links", "users", "items")
        if not isinstance(input.get(name), str | None)
    }
    settings = InputSettings(**{key: value for key, value in input.items() if key not in frames})
    paths = {key: path for key, path in settings.paths.items() if path and key != "input.path"}
    tables = {key: read_table(spark, path, settings, key) for key, path in paths.items()}
    return settings, tables | {f"input.{name}": _table(frame, name) for name, frame in frames.items()}


def _frame(runner: Runner, output: Output) -> DataFrame:
    return runner.rows(output.parts, output.as_rows, output.schema)


def _table(frame: DataFrame, name: str) -> InputTable:
    if not isinstance(frame, DataFrame):
        raise ConfigError(
            f"`{name}` must be a Spark DataFrame, not a {type(frame).__name__}. Try spark.createDataFrame."
        )
    return frame_table(frame, f"`{name}`")


@contextmanager
def _new_runner(spark: SparkSession, engine: dict[str, Any]) -> Iterator[Runner]:
    """A runner that stays open, unless the block fails."""
    runner = Runner(spark, EngineSettings(**engine))
    try:
        yield runner
    except BaseException:
        runner.close()
        raise
