"""The factorization machine against its formula, and on planted effects of features and contexts."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec import FM, BiasedMF
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.tables import Table
from spark_rec.models.fm import half_steps
from spark_rec.models.fm.features import described
from spark_rec.models.fm.regression import gradients
from tests.local import STARS, Local
from tests.samples import csr, random_ratings

UNCLIPPED = Feedback("ratings", (-99.0, 99.0), 3.5)
WAYS = {
    "gibbs": {"iterations": 30},
    "als": {"solver": "als", "shrinkage": 3},
    "sgd": {"solver": "sgd", "shrinkage": 3},
    "likes": {"target": "likes", "feature_shrinkage": 10},
}

# Users of one region love one kind of item. The last four users and items have features and no ratings.
USERS = pd.DataFrame({"user": range(64), "region": ["north", "south"] * 32, "age": np.arange(64) % 7.0})
ITEMS = pd.DataFrame({"item": range(44), "kinds": ["a|x", "b|x", "a", "b"] * 11})
NEW_USERS, NEW_ITEMS = list(range(60, 64)), list(range(40, 44))


def planted(moods=False):
    """With `moods`, the items of one parity are loved by day and the others by night, by everyone."""
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((60, 40)) < 0.5)
    night, step = rng.integers(2, size=(2, len(user)))
    return pd.DataFrame(
        {
            "user": user,
            "item": item,
            "value": np.where((night if moods else user % 2) == item % 2, 5.0 - step, 1.0 + step),
            "hour": np.array(["day", "night"])[night],
            "place": rng.choice(["home", "out", None], len(user)),
        }
    )


TASTES, MOODS, CONTEXT = planted()[["user", "item", "value"]], planted(moods=True), ["hour", "place"]
EVERYTHING = {"users": USERS, "items": ITEMS, "context": CONTEXT}


def machine(way, **settings):
    return FM(rank=4, **WAYS[way] | settings)


def double_sum(x, rows):
    pairs = combinations(range(len(x)), 2)
    return x @ rows[:, -1] + sum(rows[j, :-1] @ rows[k, :-1] * x[j] * x[k] for j, k in pairs)


def grid(users, items, **context):
    return pd.DataFrame([(user, item) for user in users for item in items], columns=["user", "item"]).assign(
        **context
    )


@pytest.fixture(scope="module", params=WAYS)
def with_features(request):
    return Local(machine(request.param), TASTES, users=USERS, items=ITEMS)


@pytest.fixture(scope="module", params=WAYS)
def with_context(request):
    return Local(machine(request.param), MOODS, UNCLIPPED, context=CONTEXT)


def test_features_describe_their_owner_by_the_double_sum():
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(6, 9)) * (rng.random((6, 9)) < 0.5), rng.normal(size=(9, 4))
    expected = np.column_stack([x @ rows[:, :-1], [double_sum(each, rows) for each in x]])
    assert_allclose(described(csr(x), rows.astype(np.float32)), expected, atol=1e-5)


def test_a_prediction_from_features_and_context_is_the_double_sum():
    """Under a penalty, an id with no history has no vector and no weight."""
    fitted = Local(machine("als"), planted(), UNCLIPPED, **EVERYTHING)
    table = Table.concat(fitted.trained.tables["features"].collect())
    rows = np.column_stack([table["factors"], table["bias"]])
    x = dict.fromkeys(table.ids.to_pylist(), 0.0) | {"context.hour=day": 1, "context.place=out": 1}
    for side, at in ((fitted.users, 61), (fitted.items, 40)):
        x |= zip(side["features"][at].as_py(), side["feature_values"][at].as_py(), strict=True)
    assert np.count_nonzero(list(x.values())) == 6
    expected = fitted.trained.shared["mean"] + double_sum(np.array(list(x.values())), rows)
    found = fitted.predict(grid([61], [40], hour="day", place="out"))["prediction"][0]
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_features_gradient_matches_central_differences():
    rng = np.random.default_rng(1)
    x, rows = rng.normal(size=(8, 5)) * (rng.random((8, 5)) < 0.6), rng.normal(0, 0.5, (5, 3))
    whole, weights, root = rng.normal(size=(8, 3)), rng.random((8, 2)), np.triu(rng.normal(size=(3, 3)))

    def residuals(rows):
        return whole - np.column_stack([x @ rows[:, :-1], [double_sum(each, rows) for each in x]])

    def loss(rows):
        return (weights[:, [0, 0, 1]] * (residuals(rows) @ root.T) ** 2).sum() / 2

    nudges = 1e-5 * np.eye(rows.size).reshape(-1, *rows.shape)
    expected = [(loss(rows - nudge) - loss(rows + nudge)) / 2e-5 for nudge in nudges]
    found = gradients(csr(x.T), rows, whole - residuals(rows), residuals(rows), weights, root)
    assert_allclose(found.ravel(), expected, rtol=1e-3, atol=1e-4)


def test_with_ids_alone_it_is_biased_matrix_factorization():
    rows, settings = random_ratings(), {"solver": "als", "rank": 3, "shrinkage": 2}
    ours, plain = (Local(kind(**settings), rows) for kind in (FM, BiasedMF))
    for side in ("users", "items"):
        for column in ("factors", "bias"):
            assert_allclose(getattr(ours, side)[column], getattr(plain, side)[column], atol=1e-4)


def test_least_squares_leaves_no_slope_in_the_context_values():
    """At the optimum, the errors of a value's ratings add up to its penalty times its weight."""
    model = machine("als", iterations=60, reg=0.1, bias_shrinkage=5)
    rows = MOODS.assign(value=MOODS["value"] + (MOODS["place"] == "home"))
    fitted = Local(model, rows, UNCLIPPED, context=CONTEXT)
    table = Table.concat(fitted.trained.tables["features"].collect())
    weight = table["bias"][table.ids.to_pylist().index("context.place=home")]
    errors = (rows["value"] - fitted.predict(rows)["prediction"])[rows["place"] == "home"]
    assert weight > 0.3
    assert errors.sum() == pytest.approx((0.1 * len(errors) + 5) * weight, rel=0.01)


