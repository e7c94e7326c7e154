"""What every model in the registry promises, with its defaults and by every solver. These run with no JVM."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from spark_rec.errors import ConfigError, DataError
from tests.local import EVENTS, equipped, variants
from tests.samples import random_ratings, two_tastes

RATINGS = random_ratings()
VARIANTS = variants("solver", "sampler", "link")


class Variant:
    """Stands for a model class, with some settings chosen."""

    def __init__(self, model, chosen):
        self.model, self.chosen, self.__doc__ = model, chosen, model.__doc__

    def __call__(self, **settings):
        return self.model(**self.chosen | settings)

    def __getattr__(self, name):
        return getattr(self.model, name)


@pytest.fixture(scope="module", params=VARIANTS)
def kind(request):
    return Variant(*VARIANTS[request.param])


@pytest.fixture(scope="module")
def ratings(kind):
    """`auto` searches only on a table of some thousands of likes. The other models are spared that size."""
    return random_ratings(users=900) if kind.name == "auto" else RATINGS


@pytest.fixture(scope="module")
def fitted(kind, ratings):
    return equipped(brief(kind), ratings)


def brief(kind):
    """Return the model with its defaults, but with a short search."""
    return kind(effort=0.03) if kind.name == "auto" else kind()


def mostly_own(table, kind):
    """Popular items would pass most tests of lists, so a model that scores nothing must fail here."""
    assert (table["source"] == kind.name).mean() > 0.5
    return table


def seen_by(rows, user):
    return set(rows.loc[rows["user"] == user, "item"])


def personal(kind):
    if not kind.personal:
        pytest.skip("gives everyone the same order")
    return kind()


def with_settings(kind, **settings):
    if "members" in kind.model_fields:
        return kind(members=[{"name": "ials", "settings": settings}, {"name": "rp3beta"}])
    return kind(**{key: value for key, value in settings.items() if key in kind.model_fields})


def test_every_setting_is_documented(kind):
    assert kind.__doc__
    assert [key for key, field in kind.model_fields.items() if not field.description] == []


def test_auto_has_searched(fitted, kind):
    if kind.name != "auto":
        pytest.skip("does not search")
    assert all(notes["trials"] for notes in fitted.trained.shared["notes"]["auto"])


def test_lists_are_full_unseen_distinct_and_in_order(fitted, kind, ratings):
    table = mostly_own(fitted.recommend(8), kind)
    assert list(table.columns) == ["user", "item", "rank", "score", "source"]
    assert set(table["user"]) == set(ratings["user"])
    assert np.isfinite(table["score"]).all()
    for user, rows in table.groupby("user"):
        assert list(rows["rank"]) == list(range(1, 9))
        assert len(set(rows["item"]) - seen_by(ratings, user)) == 8
        own = rows[rows["source"] == kind.name]
        assert list(rows["source"]) == [kind.name] * len(own) + ["popular"] * (8 - len(own))
        assert own["score"].is_monotonic_decreasing


def test_a_shorter_list_is_the_start_of_a_longer_one(fitted):
    longer = fitted.recommend(9)
    assert_frame_equal(fitted.recommend(3), longer[longer["rank"] <= 3].reset_index(drop=True))


def test_a_user_who_has_seen_nearly_or_exactly_everything(kind):
    heavy = [(100, item, 1 + item % 5) for item in range(990)] + [
        (101, item, 1 + item % 4 + item % 2) for item in range(1000)
    ]
    rows = pd.concat([RATINGS, pd.DataFrame(heavy, columns=RATINGS.columns)])
    lists = equipped(kind(), rows).lists(10)
    assert sorted(lists[100]) == list(range(990, 1000))
    assert 101 not in lists


def test_allow_deny_and_seen_apply_before_selection(fitted, ratings):
    seen = min(seen_by(ratings, 0))
    a, b = sorted(set(ratings["item"]) - seen_by(ratings, 0))[-2:]
    assert fitted.lists(5, users=[0], allow=[a, b, seen], deny=[b]) == {0: [a]}


def test_a_denied_pair_binds_only_its_user(fitted):
    before = fitted.lists(6)
    after = fitted.lists(5, deny=[(0, before[0][0])])
    assert after == {user: items[1:] if user == 0 else items[:5] for user, items in before.items()}


def test_new_users_get_the_most_liked_items(fitted, ratings):
    table = fitted.recommend(4, users=[7777, 7778])
    likes = ratings[ratings["value"] > 3].groupby("item").size().sort_values(ascending=False, kind="stable")
    assert list(table["item"]) == list(likes.index[:4]) * 2
    assert set(table["source"]) == {"popular"}


def test_no_requested_user_gives_an_empty_table(fitted):
    assert fitted.recommend(users=[]).empty


def test_requested_users_get_their_rows_of_the_full_run(fitted):
    full = fitted.recommend()
    assert_frame_equal(
        fitted.recommend(users=[31, 4, 4]),
        full[full["user"].isin([4, 31])].reset_index(drop=True),
        check_exact=True,
    )


def test_seen_items_can_come_back(fitted):
    lists = fitted.lists(30, exclude_seen=False)
    assert all(sorted(items) == list(range(30)) for items in lists.values())


def test_each_taste_group_gets_its_own_items(kind):
    table = mostly_own(equipped(personal(kind), two_tastes()).recommend(3), kind)
    assert (table["user"] % 2 == table["item"] % 2).mean() > 0.97


def test_low_ratings_are_not_likes(kind):
    horror, comedies = (
        [(100, item, 1.0) for item in range(1, 24, 2)],
        [(100, item, 5.0) for item in range(0, 12, 2)],
    )
    rows = pd.concat([two_tastes(), pd.DataFrame(horror + comedies, columns=RATINGS.columns)])
    assert all(item % 2 == 0 for item in equipped(personal(kind), rows).lists(5)[100])


def test_a_new_user_with_a_known_history_gets_that_list(kind):
    rows = two_tastes()
    fitted = equipped(kind(), rows)
    twins = fitted.lists(5, ratings=rows.assign(user=rows["user"] + 1000))
    shared = [len(set(items) & set(twins[user + 1000])) / 5 for user, items in fitted.lists(5).items()]
    assert np.mean(shared) >= 0.75


def test_one_days_rows_are_refused_as_a_history(fitted, ratings):
    with pytest.raises(DataError, match="whole history"):
        fitted.recommend(ratings=ratings.groupby("user").head(1))


def test_a_history_may_hold_items_that_the_model_lacks(fitted, kind, ratings):
    extra = pd.DataFrame([(0, 999, 5.0), (5000, 999, 5.0)], columns=ratings.columns)
    table = mostly_own(fitted.recommend(ratings=pd.concat([ratings, extra])), kind)
    assert_frame_equal(table[table["user"] != 5000], fitted.recommend(ratings=ratings), atol=1e-6)
    assert list(table.loc[table["user"] == 5000, "source"]) == ["popular"] * 10


def test_predictions_are_finite_for_known_and_unknown_ids(fitted, kind, ratings):
    table = fitted.predict([(0, 1), (0, 999), (999, 1), (999, 999), (0, 1)])
    assert np.isfinite(table["prediction"]).all()
    assert table["prediction"][0] == table["prediction"][4]
    assert list(table["source"][[1, 3]]) == ["fallback", "fallback"]
    mostly_own(fitted.predict(ratings[:200]), kind)
    if kind.learns == "ratings":
        assert table["prediction"].between(1, 5).all()
        assert table["prediction"][3] == pytest.approx(ratings["value"].mean(), abs=0.2)


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([(1, 1, 5.0)], id="one rating"),
        pytest.param(
            [(user, (user + step) % 9, 4.0) for user in range(9) for step in range(3)], id="constant"
        ),
        pytest.param(
            [(0, 0, 5.0), (0, 1, 4.0), (1, 1, 0.0), (1, 2, 0.0), (2, 3, 5.0)], id="zeros and no overlap"
        ),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"rank": 24, "reg": 0}], ids=["defaults", "high rank and no reg"])
def test_degenerate_data_gives_finite_scores_or_names_a_setting(kind, rows, settings):
    try:
        fitted = equipped(with_settings(kind, **settings), rows, blocks=3)
    except ConfigError as error:
        assert settings
        assert "model." in str(error)
    else:
        assert np.isfinite(fitted.recommend(exclude_seen=False)["score"]).all()
        assert np.isfinite(fitted.predict([row[:2] for row in rows])["prediction"]).all()


def test_a_wild_learning_rate_gives_a_finite_model_or_names_the_epoch(kind):
    if "learning_rate" not in kind.model_fields:
        pytest.skip("has no learning rate")
    try:
        table = equipped(kind(learning_rate=10), RATINGS).recommend()
    except ConfigError as error:
        assert "epoch" in str(error)
        assert "model.learning_rate" in str(error)
    else:
        assert np.isfinite(table["score"]).all()


def test_row_order_chunks_and_threads_do_not_matter(kind, fitted, ratings):
    other = equipped(brief(kind), ratings.sample(frac=1, random_state=1), chunks=7, threads=2)
    assert_frame_equal(other.recommend(), fitted.recommend(), check_exact=True)


def test_a_tiny_memory_budget_changes_no_list(kind):
    """Every row of more than a few entries is split, and the catalog is ranked in tiles."""
    model, rows = with_settings(kind, rank=4, cg_steps=8), two_tastes(30, 20)
    roomy, tight = (equipped(model, rows, task_memory=memory).lists(4) for memory in (1 << 30, 600))
    assert np.mean([roomy[user] == tight[user] for user in roomy]) > 0.9


def test_text_ids_come_back_unchanged(kind):
    names = np.array(["007", "7", "NA", "null", "a,b", "Zoë", "🙂", " ", "7.0", "x" * 300])
    rows = random_ratings(10, 10, 0.4)
    rows = rows.assign(user=names[rows["user"]], item=names[rows["item"]])
    table = equipped(kind(), rows, blocks=3).recommend(10, exclude_seen=False)
    assert sorted(zip(table["user"], table["item"], strict=True)) == sorted(
        (u, i) for u in names for i in names
    )


def test_events_train_a_ranking_model_and_name_a_remedy_otherwise(kind):
    events = RATINGS[["user", "item"]]
    if kind.learns == "ratings":
        with pytest.raises(ConfigError, match="ials"):
            equipped(kind(), events, EVENTS)
    else:
        assert len(mostly_own(equipped(kind(), events, EVENTS).recommend(3), kind)) == 3 * 40


def test_a_half_life_lets_recent_likes_decide_or_is_refused(kind):
    """The users from 100 on liked the odd items long ago, and fewer of the even ones lately."""
    now, rows = 1e9, two_tastes()
    turned = [
        (user, item, 5.0, now / 2) for user in range(100, 104) for item in range(1 + 2 * (user % 2), 26, 2)
    ]
    turned += [(user, item, 5.0, now) for user in range(100, 104) for item in range(user % 2 * 2, 16, 2)]
    rows = pd.concat([rows.assign(time=now), pd.DataFrame(turned, columns=[*rows.columns, "time"])])
    if kind.learns == "ratings":
        with pytest.raises(ConfigError, match=r"input\.since"):
            equipped(kind(), rows, half_life="30 days")
        return
    lists = equipped(personal(kind).for_task(True, False), rows, half_life="30 days").lists(
        3, users=range(100, 104)
    )
    assert np.mean([item % 2 == 0 for items in lists.values() for item in items]) > 0.8
