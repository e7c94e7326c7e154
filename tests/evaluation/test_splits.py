import re
from collections import Counter
from itertools import pairwise
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.data.settings import InputSettings
from spark_rec.dataset.splits import gap_in_time, hash_split
from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.evaluation.settings import EvaluateSettings
from spark_rec.model_selection.settings import Split
from spark_rec.model_selection.splitting import Splitter
from spark_rec.settings import moment
from tests.local import cells, history, situated
from tests.samples import random_ratings, shop_events

ROWS = random_ratings(100, 60)
ROWS["time"] = 1.7e9 + np.random.default_rng(0).integers(0, 500, len(ROWS)) * 3600
TIMES = {(user, item): time for user, item, _, time in ROWS.itertuples(index=False)}


def splitter(rows=ROWS, blocks=2, chunks=1, seed=3, repeats=False, **settings):
    given = history(rows, chunks=chunks)
    return Splitter.of(ThreadEngine(blocks, 1), given, EvaluateSettings(**settings), seed, repeats)


def folds(*args, **settings):
    chosen = splitter(*args, **settings)
    return [[cells(chosen.history.training(part)) for part in sides[1:] if part] for sides in chosen.splits()]


def event_folds(*args, **settings):
    """Each side as a frame of its events."""

    def frame(events):
        ids = events.row_ids.take(events.rows), events.column_ids.take(events.columns)
        baskets = None if events.baskets is None else events.baskets.to_pylist()
        columns = {
            "user": ids[0],
            "item": ids[1],
            "time": events.times,
            "basket": baskets,
            "seen": events.seen,
        }
        return pd.DataFrame(columns)

    def whole(part):
        return pd.concat(map(frame, part.collect())).sort_values(["user", "item", "time"], ignore_index=True)

    return [[whole(part) for part in sides[1:] if part] for sides in splitter(*args, **settings).splits()]


def by_user(pairs):
    return Counter(user for user, _ in pairs)


@pytest.mark.parametrize("kind", get_args(Split))
def test_a_split_is_disjoint_and_complete_in_any_row_order_and_partitioning(kind):
    found = folds(blocks=1, split=kind)
    assert folds(ROWS.sample(frac=1, random_state=0), 7, 5, split=kind) == found
    for parts in found:
        assert all(parts)
        assert sorted(pair for part in parts for pair in part) == sorted(TIMES)


@pytest.mark.parametrize("kind", ["random", "per-user", "k-fold"])
def test_a_random_split_holds_out_its_share_and_follows_the_seed(kind):
    test, other = (folds(split=kind, seed=seed)[0][1] for seed in (3, 4))
    assert len(test) / len(ROWS) == pytest.approx(0.2, abs=0.03)
    assert len(other.keys() & test.keys()) < 0.3 * len(test)


def test_the_random_split_is_the_hash_split():
    records = history(ROWS).records(ThreadEngine(2, 1))
    assert folds(split="random") == [list(map(cells, hash_split(records, 0.2, 3)))]


def test_each_pair_is_tested_in_exactly_one_fold():
    tests = [test for _, test in folds(split="k-fold", folds=3)]
    assert len(tests) == 3
    assert sorted(pair for test in tests for pair in test) == sorted(TIMES)


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({"split": "per-user"}, {2: 1, 3: 1, 10: 2, 13: 3}),
        ({"split": "latest", "test_share": 0.9}, {2: 1, 3: 2, 10: 9, 13: 12}),
        ({"split": "leave-last"}, {2: 1, 3: 1, 10: 1, 13: 1}),
        ({"split": "leave-last", "last": 5}, {2: 1, 3: 2, 10: 5, 13: 5}),
    ],
)
def test_each_user_gives_a_share_and_keeps_a_history(settings, held):
    """A user's id is their number of items."""
    rows = [(user, item, 3.0, 9.0 - item) for user in (1, 2, 3, 10, 13) for item in range(user)]
    [[_, test]] = folds(pd.DataFrame(rows, columns=ROWS.columns), **settings)
    assert by_user(test) == held
    assert settings["split"] == "per-user" or all(item < held[user] for user, item in test)