def test_items_with_only_features_are_recommended(with_features):
    table = with_features.recommend(2, allow=NEW_ITEMS)
    assert set(table["source"]) == {"fm"}
    assert (table["user"] % 2 == table["item"] % 2).mean() > 0.97


def test_users_with_only_features_are_served(with_features):
    table = with_features.recommend(5, users=NEW_USERS)
    assert list(table["source"]) == ["fm"] * 20
    assert (table["user"] % 2 == table["item"] % 2).all()


def test_a_user_who_likes_nothing_is_served_by_their_features():
    dislikes = pd.DataFrame({"user": [60, 61], "item": [1, 0], "value": 1.0})
    lists = Local(machine("likes"), pd.concat([TASTES, dislikes]), users=USERS).lists(8)
    assert [{item % 2 for item in lists[user]} for user in (60, 61)] == [{0}, {1}]


def test_features_given_later_score_as_they_would_have_in_training(with_features):
    users = pd.concat([USERS, USERS.assign(user=USERS["user"] + 100)])
    items = pd.concat(
        [
            ITEMS,
            ITEMS.assign(item=ITEMS["item"] + 100),
            pd.DataFrame({"item": [200], "kinds": ["unheard of"]}),
        ]
    )
    later, pairs = with_features.given(users=users, items=items), grid(NEW_USERS, NEW_ITEMS)
    assert_frame_equal(later.predict(pairs + 100), with_features.predict(pairs), atol=1e-5)
    assert list(later.predict([(0, 200)])["source"]) == ["fallback"]


def test_a_short_history_folds_in_beside_the_features(with_features):
    later = with_features.given(users=pd.concat([USERS, USERS[:2].assign(user=[500, 501])]))
    lists = later.lists(
        5, ratings=pd.concat([TASTES, pd.DataFrame({"user": [500, 501], "item": [0, 1], "value": 4.0})])
    )
    assert [{item % 2 for item in lists[user]} for user in (500, 501)] == [{0}, {1}]


@pytest.mark.parametrize("folded", [False, True], ids=["trained", "folded in"])
def test_lists_follow_the_context_and_agree_with_predictions(with_context, folded):
    history = MOODS if folded else None
    for parity, hour in enumerate(["day", "night"]):
        table = with_context.recommend(3, history, context={"hour": hour, "place": "out"})
        assert (table["item"] % 2 == parity).mean() > 0.95
        predicted = with_context.predict(table[["user", "item"]].assign(hour=hour, place="out"), history)
        assert_allclose(predicted["prediction"], table["score"], atol=1e-4)


