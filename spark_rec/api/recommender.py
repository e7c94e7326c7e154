"""`Recommender`, the trained model that the user holds, and the two ways to get one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession

from spark_rec.api.arguments import Tables, input_options, open_frame, open_optional_frames, wrong_type
from spark_rec.api.jobs import EngineJob, ask, read_saved_model_job, read_training_job
from spark_rec.api.queries import Query
from spark_rec.data.settings import InputSettings
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.models.base import Model
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.spark.execution.results import Results
from spark_rec.spark.execution.runner import Runner
from spark_rec.storage.folders import replace_folder
from spark_rec.storage.saved import model_tables, read_model, write_description
from spark_rec.storage.tables import write_outputs


class Recommender:
    """A trained model, as `Model.fit` and `load` return it.

    Each method computes its result before it returns, and calls from several threads take turns. Spark holds
    the model, and each result, until nothing refers to it any more, `unpersist` is called or a `with` block
    ends. A DataFrame or a view that is derived from a result counts as a reference to it. Once the model is
    released, its methods raise `ConfigError`.

    Example:
        >>> with sr.IALS(rank=64).fit(ratings) as model:
        ...     model.recommend(top_n=10).write.parquet("recommendations")
    """

    def __init__(self, runner: Runner, job: EngineJob, settings: InputSettings, tables: Tables) -> None:
        job.lay_out(runner)
        _, self._trained, self._seen, self._side_data = runner.run(job.run)
        self._runner, self._input, self._tables = runner, settings, tables
        self._results, self._lock = Results(), threading.RLock()

    def __repr__(self) -> str:
        shape = self._trained.shape
        return f"<{self.settings!r} of {shape.users:,} users and {shape.items:,} items>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.unpersist()

    @property
    def settings(self) -> Model:
        """The model's settings, with the defaults that it took from the data, as in `model.settings.rank`."""
        return self._trained.model

    @property
    def users(self) -> DataFrame:
        """A row for each user, with the column `user` and what the model learned, such as `factors`."""
        return self._learned("users")

    @property
    def items(self) -> DataFrame:
        """A row for each item, with the column `item` and what the model learned, such as `factors`."""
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
        """Return the best items for each user.

        Args:
            top_n: The length of each list.
            ratings: The whole histories of the users to fold in and serve, in place of the training users.
            users: The only users to serve. Those that the model does not know get popular items.
            allow: The only items that may be listed, or (user, item) pairs that give each user their own.
            deny: The items that nobody gets, or (user, item) pairs.
            **options: The other keys under `recommend.`, such as `exclude_seen`, `fallback` and `explain`.

        Returns:
            The columns `user`, `item`, `rank`, `score` and `source`, and with `explain` also `because`.

        Raises:
            ConfigError: An argument is invalid, or the model was saved without histories and needs `ratings`.
            DataError: A table cannot be used, or the filters leave no item.

        Example:
            >>> model.recommend(5, deny=sold_out, explain=True).show()
        """
        query = Query("recommendations", RecommendSettings(top_n=top_n, **options))
        return self._ask(query, open_optional_frames(ratings=ratings, users=users, allow=allow, deny=deny))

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
        """Return the best users for each item. The arguments are those of `recommend`.

        Returns:
            The columns `item`, `user`, `rank`, `score` and `source`.

        Raises:
            ConfigError: As in `recommend`, and for `explain`, `max_per` or a model that is not personalized.
            DataError: As in `recommend`.

        Example:
            >>> model.audiences(1000, allow=new_releases).show()
        """
        query = Query("audiences", RecommendSettings(top_n=top_n, **options))
        return self._ask(query, open_optional_frames(ratings=ratings, users=users, allow=allow, deny=deny))

    def similar_items(
        self,
        top_n: int = 10,
        *,
        allow: DataFrame | None = None,
        deny: DataFrame | None = None,
        max_per: dict[str, int] | None = None,
    ) -> DataFrame:
        """Return the most similar items of each item.

        Args:
            top_n: The length of each list.
            allow: The only items that may be listed as similar.
            deny: The items that are never listed as similar.
            max_per: The most items in a list that may share a value of a column of the `items` table.

        Returns:
            The columns `item`, `similar`, `rank` and `score`.

        Raises:
            ConfigError: An argument is invalid, or the model is not personalized.
            DataError: A table cannot be used, or the filters leave no item.

        Example:
            >>> model.similar_items(5, max_per={"brand": 2}).show()
        """
        query = Query("similar_items", RecommendSettings(top_n=top_n, max_per=max_per or {}))
        return self._ask(query, open_optional_frames(allow=allow, deny=deny))

    def similar_users(
        self, top_n: int = 10, *, ratings: DataFrame | None = None, users: DataFrame | None = None
    ) -> DataFrame:
        """Return the most similar users of each user.

        Args:
            top_n: The length of each list.
            ratings: The whole histories of the users to fold in and serve, in place of the training users.
            users: The only users to serve.

        Returns:
            The columns `user`, `similar`, `rank` and `score`.

        Raises:
            ConfigError: An argument is invalid, or the model is not personalized.
            DataError: A table cannot be used.

        Example:
            >>> model.similar_users(20, users=best_customers).show()
        """
        query = Query("similar_users", RecommendSettings(top_n=top_n))
        return self._ask(query, open_optional_frames(ratings=ratings, users=users))

    def predict(self, pairs: DataFrame, *, ratings: DataFrame | None = None) -> DataFrame:
        """Return the predicted rating of each pair, or its score if the model only ranks.

        Args:
            pairs: The (user, item) pairs, with the context columns if the model has learned any.
            ratings: The whole histories of users to fold in first. The other users stay as they were trained.

        Returns:
            The columns of `pairs`, then `prediction` and `source`.

        Raises:
            ConfigError: An argument is not a Spark DataFrame.
            DataError: A table cannot be used.

        Example:
            >>> model.predict(test.select("user", "item")).show()
        """
        tables = {"predict.pairs": open_frame(pairs, "pairs")} | open_optional_frames(ratings=ratings)
        return self._ask(Query("predictions"), tables)

    def save(self, path: str | os.PathLike[str], *, history: bool = True) -> None:
        """Write the model to a folder that `load` and the commands can open.

        Args:
            path: A new or empty folder, on any file system that Spark can write to.
            history: Whether to save what each user has seen. Without it, `recommend` needs `ratings`.

        Raises:
            ConfigError: `path` already holds something.

        Example:
            >>> model.save("models/films")
        """
        seen, rows = self._seen if history else None, 0
        with self._lock:
            if seen:
                rows = self._runner.run(
                    lambda _: map_blocks(lambda block: len(block.matrix.indices), seen).total()
                )
            tables = model_tables(self._trained, seen, rows)
            with replace_folder(self._runner.spark, os.fspath(path)) as folder:
                write_outputs(self._runner, [(table, folder / name) for name, table in tables.items()])
                write_description(folder, self._trained, tables)

    def unpersist(self) -> None:
        """Release the model and every DataFrame that it has returned, as the end of a `with` block does.

        Using such a DataFrame then raises a `ConfigError`. One that was derived from it earlier fails with
        Spark's own error about a missing checkpoint. To keep a result, write it or `localCheckpoint` it.

        Example:
            >>> kept = model.recommend().localCheckpoint()
            >>> model.unpersist()
        """
        with self._lock:
            self._results.revoke()
            self._runner.close()

    def _learned(self, name: str) -> DataFrame:
        with self._lock:
            table = model_tables(self._trained)[name]
            return self._results.add(self._runner.rows(table.parts, table.as_rows, table.schema))

    def _ask(self, query: Query, tables: Tables) -> DataFrame:
        with self._lock, self._runner.branch() as runner:
            tables = {**self._tables, **tables}
            table = ask(runner, query, tables, self._input, self._trained, self._seen, self._side_data)
            return self._results.add(runner.rows(table.parts, table.as_rows, table.schema), owns_rows=True)


