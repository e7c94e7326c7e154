"""`auto` against popularity, extreme histories, and reasons that must not name other users."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec.auto import search
from spark_rec.auto.floor import by_length
from spark_rec.config import load_job
from spark_rec.evaluation.job_file import job_text
from spark_rec.report.samples import UserSampler
from tests.local import EVENTS, Local
from tests.models.test_contract_queries import audiences, similar
from tests.samples import two_tastes

ITEMS, TASTES = 96, 8
IALS, EASE = {"name": "ials", "settings": {"rank": 8}}, {"name": "ease"}
USER_KNN = {"name": "user-knn", "settings": {"target": "likes"}}


def shop(*groups):
    """Each group is (users, fewest rows, most rows, the odds in favor of the items of one's own taste)."""
    rng, rows = np.random.default_rng(0), []
    for user, (_, fewest, most, taste) in enumerate(group for group in groups for _ in range(group[0])):
        odds = np.where(np.arange(ITEMS) % TASTES == user % TASTES, taste, 1) / np.arange(1, ITEMS + 1)
        items = rng.choice(ITEMS, rng.integers(fewest, most + 1), replace=False, p=odds / odds.sum())
        rows += [(user, item) for item in items]
    return pd.DataFrame(rows, columns=["user", "item"])


MIXED = shop((300, 1, 3, 1), (120, 6, 9, 300))


def own_taste(table):
    return (table["user"] % TASTES == table["item"] % TASTES).mean()


@pytest.fixture(scope="module")
def mixed():
    return Local(sr.Auto(), MIXED, EVENTS)


@pytest.mark.parametrize(
    "groups",
    [[(500, 1, 1, 1)], [(425, 1, 1, 1), (75, 2, 8, 1)], [(60, 2, 6, 1)], [(700, 3, 7, 1)]],
    ids=["one row each", "mostly one row", "small", "searched"],
)
def test_a_table_with_no_tastes_gets_the_lists_of_popular(groups):
    rows = shop(*groups)
    fitted = Local(sr.Auto(effort=0.02), rows, EVENTS)
    assert fitted.lists(fallback=False) == Local(sr.Popular(), rows, EVENTS).lists()
    assert len(similar(fitted, "users"))


def test_short_histories_get_popular_items_and_long_ones_stay_personal(mixed):
    lists, popular = mixed.lists(3), Local(sr.Popular(), MIXED, EVENTS).lists(3)
    assert all(lists[user] == popular[user] for user in range(300))
    table = mixed.recommend(3, fallback=False, explain=True)
    assert own_taste(table.query("user >= 300")) > 0.8
    assert set(table["source"]) == {"auto"}
    assert list(table["because"].map(len) > 0) == list(table["user"] >= 300)
    [notes] = mixed.trained.shared["notes"]["auto"]
    assert notes["popularity"][0] == [1, 1]
    assert "likes get only popular items" in notes["reason"]


def test_long_histories_prove_nothing_for_many_users_with_one_row():
    floor = Local(sr.Auto(), shop((600, 1, 1, 1), (100, 6, 9, 300)), EVENTS).trained.model.popularity
    assert dict(floor)[1] == 1 > dict(floor)[2]


def test_users_with_two_rows_prove_a_taste_for_those_with_one():
    rows = shop((200, 1, 1, 300), (600, 2, 2, 300))
    assert own_taste(Local(sr.Auto(), rows, EVENTS).recommend(3).query("user < 200")) > 0.6


@pytest.mark.parametrize(
    ("gain", "floor"),
    [
        (lambda likes: 0.1 + 0 * likes, {}),
        (lambda likes: 0 * likes, {1: 1}),
        (lambda likes: np.where(likes < 5, -0.1, 0.1), {1: 1, 5: 0}),
        (lambda likes: np.where(likes < 5, 0.1, -0.1), {5: 1}),
    ],
)
def test_noise_in_rare_lengths_splits_nothing(gain, floor):
    rng = np.random.default_rng(0)
    likes = np.concatenate([rng.integers(2, 9, 2000), rng.integers(9, 500, 15)])
    personal = gain(likes) + rng.normal(0, 0.2, len(likes))
    assert by_length(0.3 + np.linspace(1, 0, 6)[:, None] * personal, likes) == floor


def test_a_folded_in_user_gets_the_weight_of_the_new_history(mixed):
    grown = pd.DataFrame({"user": 0, "item": range(8, 64, 8)})
    rows = pd.concat([grown, MIXED.query("user == 301").head(1), MIXED.query("user > 301")])
    table = mixed.recommend(3, ratings=rows)
    assert own_taste(table.query("user == 0")) == 1
    popular = Local(sr.Popular(), MIXED, EVENTS).lists(3, ratings=rows)
    assert list(table.query("user == 301")["item"]) == popular[301]


def test_the_job_file_pins_the_floor(mixed, tmp_path):
    text = job_text(load_job(None), "auto", mixed.trained.model.model_dump(mode="json"), "Pinned.")
    (tmp_path / "job.toml").write_text(text)
    pinned = Local(load_job(str(tmp_path / "job.toml")).models()[0], MIXED, EVENTS)
    assert pinned.trained.shared["notes"]["auto"] == []
    assert_frame_equal(pinned.recommend(), mixed.recommend(), check_exact=True)


@pytest.mark.parametrize(
    "members",
    [[{"name": "bpr", "settings": {"rank": 4, "iterations": 3}}], [{"name": "rp3beta"}], [IALS, EASE]],
    ids=["dense", "sparse", "both"],
)
def test_every_answer_has_the_same_mix_of_the_members_and_popularity(members):
    fitted = Local(sr.Auto(members=members, popularity=[(1, 1), (3, 0.25), (7, 0)]), MIXED, EVENTS)
    pairs = [(user, item) for user in range(420) for item in range(ITEMS)]
    own = Local(sr.Auto(members=members), MIXED, EVENTS).predict(pairs)["prediction"].to_numpy()
    likes = np.bincount(MIXED["user"])[:, None]
    weights = np.select([likes < 3, likes < 7], [1, 0.25], 0)
    counts = fitted.trained.shared["popularity_factor"] * np.bincount(MIXED["item"], minlength=ITEMS)
    scores = (1 - weights) * own.reshape(420, ITEMS) + weights * counts
    assert_allclose(fitted.predict(pairs)["prediction"], scores.ravel(), rtol=1e-4, atol=1e-5)
    scores[MIXED["user"], MIXED["item"]] = -np.inf
    assert_allclose(fitted.recommend(3)["score"], -np.sort(-scores)[:, :3].ravel(), rtol=1e-4, atol=1e-5)
    best = audiences(fitted, 1).query("source == 'auto'")
    assert_allclose(best["score"], scores.max(axis=0)[best["item"]], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"popularity": [(0, 1)]}, "model.popularity"),
        ({"popularity": [(1, 2)]}, "model.popularity"),
        ({"popularity": [(2, 1), (2, 0)]}, "must rise"),
        ({"popularity": [(1, 1)], "members": [{"name": "biased-mf"}]}, "learns likes"),
        ({"max_history": 1}, "model.max_history"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(settings, message):
    with pytest.raises(sr.ConfigError, match=message):
        Local(sr.Auto(**settings), two_tastes())


def test_a_few_crawlers_change_neither_the_search_nor_the_other_users_model(monkeypatch):
    monkeypatch.setattr(search, "_MIN_ROWS", 1000)
    monkeypatch.setattr(search, "_MAX_FOLDS", 1)
    crawlers = pd.DataFrame(
        [(user, item) for user in (900, 901) for item in range(9, 5000)], columns=MIXED.columns
    )
    rows = pd.concat([MIXED, crawlers])
    clean, crawled = (Local(sr.Auto(effort=0.01), each, EVENTS) for each in (MIXED, rows))
    notes = crawled.trained.shared["notes"]
    assert notes["auto"][0]["trials"]
    assert notes == clean.trained.shared["notes"] | {"users_over_max_history": 2}
    assert crawled.trained.model == clean.trained.model
    table = crawled.recommend(3)
    assert table["item"].max() < ITEMS
    assert len(table.query("user >= 900")) == 6
    assert_frame_equal(Local(crawled.trained.model, rows, EVENTS).recommend(3), table, check_exact=True)


def test_every_kind_of_member_folds_a_long_history_in():
    rows = two_tastes().assign(when="day")
    long = pd.DataFrame({"user": 100, "item": range(0, 200, 2), "value": 5.0, "when": "night"})[4:]
    sides = {
        "links": [(100, 2), (2, 4)],
        "items": pd.DataFrame({"item": range(40), "kind": ["even", "odd"] * 20}),
        "context": ["when"],
    }
    fm = {"name": "fm", "settings": {"target": "likes", "rank": 4, "iterations": 3}}
    members = [IALS, EASE, USER_KNN, fm, {"name": "friends"}, {"name": "sorec"}, {"name": "item-knn"}]
    fitted = Local(sr.Auto(members=members, max_history=50), pd.concat([rows, long]), **sides)
    assert sorted(fitted.lists(4)[100]) == [0, 2, 4, 6]
    assert list(fitted.predict([(100, 0), (0, 100)])["source"]) == ["auto", "fallback"]
    assert fitted.predict([(0, 2)], ratings=rows)["prediction"][0] > 3


@pytest.mark.parametrize(
    "members",
    [[USER_KNN], [USER_KNN | {"weight": 9}, EASE], [{"name": "user-knn"}], [{"name": "friends"}]],
    ids=["alone", "heaviest", "of ratings", "friends"],
)
def test_reasons_are_the_users_own_likes_whatever_the_members(members):
    rows = two_tastes().eval("user = user + 1000")
    links = [(1000 + user, 1000 + (user + 2) % 60) for user in range(60)]
    fitted = Local(sr.Auto(members=members), rows, links=links)
    likes = rows.query("value > 3").groupby("user")["item"].agg(set)
    table = fitted.recommend(3, explain=True, fallback=False)
    assert all(set() < set(row.because) <= likes[row.user] for row in table.itertuples())
    for user in UserSampler(3, 0).of_run(fitted.trained, fitted.seen, fitted.side_data, {}).users:
        causes = {int(cause) for listed in user.listed for cause in listed.because}
        assert user.reasons == "item"
        assert set() < causes <= likes[int(user.name)]
