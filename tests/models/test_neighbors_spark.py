"""The block join on Spark, in both modes."""

import numpy as np
import pytest
from chispa import assert_approx_df_equality
from numpy.testing import assert_allclose
from pyspark.sql import functions as F

import spark_rec as sr
from spark_rec.data.loading.history import read_history
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import transpose
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.models.neighbors.measures import DEFINITIONS, RatingAxis
from spark_rec.spark.execution.runner import Runner
from tests.local import Local
from tests.neighbors_reference import similarity_matrix
from tests.samples import as_dense, random_ratings

ROWS = random_ratings(16, 13, 0.35)
WEIGHTINGS = [
    {},
    {"weighting": "inverse-frequency", "significance": 4},
    {"shrinkage": 3},
    {"weighting": "variance", "amplification": 2.5},
]


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(ROWS.rename(columns={"value": "rating"}))


def test_cosine_equals_a_join_of_rows(ratings):
    length = ratings.groupBy("item").agg(F.sqrt(F.sum(F.col("rating") ** 2)).alias("length"))
    unit = ratings.join(length, "item").select("user", "item", (F.col("rating") / F.col("length")).alias("x"))
    pairs = unit.join(unit.toDF("user", "similar", "y"), "user").where("item != similar")
    expected = pairs.groupBy("item", "similar").agg(
        F.sum(F.col("x") * F.col("y")).cast("float").alias("score")
    )
    with sr.ItemKNN(similarity="cosine").fit(ratings, engine={"blocks": 2}) as model:
        found = model.similar_items(13).drop("rank")
        assert_approx_df_equality(found.sort("item", "similar"), expected.sort("item", "similar"), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["single", "rounds"])
def test_every_similarity_equals_a_double_loop(spark, ratings, mode):
    models = [
        sr.UserKNN(similarity=name, threshold=-2, **WEIGHTINGS[number % 4])
        for number, name in enumerate(DEFINITIONS)
    ]

    def program(engine, history):
        data, found = Dataset.of(history.all_pairs(engine), history.feedback), []
        users, items = (
            RatingAxis(blocks, map_blocks(lambda block: block.ids.to_numpy() / 16, blocks))
            for blocks in (data.history, transpose(data.history))
        )
        for model in models:
            measure = model.for_predictions("user", data.feedback, data.shape)
            found.append((measure, measure.compare(users, users, items, 16).nearest(16)))
        return [(measure, ranked.collect()) for measure, ranked in found]

    with Runner(spark, EngineSettings(mode=mode, blocks=2)) as runner:
        history = read_history(runner, frame_table(ratings, "ratings"), InputSettings())
        runner.lay_out(history.size, 1)
        results = runner.run(program, history)
    baseline = ROWS["value"].mean() + np.add.outer(np.arange(16), np.arange(13)) / 16
    for model, (measure, parts) in zip(models, results, strict=True):
        found = np.zeros((16, 16))
        for ranked in parts:
            rows, columns = ranked.pairs()
            found[rows.to_numpy(), columns.to_numpy()] = measure.amplified(ranked.scores[ranked.indices >= 0])
        assert_allclose(found, similarity_matrix(as_dense(ROWS, np.nan), model, baseline), atol=1e-10)


@pytest.mark.slow
def test_predictions_as_rounds_equal_those_of_threads(spark, ratings):
    pairs = list(np.ndindex(17, 14))
    with sr.HybridKNN().fit(ratings, engine={"mode": "rounds", "blocks": 2}, like_at=3.5) as model:
        table = model.predict(spark.createDataFrame(pairs, "user long, item long")).sort("user", "item")
        expected = Local(sr.HybridKNN(), ROWS).predict(pairs)
        assert list(table.toPandas()["prediction"]) == list(expected["prediction"])