def test_no_training_row_is_later_than_a_test_row():
    [[train, test]] = folds(split="time")
    assert max(map(TIMES.get, train)) < min(map(TIMES.get, test))
    assert len(test) / len(ROWS) == pytest.approx(0.2, abs=0.005)


@given(
    st.lists(st.sampled_from([-5.0, 0.0, 1.0, 1.0 + 1e-9, 2.0, 3.0, 1e10]), min_size=1), st.floats(0.01, 0.99)
)
def test_the_cut_is_the_closest_that_leaves_rows_on_both_sides(times, share):
    parts = Blocked(ThreadEngine(2, 1), np.array_split(np.array(times), 2))
    gap, gaps = gap_in_time(parts, share), pairwise(sorted(set(times)))
    misses = {(last, first): abs((np.array(times) > last).mean() - share) for last, first in gaps}
    assert misses.get(gap) == (pytest.approx(min(misses.values())) if misses else gap)


def test_held_out_users_are_not_trained_on():
    [[train, test, known]] = folds(split="users")
    assert by_user(test).keys() == by_user(known).keys()
    assert not by_user(test).keys() & by_user(train).keys()
    assert 10 < len(by_user(test)) < 30
    assert all(TIMES[old] <= TIMES[new] for old in known for new in test if old[0] == new[0])


@pytest.mark.parametrize("kind", ["random", "per-user", "k-fold"])
def test_a_pair_s_contexts_stay_together(kind):
    rows = pd.concat(
        [ROWS.assign(day="Monday"), ROWS.assign(day="Sunday", time=ROWS["time"].to_numpy()[::-1])]
    )
    for parts in folds(situated(rows.reset_index(drop=True), ["day"]), split=kind):
        assert sum(map(len, parts)) == len(ROWS)


@pytest.mark.parametrize(
    ("rows", "sentence"),
    [
        (ROWS.drop(columns="time"), r"random, holding out a random 20% of the \(user, item\) pairs$"),
        (ROWS, r"time, holding out the rows from 2023-1\d-\d\dT.*Z on$"),
        (
            ROWS.assign(time=ROWS["time"] + 1e7 * ROWS["user"]),
            r"latest, .* only 1 of 2\d test users have a history",
        ),
        (ROWS.assign(time=5.0), "random, .*the same time"),
    ],
)
def test_the_default_follows_the_times_and_says_so(rows, sentence):
    assert re.match(sentence, str(splitter(rows)))


def test_a_split_that_cannot_be_made_is_refused():
    with pytest.raises(DataError, match=r"input\.columns\.timestamp"):
        splitter(ROWS.drop(columns="time"), split="leave-last")
    with pytest.raises(DataError, match="same time"):
        splitter(ROWS.assign(time=5.0), split="time")
    with pytest.raises(ConfigError, match="split=k-fold"):
        EvaluateSettings(folds=3)


SHOP = shop_events()
PAIR = ["user", "item"]


@pytest.mark.parametrize("repeats", [False, True], ids=["new", "repeats"])
@pytest.mark.parametrize("baskets", [False, True], ids=["items", "baskets"])
@pytest.mark.parametrize("kind", ["latest", "leave-last", "users"])
def test_a_user_is_not_trained_on_events_after_their_held_out_ones(kind, baskets, repeats):
    rows = SHOP.dropna().drop(columns=[] if baskets else "basket")
    [[train, test, *known]] = event_folds(rows, split=kind, repeats=repeats)
    train = known[0] if known else train
    assert (train["time"] > train["user"].map(test.groupby("user")["time"].min())).sum() == 0
    again = test[test["seen"]].merge(train[train["seen"]], on=PAIR)
    assert again.empty == (not repeats and not baskets)