def fit(
    model: Model,
    ratings: DataFrame,
    seed: int,
    warm_start: str | os.PathLike[str] | None,
    engine: dict[str, Any] | None,
    input: dict[str, Any],
) -> Recommender:
    """Train `model` for `Model.fit`, which documents the arguments."""
    table = open_frame(ratings, "ratings")
    settings, tables = input_options(ratings.sparkSession, input)
    with _new_runner(ratings.sparkSession, engine) as runner:
        saved = read_model(runner, os.fspath(warm_start)) if warm_start else None
        job = read_training_job(runner, model, {"input.path": table, **tables}, settings, seed, saved)
        return Recommender(runner, job, settings, tables)


def load(
    spark: SparkSession, path: str | os.PathLike[str], *, engine: dict[str, Any] | None = None, **input: Any
) -> Recommender:
    """Open a model that `Recommender.save` or a command wrote.

    Args:
        spark: The session that will hold the model.
        path: The model's folder, such as `out/model`.
        engine: The keys under `engine.`, such as `{"blocks": 8}`.
        **input: The keys under `input.`, which describe the tables that the model will be given. `links`,
            `users` and `items` are DataFrames or paths, and may bring new users and items.

    Returns:
        The model, ready to answer.

    Raises:
        ConfigError: An argument is invalid, or contradicts what the model was trained on.
        DataError: `path` is not a saved model, is damaged, or comes from a newer version.

    Example:
        >>> with sr.load(spark, "out/model") as model:
        ...     model.recommend(ratings=histories).show()
    """
    if not isinstance(spark, SparkSession):
        raise wrong_type("spark", spark, "a pyspark.sql.SparkSession", "Call sr.load(spark, path).")
    settings, tables = input_options(spark, input)
    with _new_runner(spark, engine) as runner:
        saved = read_model(runner, os.fspath(path), history=True)
        job = read_saved_model_job(runner, saved, tables, settings)
        return Recommender(runner, job, saved.completing(settings), tables)


@contextmanager
def _new_runner(spark: SparkSession, engine: dict[str, Any] | None) -> Iterator[Runner]:
    """Give a runner that stays open, unless the block fails."""
    runner = Runner(spark, EngineSettings(**engine or {}))
    try:
        yield runner
    except BaseException:
        runner.close()
        raise
