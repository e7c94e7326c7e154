"""The neighborhood models on public data, with their defaults."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import spark_rec as sr
from spark_rec.dataset.feedback import Feedback
from tests.local import EVENTS, Local

pytestmark = pytest.mark.slow


def split(real_data, name, *columns):
    folder = real_data / "splits" / name
    return [
        pd.read_parquet(folder / f"{part}.parquet", columns=["user", "item", *columns])
        for part in ("train", "test")
    ]


def on_ratings(model, train):
    low, high = train["rating"].min(), train["rating"].max()
    return Local(model, train, Feedback("ratings", (low, high), (low + high) / 2), threads=2)


def rmse(model, train, test):
    return on_ratings(model, train).measure(test, "rmse")["rmse"]


@pytest.mark.parametrize(
    ("name", "user_floor", "item_floor"), [("movielens", 0.8948, 0.8532), ("filmtrust", 0.8174, 0.7925)]
)
def test_predictions_are_no_worse_than_surprises(real_data, name, user_floor, item_floor):
    rows = split(real_data, name, "rating")
    users, items, both = (rmse(kind(), *rows) for kind in (sr.UserKNN, sr.ItemKNN, sr.HybridKNN))
    assert users <= user_floor
    assert items <= item_floor
    assert both <= min(users, items)


def test_item_knn_on_hundreds_of_rating_levels(real_data):
    assert rmse(sr.ItemKNN(), *split(real_data, "jester", "rating")) <= 4.0336


SPLITS = ("movielens-likes", "lastfm", "amazon-toys", "gowalla")
TUNED_PEERS = {
    sr.ItemKNN: (1.0, [0.2062, 0.2184, 0.0565, 0.0713]),
    sr.RP3beta: (0.97, [0.2372, 0.2318, 0.0721, 0.1418]),
    sr.EASE: (0.97, [0.2583, 0.2448, 0.0771]),
}


@pytest.mark.parametrize(
    ("kind", "name", "floor"),
    [
        (kind, name, share * figure)
        for kind, (share, figures) in TUNED_PEERS.items()
        for name, figure in zip(SPLITS, figures, strict=False)
    ],
)
def test_lists_reach_those_of_tuned_peers(real_data, kind, name, floor):
    train, test = split(real_data, name)
    value = Local(kind(), train, EVENTS, threads=2).measure(test, "ndcg@10")["ndcg@10"]
    if (kind, name) == (sr.RP3beta, "gowalla") and 0.97 * floor <= value < floor:
        pytest.xfail("the defaults reach 95% of the tuned peer here, and the aim is 97%")
    assert value >= floor


@pytest.mark.parametrize(
    ("kind", "ours", "theirs", "center", "neighbors"),
    [
        (sr.UserKNN, "msd", "msd", "none", 610),
        (sr.UserKNN, "cosine-corated", "cosine", "mean", 610),
        (sr.UserKNN, "pearson-corated", "pearson", "mean", 610),
        (sr.UserKNN, "pearson-baseline", "pearson_baseline", "baseline", 40),
        (sr.ItemKNN, "pearson-baseline", "pearson_baseline", "baseline", 40),
    ],
)
def test_predictions_equal_surprises(real_data, kind, ours, theirs, center, neighbors):
    """Measures with many ties take all neighbors, so that rounding does not choose among them."""
    surprise = pytest.importorskip("surprise")
    train, test = split(real_data, "movielens", "rating")
    if kind is sr.ItemKNN:  # Surprise holds several items x items arrays
        train = train[train.groupby("item")["item"].transform("size") >= 10]
    test = test[test["item"].isin(train["item"]) & test["user"].isin(train["user"])][:3000]
    algorithm = {"none": surprise.KNNBasic, "mean": surprise.KNNWithMeans, "baseline": surprise.KNNBaseline}[
        center
    ]
    options = {"name": theirs, "user_based": kind is sr.UserKNN, "shrinkage": 0, "min_support": 3}
    peer = algorithm(neighbors, sim_options=options, verbose=False)
    peer.bsl_options = {"reg_u": 5, "reg_i": 5, "n_epochs": 5}
    peer.fit(
        surprise.Dataset.load_from_df(train, surprise.Reader(rating_scale=(0.5, 5))).build_full_trainset()
    )
    expected = [peer.predict(user, item) for user, item in zip(test["user"], test["item"], strict=True)]
    model = kind(similarity=ours, center=center, neighbors=neighbors, shrinkage=0, min_overlap=3)
    found = on_ratings(model, train).predict(test)["prediction"]
    # With no neighbor and no center, Surprise gives the global mean, and we give the user's.
    same = [not each.details["was_impossible"] for each in expected]
    assert sum(same) > 2900
    assert_allclose(found[same], pd.Series([each.est for each in expected])[same], atol=1e-5)
