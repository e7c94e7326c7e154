"""Our side of a compute row, on the thread engine, which is what a `single` task runs.

Each program first works on the test rows, untimed: loading the compiled kernels is part of starting up, as
loading its extension is for a peer.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.program import CORES, SCALE, TOP_N, Paths, stopwatch
from benchmarks.programs.frames import RATINGS, write_predictions
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.blocks import Entries, build_blocks
from spark_rec.engine.dataflow import Source, map_blocks
from spark_rec.engine.threads import ThreadEngine
from spark_rec.models import model_class
from spark_rec.models.base import TrainedModel
from spark_rec.models.train import train
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.settings import RecommendSettings


def in_blocks(path: Path, ratings: bool = False) -> Dataset:
    """A table in a block for each core."""
    table = pq.read_table(path, columns=RATINGS[: 3 if ratings else 2])
    entries = Entries.of(table.rename_columns(["user", "item", "value"][: table.num_columns]))
    blocks = build_blocks(ThreadEngine(CORES, 1 << 30, CORES), Source([entries]), "sum")
    return Dataset.of(blocks, Feedback("ratings", SCALE, 3.0) if ratings else Feedback("events"))


def _rehearsed(name: str, settings: dict[str, Any], test: Dataset) -> TrainedModel:
    return train(
        model_class(name)(**settings | ({"iterations": 1} if "iterations" in settings else {})), test, 0
    )


def _predictions(trained: TrainedModel, test: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The test ratings, and the model's predictions of them."""
    users = map_blocks(lambda block: block.ids.take(block.matrix.entry_rows()), test.history)
    items = map_blocks(lambda block: block.column_ids.take(block.matrix.indices), test.history)
    scores = trained.predictor().scores(users, items).collect()
    ratings = np.concatenate([block.matrix.data for block in test.history.collect()])
    return ratings, np.concatenate([values for values, _ in scores])


def _lists(trained: TrainedModel, data: Dataset) -> pa.Table:
    types = dict.fromkeys(("user", "item"), pa.int32())
    lists = trained.ranker().recommend(data.history, RecommendSettings(top_n=TOP_N), Filters(), types)
    return pa.concat_tables(table for part in lists.parts.collect() for table in lists.as_rows(part))


def _timed_training(
    paths: Paths, name: str, settings: dict[str, Any], ratings: bool
) -> tuple[TrainedModel, Dataset, Dataset]:
    data, test = in_blocks(paths.train, ratings), in_blocks(paths.test, ratings)
    _rehearsed(name, settings, test)
    with stopwatch():
        return train(model_class(name)(**settings), data, 0), data, test


def fit_ratings(paths: Paths, name: str, **settings: Any) -> None:
    trained, _, test = _timed_training(paths, name, settings, ratings=True)
    write_predictions(paths, *_predictions(trained, test))


def fit_events(paths: Paths, name: str, **settings: Any) -> None:
    trained, data, _ = _timed_training(paths, name, settings, ratings=False)
    pq.write_table(_lists(trained, data), paths.output / "recommendations")


def similarities(paths: Paths, name: str, **settings: Any) -> None:
    _timed_training(paths, name, settings, ratings=False)


def fit_and_predict(paths: Paths, name: str, **settings: Any) -> None:
    data, test = in_blocks(paths.train, ratings=True), in_blocks(paths.test, ratings=True)
    _predictions(_rehearsed(name, settings, test), test)
    with stopwatch():
        found = _predictions(train(model_class(name)(**settings), data, 0), test)
    write_predictions(paths, *found)


def top_n(paths: Paths, name: str, **settings: Any) -> None:
    """Lists from trained factors, which are left in the output for a peer to rank too."""
    data, test = in_blocks(paths.train), in_blocks(paths.test)
    _lists(_rehearsed(name, settings, test), test)
    trained = train(model_class(name)(**settings), data, 0)
    with stopwatch():
        lists = _lists(trained, data)
    pq.write_table(lists, paths.output / "recommendations")
    for side in ("users", "items"):
        parts = getattr(trained, side).collect()
        ids, factors = (
            np.concatenate(arrays)
            for arrays in zip(*((part.ids, part["factors"]) for part in parts), strict=True)
        )
        np.savez(paths.output / side, ids=ids, factors=factors)
