"""The library implicit."""

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.evaluation import ranking_metrics_at_k, train_test_split
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

from benchmarks.program import CORES, TOP_N, Paths, stopwatch
from benchmarks.programs.frames import read_events, write_lists


def _als(rank: int, iterations: int) -> AlternatingLeastSquares:
    return AlternatingLeastSquares(
        rank, 30.0, alpha=4.0, iterations=iterations, use_cg=True, num_threads=CORES, random_state=0
    )


def top_unseen(model, events: csr_matrix, **options: bool) -> tuple[np.ndarray, np.ndarray]:
    return model.recommend(np.arange(events.shape[0]), events, N=TOP_N, **options)


def _whole(paths: Paths, model) -> None:
    events, users, items = read_events(paths.train)
    model.fit(events, show_progress=False)
    write_lists(paths, users, items, *top_unseen(model, events))


def ials(paths: Paths, rank: int, iterations: int) -> None:
    _whole(paths, _als(rank, iterations))


def item_knn(paths: Paths, neighbors: int) -> None:
    _whole(paths, CosineRecommender(K=neighbors, num_threads=CORES))


def bpr(paths: Paths, rank: int, iterations: int) -> None:
    events, users, items = read_events(paths.train)
    model = BayesianPersonalizedRanking(
        factors=rank, iterations=iterations, learning_rate=0.05, num_threads=CORES, random_state=0
    )
    with stopwatch():
        model.fit(events, show_progress=False)
    write_lists(paths, users, items, *top_unseen(model, events))


def with_factors(users: np.ndarray, items: np.ndarray) -> AlternatingLeastSquares:
    """A model that ranks by somebody else's factors."""
    model = _als(users.shape[1], 0)
    model.user_factors, model.item_factors = (
        np.ascontiguousarray(side, np.float32) for side in (users, items)
    )
    return model


def top_n(paths: Paths) -> None:
    """Lists from the factors that our run ranked."""
    events, users, items = read_events(paths.train)

    def factors(side: str, ids: np.ndarray) -> np.ndarray:
        saved = np.load(paths.earlier / f"{side}.npz")
        return saved["factors"][pd.Index(saved["ids"]).get_indexer(ids)]

    model = with_factors(factors("users", users), factors("items", items))
    with stopwatch():
        found = top_unseen(model, events)
    write_lists(paths, users, items, *found)


def commands(paths: Paths, rank: int, iterations: int) -> None:
    """The steps of `api.session` that implicit has."""
    model, saved = _als(rank, iterations), paths.output / "model.npz"
    with stopwatch("ials fit"):
        events, users, items = read_events(paths.train)
        model.fit(events, show_progress=False)
    with stopwatch("ials recommend"):
        write_lists(paths, users, items, *top_unseen(model, events))
    with stopwatch("ials similar"):
        write_lists(paths, items, items, *model.similar_items(np.arange(len(items)), N=TOP_N + 1))
    with stopwatch("ials fold-in"):
        histories, newcomers, seen = read_events(paths.newcomers)
        columns = pd.Index(items).get_indexer(seen)[histories.indices]
        histories = csr_matrix((histories.data, columns, histories.indptr), (len(newcomers), len(items)))
        write_lists(paths, newcomers, items, *top_unseen(model, histories, recalculate_user=True))
    with stopwatch("ials evaluate"):
        train, test = train_test_split(read_events(paths.train)[0], 0.8, random_state=0)
        twin = _als(rank, iterations)
        twin.fit(train, show_progress=False)
        ranking_metrics_at_k(twin, train, test, K=TOP_N, show_progress=False, num_threads=CORES)
    with stopwatch("ials save"):
        model.save(saved)
    with stopwatch("ials load"):
        AlternatingLeastSquares.load(saved)
