"""Our side of a compute comparison: training alone, timed from the user blocks on.

Spark and the package are imported inside the functions, because the peers' environment imports this file too.
"""

from pathlib import Path

from benchmarks.comparison import CORES, TOP_N
from benchmarks.program import Paths, stopwatch

SCALE = (0.5, 5.0)


def _columns(ratings: bool) -> list[str]:
    return ["user", "item", "rating"] if ratings else ["user", "item"]


def in_blocks(path: Path, ratings: bool = False):
    """A table on the thread engine, which is what a `single` task runs, in a block for each core."""
    import pyarrow.parquet as pq

    from spark_rec.data.feedback import Feedback
    from spark_rec.engine.blocks import Entries, build_blocks
    from spark_rec.engine.dataflow import Source
    from spark_rec.engine.threads import ThreadEngine
    from spark_rec.models.dataset import Dataset

    table = pq.read_table(path, columns=_columns(ratings))
    entries = Entries.of(table.rename_columns(["user", "item", "value"][: table.num_columns]))
    blocks = build_blocks(ThreadEngine(CORES, 1 << 30, CORES), Source([entries]), "sum")
    return Dataset.of(blocks, Feedback("ratings", SCALE, 3.0) if ratings else Feedback("events"))


def write_predictions(paths: Paths, ratings, predictions) -> None:
    import pandas as pd

    pd.DataFrame({"rating": ratings, "prediction": predictions}).to_parquet(paths.output / "predictions")


def predict_blocks(trained, test):
    """The ratings of the `test` blocks, and the model's predictions of them."""
    import numpy as np

    from spark_rec.engine.dataflow import each

    users = each(lambda block: block.ids.take(block.matrix.entry_rows()), test)
    items = each(lambda block: block.column_ids.take(block.matrix.indices), test)
    scores = trained.predictor().scores(users, items).collect()
    ratings = np.concatenate([block.matrix.data for block in test.collect()])
    return ratings, np.concatenate([values for values, _ in scores])


def _lists(trained, data):
    from pyspark.sql.types import IntegerType

    from spark_rec.recommend.filters import Filters
    from spark_rec.recommend.settings import RecommendSettings

    types = dict.fromkeys(("user", "item"), IntegerType())
    return trained.lister().recommend(data.history, RecommendSettings(top_n=TOP_N), Filters(), types)


def on_threads(paths: Paths, name: str, settings: dict) -> None:
    """Write the test rows' predictions for a model of ratings, and lists for any other."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from spark_rec.models import model_class
    from spark_rec.models.trained import train

    model = model_class(name)(**settings)
    data = in_blocks(paths.train, ratings := model.learns == "ratings")
    # Loading the compiled kernels is part of starting up, as loading its extension is for a peer.
    train(model.model_copy(update={"iterations": 1}), data, 0)
    with stopwatch():
        trained = train(model, data, 0)
    if ratings:
        write_predictions(paths, *predict_blocks(trained, in_blocks(paths.test, ratings).history))
    else:
        lists = _lists(trained, data)
        tables = [table for part in lists.parts.collect() for table in lists.as_rows(part)]
        pq.write_table(pa.concat_tables(tables), paths.output / "recommendations")


def as_rounds(paths: Paths, name: str, settings: dict) -> None:
    """The same as Spark rounds, on the session that a command starts."""
    from spark_rec.data.settings import InputSettings
    from spark_rec.data.table import Table
    from spark_rec.engine.history import read_history
    from spark_rec.engine.runner import Runner
    from spark_rec.engine.settings import EngineSettings
    from spark_rec.jvm.session import open_session
    from spark_rec.models import model_class
    from spark_rec.models.dataset import Dataset
    from spark_rec.models.trained import train
    from spark_rec.recommend.predictions import read_pairs

    model, reading = model_class(name)(**settings), InputSettings()
    ratings = model.learns == "ratings"
    with open_session({}) as spark, Runner(spark, EngineSettings(mode="rounds", blocks=CORES)) as runner:
        rows, test = (Table.of(spark.read.parquet(str(path)).select(_columns(ratings))) for path in paths[:2])
        history = read_history(runner, rows, reading)
        runner.lay_out(history.size, model.width)
        data = runner.run(lambda engine: Dataset.of(history.blocks(engine), history.feedback))
        with stopwatch():
            trained = runner.run(lambda _: train(model, data, 0))
        if ratings:
            output = runner.run(trained.predictor().predict, read_pairs(runner, test, reading, history.types))
        else:
            output = runner.run(lambda _: _lists(trained, data))
        output.frame(runner).write.parquet(
            str(paths.output / ("predictions" if ratings else "recommendations"))
        )
