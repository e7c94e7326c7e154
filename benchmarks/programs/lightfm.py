"""LightFM."""

import numpy as np
from lightfm import LightFM

from benchmarks.program import CORES, Paths, stopwatch
from benchmarks.programs.frames import read_events, write_lists
from benchmarks.programs.implicit import top_unseen, with_factors


def warp(paths: Paths, rank: int, iterations: int) -> None:
    events, users, items = read_events(paths.train)
    model, cells = LightFM(no_components=rank, loss="warp", random_state=0), events.tocoo()
    with stopwatch():
        model.fit(cells, epochs=iterations, num_threads=CORES)
    # LightFM has no top-N. For implicit's, the biases become one more factor.
    queries = np.column_stack([model.user_embeddings, np.ones(len(users))])
    catalog = np.column_stack([model.item_embeddings, model.item_biases])
    write_lists(paths, users, items, *top_unseen(with_factors(queries, catalog), events))
