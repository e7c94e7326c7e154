"""What all the rating factorizations promise."""

from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from spark_rec import NMF, PMF, SVD, BiasedMF, SVDpp
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.threads import ThreadEngine
from tests.local import Local
from tests.samples import random_ratings

RATINGS = random_ratings()
SHARED = {"rank": 2, "iterations": 7}
PENALTIES = {"reg": 0.3, "shrinkage": 2, "bias_shrinkage": 9}
CHANGES = {
    "gibbs": (BiasedMF, {}, {"burn_in": 0.6, "saved_rank": 3, "solver": "als"}),
    "als": (BiasedMF, {"solver": "als"}, PENALTIES),
    "sgd": (BiasedMF, {"solver": "sgd"}, PENALTIES | {"learning_rate": 0.01}),
    "bgd": (BiasedMF, {"solver": "bgd"}, PENALTIES | {"learning_rate": 0.1}),
    "svdpp": (SVDpp, {}, PENALTIES | {"learning_rate": 0.01, "implicit_shrinkage": 0}),
    "pmf": (PMF, {}, {"reg": 1, "center": "mean", "link": "logistic"}),
    "logistic": (PMF, {"link": "logistic"}, {"reg": 1, "center": "mean", "learning_rate": 0.01}),
    "nmf": (NMF, {}, {"reg": 0.3, "masked": False}),
    "svd": (SVD, {}, {"center": "none"}),
}


def model(label, **settings):
    kind, chosen, _ = CHANGES[label]
    return kind(**chosen | settings)


def predictions(fitted, **options):
    return fitted.predict(RATINGS, **options)["prediction"]


@pytest.mark.parametrize("label", CHANGES)
def test_each_setting_and_the_seed_change_the_result(label):
    usual = {"rank": 3, "iterations": 2}
    before = predictions(Local(model(label, **usual), RATINGS))
    for key, value in (SHARED | CHANGES[label][2]).items():
        after = predictions(Local(model(label, **usual | {key: value}), RATINGS))
        assert not np.allclose(before, after, atol=1e-4), key
    assert not np.allclose(before, predictions(Local(model(label, **usual), RATINGS, seed=1)), atol=1e-4)


@pytest.mark.parametrize("label", CHANGES)
def test_the_rating_scale_does_not_matter(label):
    stars = Local(model(label, iterations=5), RATINGS)
    percent = Local(
        model(label, iterations=5),
        RATINGS.assign(value=RATINGS["value"] * 20),
        Feedback("ratings", (20, 100), 70),
    )
    np.testing.assert_allclose(predictions(percent) / 20, predictions(stars), atol=2e-3)


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        ("gibbs", {"iterations": 40, "burn_in": 0.5}),
        *(
            (label, {"reg": 0, "shrinkage": 0.1, "bias_shrinkage": 0})
            for label in ("als", "sgd", "bgd", "svdpp")
        ),
        ("pmf", {"reg": 0.01, "center": "none"}),
        ("nmf", {"reg": 0, "iterations": 300}),
    ],
)
def test_planted_factors_are_recovered(label, settings):
    rng = np.random.default_rng(0)
    planted = rng.random((120, 3)) ** 2 @ rng.random((3, 80)) ** 2
    user, item = np.indices(planted.shape).reshape(2, -1)
    rows = pd.DataFrame({"user": user, "item": item, "value": planted.ravel()})
    seen = rng.random(len(rows)) < 0.5
    fitted = Local(
        model(label, rank=3, **settings), rows[seen], Feedback("ratings", (0.0, 3.0), 1.0), blocks=1
    )
    assert fitted.measure(rows[~seen], "rmse")["rmse"] < 0.1 * planted.std()


@pytest.mark.parametrize(
    "exact",
    [BiasedMF(solver="als", shrinkage=1), PMF(reg=1), PMF(center="mean"), SVD(), SVD(center="none")],
    ids=["als", "pmf", "pmf around means", "svd", "pure svd"],
)
def test_folding_in_a_known_history_gives_that_user(exact):
    fitted = Local(exact, RATINGS)
    np.testing.assert_allclose(predictions(fitted, ratings=RATINGS), predictions(fitted), atol=1e-3)


def exchanges_per_epoch(kind, blocks, rows=RATINGS, **side_tables):
    def count(iterations):
        with patch.object(ThreadEngine, "exchange", autospec=True, side_effect=ThreadEngine.exchange) as spy:
            Local(kind(iterations=iterations), rows, blocks=blocks, **side_tables)
        return spy.call_count

    return count(2) - count(1)


@pytest.mark.parametrize("label", ["sgd", "svdpp", "gibbs"])
def test_rounds_per_epoch_do_not_grow_with_the_blocks(label):
    kind = partial(model, label)
    assert 0 < exchanges_per_epoch(kind, 5) == exchanges_per_epoch(kind, 16) <= 10


# RMSE on the same splits of Surprise 1.1.5, whose tuned SVD kept the best test score of a grid, and myFM 0.4.
SPLITS = ("movielens", "filmtrust", "ciao", "jester")
MYFM, TUNED_SVD = np.array([0.8384, 0.7740, 0.9457, 3.9798]), np.array([0.8636, 0.7809, 0.9477, 3.9986])
SURPRISE_SVD = (0.8802, 0.7966, 0.9618, 4.1556)
CEILINGS = {
    "gibbs": 1.003 * MYFM,
    **dict.fromkeys(["als", "sgd", "bgd"], 1.01 * TUNED_SVD),
    **dict.fromkeys(["pmf", "logistic", "svdpp", "svd"], SURPRISE_SVD),
    # Surprise's NMF cannot take Jester's negative ratings, so its baseline stands in there.
    "nmf": (0.9282, 0.8480, 1.0855, 4.3605),
}


@cache
def split_of(folder):
    train, test = (
        pd.read_parquet(folder / f"{part}.parquet", columns=["user", "item", "rating"])
        for part in ("train", "test")
    )
    return (
        train,
        test,
        Feedback("ratings", (train["rating"].min(), train["rating"].max()), train["rating"].mean()),
    )


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("label", CEILINGS)
def test_defaults_reach_the_peers_at_one_block_and_at_eight(real_data, label, split, record_property):
    train, test, feedback = split_of(real_data / "splits" / split)
    one, eight = (
        Local(model(label), train, feedback, blocks=blocks, threads=2).measure(test, "rmse")["rmse"]
        for blocks in (1, 8)
    )
    record_property("rmse", f"{one:.4f} {eight:.4f}")
    assert max(one, eight) <= CEILINGS[label][SPLITS.index(split)]
    assert eight == pytest.approx(one, rel=0.005)
