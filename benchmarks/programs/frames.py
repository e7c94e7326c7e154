"""Between tables on disk and what single-machine programs work on."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

from benchmarks.program import Paths

RATINGS = ["user", "item", "rating"]


def read_pairs(path: Path) -> pd.DataFrame:
    if files := sorted(path.glob("*.csv")):
        return pd.concat(pd.read_csv(file, usecols=RATINGS[:2], engine="pyarrow") for file in files)
    return pd.read_parquet(path, columns=RATINGS[:2])


def read_events(path: Path) -> tuple[csr_matrix, np.ndarray, np.ndarray]:
    """The users x items matrix of ones, and the ids of its rows and columns."""
    events = read_pairs(path)
    rows, users = pd.factorize(events["user"])
    columns, items = pd.factorize(events["item"])
    matrix = csr_matrix((np.ones(len(events), np.float32), (rows, columns)))
    return matrix, users.to_numpy(), items.to_numpy()


def read_ratings(paths: Paths) -> list[pd.DataFrame]:
    """The training and the test rows."""
    return [pd.read_parquet(path, columns=RATINGS) for path in (paths.train, paths.test)]


def lists_frame(users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """The recommendation table for users x N arrays of item ids and scores, best first."""
    n = items.shape[1]
    ranks = np.tile(np.arange(1, n + 1, dtype=np.int32), len(users))
    return pd.DataFrame(
        {"user": users.repeat(n), "item": items.ravel(), "rank": ranks, "score": scores.ravel()}
    )


def write_lists(
    paths: Paths, users: np.ndarray, items: np.ndarray, best: np.ndarray, scores: np.ndarray
) -> None:
    """`best` holds positions in `items`, and -1 where a list runs out."""
    lists_frame(users, items[best], scores)[best.ravel() >= 0].to_parquet(paths.output / "recommendations")


def write_predictions(paths: Paths, ratings: ArrayLike, predictions: ArrayLike) -> None:
    pd.DataFrame({"rating": ratings, "prediction": predictions}).to_parquet(paths.output / "predictions")
