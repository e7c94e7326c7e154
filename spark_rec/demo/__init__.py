"""The main job on a small table of invented people and films."""

import tempfile
from importlib.resources import as_file, files

import pandas as pd

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.console.tables import print_table
from spark_rec.spark.session.builder import open_session

_USERS, _FILMS = 4, 5


def run_demo() -> list[tuple[str, str, str]]:
    """Return the name, the favorite films and the list of a few users with different tastes."""
    with as_file(files(__name__) / "ratings.csv") as path, tempfile.TemporaryDirectory() as output:
        job = load_job(
            None, flags={"input.path": str(path), "output.path": output, "recommend.top_n": _FILMS}
        )
        with open_session(job.spark) as spark:
            pipeline.recommend(spark, job)
        ratings, lists = pd.read_csv(path), pd.read_parquet(f"{output}/recommendations")

    rows: list[tuple[str, str, str]] = []
    shown: set[str] = set()
    for user, films in lists.sort_values(["user", "rank"]).groupby("user"):
        if shown.isdisjoint(films["item"]) and len(rows) < _USERS:
            shown |= set(films["item"])
            best = ratings[ratings["user"] == user].nlargest(_FILMS, "rating")
            liked = [f"{item} ({rating})" for item, rating in zip(best["item"], best["rating"], strict=True)]
            rows.append((user, "\n".join(liked) + "\n", "\n".join(films["item"])))
    return rows


def print_demo(rows: list[tuple[str, str, str]]) -> None:
    print_table(["user", "rated highest", "recommended"], rows)
    print("Next, on your own data: spark-rec recommend --input ratings.csv --output out")
