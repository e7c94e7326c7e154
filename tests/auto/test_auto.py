import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec.auto import search
from spark_rec.auto.blending import TrialErrors, TrialLists
from spark_rec.auto.portfolio import CandidateModel
from spark_rec.config import load_job
from spark_rec.engine.tables import Table
from spark_rec.evaluation.job_file import job_text
from spark_rec.storage.ensemble_columns import flattened, unflattened
from tests.local import EVENTS, Local
from tests.models.test_contract_queries import audiences
from tests.samples import random_ratings, two_tastes

RATINGS = two_tastes()
ALS = {"solver": "als", "rank": 3}
RANKERS = [
    {"name": "ials", "weight": 3, "settings": {"rank": 4}},
    {"name": "ease", "weight": 2},
    {"name": "bpr", "weight": 1, "settings": {"rank": 4, "iterations": 3}},
    {"name": "user-knn", "weight": 1, "settings": {"target": "likes"}},
]
RATERS = [{"name": "biased-mf", "weight": 3, "settings": ALS}, {"name": "item-knn", "weight": 1}]
ROWS, EFFORT = random_ratings(300, 50, 0.3), 0.03
EVERY_PAIR = [(user, item) for user in range(60) for item in range(40)]


@pytest.fixture(scope="module")
def blend():
    return Local(sr.Auto(members=RANKERS + RATERS), RATINGS)


@pytest.fixture(scope="module")
def alone(blend):
    return [Local(member.model, RATINGS) for member in blend.trained.model.members]


def scores_of(fitted):
    return fitted.predict(EVERY_PAIR)["prediction"].to_numpy().reshape(60, 40)


def test_lists_are_the_best_of_the_scaled_sum(blend, alone):
    def spread(member):
        return (
            member.recommend(100, fallback=False)
            .groupby("user")["score"]
            .std(ddof=0)
            .loc[lambda s: s > 0]
            .mean()
        )

    total = sum(
        own["weight"] / 7 * scores_of(each) / spread(each) for own, each in zip(RANKERS, alone, strict=False)
    )
    total *= spread(alone[0])
    total[RATINGS["user"], RATINGS["item"]] = -np.inf
    table = blend.recommend(5)
    assert_allclose(table["score"], -np.sort(-total)[:, :5].ravel(), rtol=1e-3, atol=1e-5)
    assert_allclose(table["score"], total[table["user"], table["item"]], rtol=1e-3, atol=1e-5)
    assert set(table["source"]) == {"auto"}


def test_predictions_are_the_weighted_mean_of_the_models_of_ratings(blend, alone):
    assert_allclose(scores_of(blend), 0.75 * scores_of(alone[4]) + 0.25 * scores_of(alone[5]), rtol=1e-5)


def test_audiences_have_the_scores_of_the_lists(blend):
    best = blend.recommend(40).sort_values(["item", "score"], ascending=[True, False]).groupby("item").head(3)
    assert_allclose(audiences(blend)["score"], best["score"], rtol=1e-4, atol=1e-5)


def test_tiles_change_no_list(blend, monkeypatch):
    roomy = blend.recommend(explain=True)
    monkeypatch.setattr(blend.engine, "task_memory", 12_000)
    assert_frame_equal(blend.recommend(explain=True), roomy, check_exact=True)


def test_the_first_dense_member_keeps_the_name_factors(blend, alone):
    assert_allclose(blend.items["factors"], alone[0].items["factors"])
    assert_allclose(blend.items["bpr_factors"], alone[2].items["factors"])


def test_each_member_is_the_model_that_its_settings_train_alone(blend, alone):
    for member, single in zip(blend.trained.members, alone, strict=True):
        assert member.model == single.trained.model
        assert Table.concat(member.items.collect()).sorted().to_arrow("id") == single.items.to_arrow("id")


@pytest.mark.parametrize("max_history", [None, 30], ids=["all users", "long histories folded in"])
def test_the_saved_columns_give_the_same_ensemble_back(max_history):
    rows = pd.concat([RATINGS, pd.DataFrame({"user": 99, "item": range(45), "value": 5.0})])
    items = pd.DataFrame({"item": range(47), "kind": [f"kind {item % 2}" for item in range(47)]})
    fm = {"name": "fm", "settings": {"target": "likes", "rank": 2, "iterations": 2}}
    model = sr.Auto(members=[*RANKERS[:2], fm, {"name": "friends"}], max_history=max_history)
    local = Local(model, rows, items=items, links=[(777, 1), (2, 4)])
    saved, before = flattened(local.trained), [local.recommend(3), local.recommend(3, ratings=rows)]
    assert list(saved.tables) == ["fm_features"]
    assert ("ials_likes" in saved.schemas["items"].columns) == bool(max_history)
    local.trained = unflattened(saved)
    assert flattened(local.trained).shared == saved.shared
    assert_frame_equal(local.recommend(3), before[0], check_exact=True)
    assert_frame_equal(local.recommend(3, ratings=rows), before[1], check_exact=True)


