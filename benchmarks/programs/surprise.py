"""Surprise."""

import pandas as pd
from surprise import NMF, SVD, AlgoBase, Dataset, KNNWithMeans, Reader, Trainset

from benchmarks.program import SCALE, Paths, stopwatch
from benchmarks.programs.frames import read_ratings, write_predictions


def _read(paths: Paths) -> tuple[Trainset, pd.DataFrame]:
    train, test = read_ratings(paths)
    return Dataset.load_from_df(train, Reader(rating_scale=SCALE)).build_full_trainset(), test


def _predict(model: AlgoBase, test: pd.DataFrame) -> list[float]:
    return [
        model.predict(*pair).est for pair in zip(test["user"].tolist(), test["item"].tolist(), strict=True)
    ]


def _fit(paths: Paths, model: AlgoBase) -> None:
    train, test = _read(paths)
    with stopwatch():
        model.fit(train)
    write_predictions(paths, test["rating"], _predict(model, test))


def svd(paths: Paths, rank: int, iterations: int) -> None:
    _fit(paths, SVD(n_factors=rank, n_epochs=iterations, random_state=0))


def nmf(paths: Paths, rank: int, iterations: int) -> None:
    _fit(paths, NMF(n_factors=rank, n_epochs=iterations, random_state=0))


def user_knn(paths: Paths, neighbors: int) -> None:
    train, test = _read(paths)
    with stopwatch():
        model = KNNWithMeans(k=neighbors, sim_options={"name": "pearson"}, verbose=False).fit(train)
        found = _predict(model, test)
    write_predictions(paths, test["rating"], found)
