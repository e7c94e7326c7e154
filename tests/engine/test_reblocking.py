import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from spark_rec.engine.dataflow import Source
from spark_rec.engine.reblocking import reblocked
from spark_rec.engine.threads import ThreadEngine
from spark_rec.models import REGISTRY, model_class
from spark_rec.spark.execution.single import with_values
from tests.local import equipped, history, situated
from tests.samples import random_ratings

RATINGS = random_ratings()


def moved(holder, blocks):
    engine = ThreadEngine(blocks, 1 << 30, 1)
    return with_values(holder, lambda values: reblocked(engine, [Source(each.collect()) for each in values]))


@pytest.mark.parametrize("name", REGISTRY)
def test_a_model_answers_alike_in_more_blocks(name):
    items = pd.DataFrame({"item": np.unique(RATINGS["item"])}).assign(genre=lambda rows: rows.index % 3)
    kind = model_class(name)
    model = equipped(kind(), RATINGS, blocks=1, items=items if "features" in kind().uses else None)
    pairs = RATINGS[["user", "item"]]
    scores, counts = model.predict(pairs), model.recommend(100).groupby("user")["item"].agg(set)
    model.trained, model.seen = moved((model.trained, model.seen), 3)
    assert_frame_equal(model.predict(pairs), scores, atol=1e-4)
    assert model.recommend(100).groupby("user")["item"].agg(set).equals(counts)


def test_blocks_keep_their_contexts_and_weights():
    rows = RATINGS.assign(
        time=np.where(RATINGS.index % 9, 1e9 + RATINGS.index * 1e4, np.nan), place=RATINGS.index % 2
    )
    events = history(situated(rows, ["place"]), half_life="30 days", max_malformed=0.2)
    direct, first = (events.records(ThreadEngine(blocks, 1 << 30, 1)) for blocks in (3, 2))
    for found, wanted in zip(moved(first, 3).collect(), direct.collect(), strict=True):
        assert (found.ids, found.column_ids, found.contexts) == (
            wanted.ids,
            wanted.column_ids,
            wanted.contexts,
        )
        assert wanted.weights is not None
        for name in ("indptr", "indices", "values"):
            np.testing.assert_array_equal(getattr(found.matrix, name), getattr(wanted.matrix, name))
        np.testing.assert_array_equal(found.weights, wanted.weights)