@pytest.mark.parametrize("kind", [kind for kind in get_args(Split) if kind != "time"])
def test_a_basket_stays_whole(kind):
    # The baskets of a user overlap in time.
    rows = SHOP.assign(time=SHOP["time"] + np.random.default_rng(0).integers(0, 30, len(SHOP)) * 86_400)
    sizes = rows["basket"].value_counts()
    for parts in event_folds(rows, split=kind):
        for part in parts:
            found = part["basket"].value_counts()
            assert len(found) and (found == sizes[found.index]).all()


@pytest.mark.parametrize("baskets", [False, True], ids=["items", "baskets"])
@pytest.mark.parametrize("kind", get_args(Split))
def test_repeated_events_split_alike_in_any_row_order_and_partitioning(kind, baskets):
    rows = (
        SHOP.assign(basket=SHOP["basket"].where(SHOP["user"] % 2 == 0))
        if baskets
        else SHOP.drop(columns="basket")
    )
    one, other = (
        [
            part[[*PAIR, "time"]].to_numpy().tolist()
            for part in event_folds(*given, split=kind, repeats=True)[0]
        ]
        for given in ((rows, 1), (rows.sample(frac=1, random_state=0), 5, 3))
    )
    assert one == other


@pytest.mark.parametrize("kind", get_args(Split))
def test_rows_without_repeats_split_alike_whether_or_not_repeats_are_listed(kind):
    assert folds(split=kind, repeats=True) == folds(split=kind)


def test_repeats_with_no_time_are_held_out_one_by_one():
    rows = pd.concat([ROWS.drop(columns="time")] * 2)
    [[train, test]] = folds(rows, repeats=True)
    assert len(test.keys() & train.keys()) > 0.8 * len(test)


@pytest.mark.parametrize("step", [3600, 0.25, 0.001])
def test_the_cut_can_be_given_as_input_until(step):
    rows = ROWS.assign(time=1.7e9 + np.arange(len(ROWS)) * step)
    until = InputSettings(until=splitter(rows, split="time").until).until
    [[train, _]] = folds(rows, split="time")
    assert len(train) == (rows["time"] < moment(until)).sum() == round(0.8 * len(rows))


@pytest.mark.parametrize(
    ("holdout", "cut"), [("2023-12-01", moment("2023-12-01")), ("3 days", ROWS["time"].max() - 3 * 86_400)]
)
def test_a_holdout_is_a_date_or_a_span_and_validation_takes_as_long_a_period_before_it(holdout, cut):
    [[_, test]] = folds(holdout=holdout)
    assert test.keys() == {pair for pair, time in TIMES.items() if time >= cut}
    assert splitter(holdout=holdout).inner(0).cut == cut - (ROWS["time"].max() - cut)


def test_validation_keeps_half_of_the_rows_before_a_long_holdout():
    [sides] = splitter(holdout="15 days").inner(0).splits()
    train, test = (cells(sides.history.training(part)) for part in sides[1:3])
    assert len(train) == pytest.approx(len(test), rel=0.1)
    assert max(map(TIMES.get, test)) < ROWS["time"].max() - 15 * 86_400


def test_a_holdout_that_cannot_apply_is_refused():
    for rival in ({"split": "random"}, {"test": "test.csv"}, {"test_share": 0.1}):
        with pytest.raises(ConfigError, match=f"evaluate.holdout and evaluate.{min(rival)}"):
            EvaluateSettings(holdout="3 days", **rival)
    with pytest.raises(ConfigError, match="ISO date"):
        EvaluateSettings(holdout="30")
    for rows, holdout, message in (
        (ROWS, "2030-01-01", "no row to test on"),
        (ROWS, "99 years", "no row to train on"),
        (ROWS.drop(columns="time"), "3 days", "holdout needs the time"),
        (ROWS.assign(time=range(len(ROWS))), "3 days", "needs dates"),
    ):
        with pytest.raises(DataError, match=message):
            splitter(rows, holdout=holdout)