def test_folding_in_the_same_histories_gives_the_same_answers():
    fitted = Local(sr.Auto(members=RANKERS[:2] + RATERS), RATINGS)
    assert_frame_equal(fitted.recommend(3, ratings=RATINGS), fitted.recommend(3), atol=1e-3)
    assert_frame_equal(fitted.predict(EVERY_PAIR, RATINGS), fitted.predict(EVERY_PAIR), atol=1e-3)


def test_a_user_with_only_friends_gets_their_likes_and_then_popular_items():
    table = Local(sr.Auto(target="likes"), RATINGS, links=[(777, 1), (2, 4)]).recommend(30, users=[777])
    liked = set(RATINGS.query("user == 1 and value > 3")["item"])
    assert set(table["item"][: len(liked)]) == liked
    assert list(table["source"]) == ["auto"] * len(liked) + ["popular"] * (30 - len(liked))


def test_a_new_item_is_listed_by_the_member_that_has_its_features():
    items = pd.DataFrame({"item": range(42), "kind": ["even", "odd"] * 21})
    members = [RANKERS[1], {"name": "fm", "weight": 9, "settings": {"target": "likes", "rank": 4}}]
    table = Local(sr.Auto(members=members), RATINGS, items=items).recommend(1, allow=[40, 41])
    assert (table["user"] % 2 == table["item"] % 2).mean() > 0.9


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"name": "ails"}, "Did you mean ials"),
        ({"name": "auto"}, "cannot hold auto"),
        ({"name": "popular"}, "cannot hold popular"),
        ({"name": "ials", "weight": 0}, "weight"),
        ({"name": "ials", "settings": {"rnak": 2}}, "ials in model.members.*rank"),
        ({"name": "sorec"}, "no input.links"),
    ],
)
def test_a_bad_member_is_refused_by_name(member, message):
    with pytest.raises(sr.ConfigError, match=message):
        Local(sr.Auto(members=[member]), RATINGS)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (sr.Auto(), ["ials", "biased-mf"]),
        (sr.Auto().for_task(True, False), ["ials"]),
        (sr.Auto().for_task(False, True), ["ials", "biased-mf"]),
    ],
)
def test_tiny_data_gets_a_sound_choice_for_what_is_asked(model, names):
    trained = Local(model, RATINGS).trained
    assert [member.name for member in trained.model.members] == names
    assert not any(notes["trials"] for notes in trained.shared["notes"]["auto"])


def test_a_warm_start_chooses_for_the_new_data(blend):
    rows = RATINGS[RATINGS["user"] > 3]
    assert Local(sr.Auto(), rows, earlier=blend).trained.model == Local(sr.Auto(), rows).trained.model


def test_items_with_only_features_stay_out_of_a_blend_that_has_no_use_for_them():
    items = pd.DataFrame({"item": range(500), "genre": "any"})
    assert (
        len(Local(sr.Auto(effort=0, target="likes"), RATINGS, items=items).items) == RATINGS["item"].nunique()
    )


def test_a_blend_of_errors_that_cancel_is_found_and_noise_is_left_out():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=5000), rng.normal(size=(2, 5000))
    errors = [shared + own[0], shared + 1.1 * own[0], shared + own[1], 3 * shared]
    weights = TrialErrors.pooled(list(map(TrialErrors, errors))).best_blend("aabc", 0)
    assert weights == pytest.approx({0: 0.55, 2: 0.45}, abs=0.11)


def test_pooled_lists_judge_each_trial_as_it_is_alone():
    rng = np.random.default_rng(0)
    liked, trials = rng.random((30, 300)) < 0.1, []
    for _ in range(3):
        items = rng.random((30, 300)).argsort()[:, :100]
        scores = np.tile(np.arange(99.0, -1, -1, dtype=np.float32), (30, 1))
        trials.append(
            TrialLists(items.astype(np.uint32), scores, np.take_along_axis(liked, items, 1), liked.sum(1))
        )
    pool = TrialLists.pooled(trials)
    for place, trial in enumerate(trials):
        assert_allclose(pool.values({place: 1}), trial.values())