def test_a_new_context_value_counts_as_a_typical_one():
    fitted = Local(machine("gibbs"), MOODS, UNCLIPPED, context=CONTEXT)
    day, night, dusk = (
        fitted.predict(grid([0, 999], range(6), hour=hour, place="home"))["prediction"]
        for hour in ("day", "night", "dusk")
    )
    share = (MOODS["hour"] == "day").mean()
    assert (day - night).abs().min() > 2
    assert_allclose(dusk, share * day + (1 - share) * night, atol=1e-4)


@pytest.mark.parametrize("way", ["gibbs", "als", "sgd"])
def test_rated_items_tell_a_taste_that_the_ratings_do_not(way):
    """Users choose mostly their own kind, and the newcomer rates three even items without enthusiasm."""
    rows = TASTES[(TASTES["value"] > 3) | (TASTES.index % 4 == 0)]
    history = pd.concat([rows, pd.DataFrame({"user": 100, "item": [0, 2, 4], "value": 3.9})])

    def lead_of_even_items(rated):
        fitted = Local(machine(way, rated_items=rated, feature_shrinkage=1), rows, UNCLIPPED)
        assert fitted.trained.table_rows["features"] == 40 * rated
        scores = fitted.predict(grid([100], range(6, 40)), history)["prediction"].to_numpy()
        return scores[::2].mean() - scores[1::2].mean()

    assert lead_of_even_items(True) > lead_of_even_items(False) + 0.1


@pytest.mark.parametrize("way", ["gibbs", "als"])
def test_blocks_and_tiles_change_nothing(way, monkeypatch):
    model, pairs = machine(way, iterations=4), grid([0, 1, 61], [0, 1, 41], hour="day", place="out")
    whole = Local(model, planted(), blocks=1, **EVERYTHING).predict(pairs)
    monkeypatch.setattr(half_steps, "_MIN_TILE_ROWS", 2)
    cut = Local(model, planted(), blocks=5, task_memory=600, **EVERYTHING).predict(pairs)
    assert_frame_equal(cut, whole, atol=2e-3)


@pytest.mark.parametrize("way", WAYS)
def test_a_warm_start_begins_ahead(way):
    earlier = Local(machine(way), MOODS[MOODS["user"] > 0], **EVERYTHING)
    warm, cold = (
        Local(machine(way, iterations=1), MOODS, earlier=start, **EVERYTHING) for start in (earlier, None)
    )
    assert warm.trained.training["losses"][0] < 0.7 * cold.trained.training["losses"][0]


def test_old_likes_count_less():
    now = 1.7e9
    old = pd.DataFrame({"user": 100, "item": range(0, 24, 2), "value": 5.0, "time": now - 1e8})
    new = pd.DataFrame({"user": 100, "item": [1, 3, 5], "value": 5.0, "time": now})
    rows = pd.concat([TASTES.assign(time=now), old, new])
    kept, faded = Local(FM(rank=2, target="likes"), rows), Local(FM(rank=2), rows, half_life="30 days")
    assert [{item % 2 for item in each.lists(3)[100]} for each in (kept, faded)] == [{0}, {1}]


def test_a_setting_of_the_other_target_is_pointed_out(caplog):
    Local(FM(target="likes", solver="als", iterations=1), TASTES)
    assert "model.solver has no effect when fm learns from likes" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("way", ["gibbs", "likes"])
def test_rounds_equal_threads_and_a_saved_model_serves_alike(spark, way, tmp_path):
    model, rows = machine(way, iterations=2, rated_items=True), planted()
    ratings, users, items = map(
        spark.createDataFrame, (rows.rename(columns={"value": "rating"}), USERS, ITEMS)
    )
    pairs = grid([0, 61], [1, 41], hour="day", place="out")
    options = {"users": users, "items": items, "context": CONTEXT, "like_at": STARS.like_at}
    with model.fit(ratings, engine={"mode": "rounds", "blocks": 2}, **options) as fitted:
        found = fitted.predict(spark.createDataFrame(pairs))
        expected = Local(model, rows, **EVERYTHING).predict(pairs)["prediction"]
        assert_allclose(found.toPandas().sort_values(["user", "item"])["prediction"], expected, atol=1e-5)
        fitted.save(tmp_path / "model")
        with sr.load(spark, tmp_path / "model", engine={"mode": "single", "blocks": 2}) as loaded:
            assert_df_equality(loaded.predict(spark.createDataFrame(pairs)), found, ignore_row_order=True)
