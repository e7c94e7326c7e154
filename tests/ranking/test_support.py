"""A model that ranks by predicted rating leaves the items with few ratings to the fallback."""

import numpy as np
import pandas as pd
import pytest

import spark_rec as sr
from spark_rec.models import REGISTRY, model_class
from tests.local import Local, equipped
from tests.samples import random_ratings

ONE_VOTE, TWO_VOTES = 100, 101
VOTES = pd.DataFrame({"user": [0, 1, 2], "item": [ONE_VOTE, TWO_VOTES, TWO_VOTES], "value": 5.0})
RATINGS = pd.concat([random_ratings(), VOTES], ignore_index=True)
MODELS = {name: model_class(name)() for name in REGISTRY if model_class(name).learns == "ratings"} | {
    "fm": sr.FM(target="ratings"),
    "item-knn": sr.ItemKNN(rank_by="rating"),
    "user-knn": sr.UserKNN(rank_by="rating"),
    "auto": sr.Auto(members=[{"name": "nmf"}]),
}


@pytest.mark.parametrize("name", MODELS)
def test_items_with_a_top_vote_or_two_come_last_and_are_still_predicted(name):
    local = equipped(MODELS[name], RATINGS)
    table = local.recommend(32, exclude_seen=False)
    assert set(table.loc[table["rank"] > 30, "item"]) == {ONE_VOTE, TWO_VOTES}
    assert set(table.loc[table["rank"] > 30, "source"]) == {"popular"}
    own = table[table["source"] == name]
    assert len(own) == 40 * 30
    np.testing.assert_allclose(
        own["score"].clip(1, 5), local.predict(own[["user", "item"]])["prediction"], atol=1e-4
    )
    assert list(local.predict([(9, ONE_VOTE)])["source"]) == [name]


def test_a_table_of_nothing_but_few_ratings_is_ranked_by_the_model():
    rows = [(user, (user + step) % 9, 1.0 + (user + step) % 5) for user in range(9) for step in range(2)]
    assert set(Local(sr.Baseline(), rows).recommend(7)["source"]) == {"baseline"}


def test_a_long_tail_of_single_votes_does_not_lower_the_bar():
    tail = pd.DataFrame({"user": np.arange(300) % 40, "item": 100 + np.arange(300), "value": 5.0})
    assert Local(sr.NMF(), pd.concat([random_ratings(), tail])).recommend(5)["item"].max() < 100


def test_a_saved_model_keeps_its_limit(spark, tmp_path):
    with sr.Baseline().fit(spark.createDataFrame(RATINGS.rename(columns={"value": "rating"}))) as model:
        model.save(tmp_path / "model")
    with sr.load(spark, tmp_path / "model") as model:
        table = model.recommend(32, exclude_seen=False).toPandas()
    assert set(table.loc[table["source"] == "popular", "item"]) == {ONE_VOTE, TWO_VOTES}