@pytest.fixture(scope="module")
def small_limits():
    """Small tables are searched as large ones are, on a sample of the users."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_MIN_ROWS": 1300, "_MAX_ROWS": 3000, "_MAX_FOLDS": 1}.items():
            patch.setattr(search, name, value)
        yield


@pytest.fixture(scope="module")
def searched(small_limits):
    return Local(sr.Auto(effort=EFFORT), ROWS)


def test_a_search_reports_trials_of_several_families(searched):
    lists, ratings = searched.trained.shared["notes"]["auto"]
    assert {trial["model"] for trial in lists["trials"]} == {"ials", "rp3beta", "ease", "user-knn"}
    assert lists["score"] >= lists["trials"][0]["score"]
    assert ratings["score"] <= ratings["trials"][0]["score"]
    assert "of about" in lists["reason"]


def test_a_searchs_job_file_gives_the_same_tables_with_no_search(searched, tmp_path):
    text = job_text(load_job(None), "auto", searched.trained.model.model_dump(mode="json"), "Pinned.")
    (tmp_path / "job.toml").write_text(text)
    assert tomllib.loads(text)["model"]["members"]
    pinned = Local(load_job(str(tmp_path / "job.toml")).models()[0], ROWS)
    assert pinned.trained.shared["notes"]["auto"] == []
    assert_frame_equal(pinned.recommend(), searched.recommend(), check_exact=True)
    assert_frame_equal(pinned.predict(EVERY_PAIR), searched.predict(EVERY_PAIR), check_exact=True)


def test_blocks_and_threads_change_no_trial(searched):
    other = Local(
        sr.Auto(target="likes", effort=EFFORT), ROWS.sample(frac=1, random_state=0), blocks=5, threads=2
    )
    assert other.trained.shared["notes"]["auto"] == searched.trained.shared["notes"]["auto"][:1]


def test_a_search_moves_a_setting_for_as_long_as_that_pays(small_limits, monkeypatch):
    """Four tastes need four factors."""
    monkeypatch.setattr(
        search, "portfolio", lambda *_: [CandidateModel("ials", ("rank",), fixed={"rank": 1})]
    )
    user, item = np.nonzero(np.random.default_rng(0).random((200, 100)) < 0.5)
    rows = pd.DataFrame({"user": user, "item": item}).query("user % 4 == item % 4")
    assert Local(sr.Auto(), rows, EVENTS).trained.model.members[0].settings["rank"] == 4


@pytest.mark.slow
def test_links_features_and_context_bring_their_families(small_limits):
    rows = ROWS.assign(when=np.where(ROWS.index % 2, "day", "night"))
    items = pd.DataFrame({"item": range(50), "kind": list("abcde") * 10})
    links = [(user, (user + 1) % 300) for user in range(300)]
    fitted = Local(sr.Auto(effort=EFFORT), rows, links=links, items=items, context=["when"])
    tried = {trial["model"] for notes in fitted.trained.shared["notes"]["auto"] for trial in notes["trials"]}
    assert tried >= {"friends", "fm", "trust-svd", "social-mf", "sorec", "tucker"}


@pytest.mark.slow
def test_rounds_choose_as_the_thread_engine_does(spark, searched):
    ratings = spark.createDataFrame(ROWS.rename(columns={"value": "rating"}))
    with sr.Auto(target="likes", effort=EFFORT).fit(
        ratings, engine={"mode": "rounds", "blocks": 2}, like_at=3.5
    ) as model:
        table = model.recommend(5).toPandas().sort_values(["user", "rank"], ignore_index=True)
    assert_frame_equal(table, searched.recommend(5), check_exact=True)


@pytest.mark.slow
def test_a_saved_blend_keeps_the_users_whom_only_one_member_knows(spark, tmp_path):
    ratings = spark.createDataFrame(RATINGS.rename(columns={"value": "rating"}))
    links = spark.createDataFrame([(777, 1), (2, 4)], "user long, friend long")
    model = sr.Auto(members=[*RANKERS[:2], {"name": "friends"}, *RATERS])
    with model.fit(ratings, links=links) as fitted:
        fitted.save(tmp_path / "model")
        expected = sorted(fitted.recommend(3).collect())
    assert {row.source for row in expected if row.user == 777} == {"auto"}
    with sr.load(spark, tmp_path / "model") as loaded:
        assert sorted(loaded.recommend(3).collect()) == expected
        folded = loaded.recommend(3, ratings=ratings).collect()
        assert sorted(row[:3] for row in folded if row.user != 777) == [row[:3] for row in expected[:-3]]


def test_a_model_with_a_half_life_takes_new_links_without_histories():
    members = [{"name": "item-knn"}, {"name": "fm", "settings": {"target": "likes", "iterations": 2}}]
    rows = RATINGS.assign(time=1e9 + 86400 * (np.arange(len(RATINGS)) % 7))
    fitted = Local(sr.Auto(members=members), rows, half_life="30 days", links=[(2, 4)])
    table = fitted.given(links=[(777, 1)]).recommend(3)
    assert table.groupby("user").size().to_dict() == dict.fromkeys([*RATINGS["user"].unique(), 777], 3)
