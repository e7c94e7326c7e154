"""The Python API on a session of the caller's, with each call timed."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

import spark_rec as sr
from benchmarks.program import TOP_N, Paths, stopwatch
from benchmarks.programs.sessions import start_session
from spark_rec.console.logs import showing_progress
from spark_rec.models import model_class
from spark_rec.progress import stage


def session(paths: Paths, models: dict[str, dict[str, Any]], commands: Sequence[str]) -> None:
    """Fit each model under its keys, and run the commands on it. One that fails does not stop the others."""
    failed = []
    with showing_progress():
        with stage("Starting Spark"):
            spark = start_session()
        with spark:
            for name, keys in models.items():
                try:
                    with stopwatch(name):
                        _calls(spark, paths, name, keys, commands)
                except Exception:
                    traceback.print_exc()
                    failed.append(name)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}")


def _read(spark: SparkSession, path: Path) -> DataFrame:
    if path.suffix == ".csv" or any(path.glob("*.csv")):
        return spark.read.csv(str(path), header=True, inferSchema=True)
    return spark.read.parquet(str(path))


def _calls(
    spark: SparkSession, paths: Paths, name: str, keys: dict[str, Any], commands: Sequence[str]
) -> None:
    settings, engine, input = (
        {key.removeprefix(section): value for key, value in keys.items() if key.startswith(section)}
        for section in ("model.", "engine.", "input.")
    )
    model, saved = model_class(name)(**settings), paths.output / f"model-{name}"

    def write(frame: DataFrame, table: str) -> None:
        with stage("Writing"):
            frame.write.mode("overwrite").parquet(str(paths.output / table))

    with stopwatch(f"{name} fit"):
        ratings = _read(spark, paths.train)
        fitted = model.fit(ratings, engine=engine, **input)
    calls = {
        "recommend": lambda: write(fitted.recommend(TOP_N), "recommendations"),
        "predict": lambda: write(fitted.predict(_read(spark, paths.test)), "predictions"),
        "similar": lambda: write(fitted.similar_items(TOP_N), "similar_items"),
        "audiences": lambda: write(fitted.audiences(TOP_N), "audiences"),
        "fold-in": lambda: write(fitted.recommend(TOP_N, ratings=_read(spark, paths.newcomers)), "newcomers"),
        "evaluate": lambda: sr.evaluate(model, ratings, engine=engine, metrics=["ndcg@10"], **input),
        "save": lambda: fitted.save(saved),
        "load": lambda: sr.load(spark, saved, engine=engine).unpersist(),
    }
    with fitted:
        for command in commands:
            with stopwatch(f"{name} {command}"):
                calls[command]()
