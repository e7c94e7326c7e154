import re
from collections import Counter
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.engine.splits import cut_in_time, hash_split
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.evaluation.settings import EvaluateSettings, Split
from spark_rec.evaluation.splitting import Splitter
from tests.local import cells, history, situated
from tests.samples import random_ratings

ROWS = random_ratings(100, 60)
ROWS["time"] = 1.7e9 + np.random.default_rng(0).integers(0, 500, len(ROWS)) * 3600
TIMES = {(user, item): time for user, item, _, time in ROWS.itertuples(index=False)}


def splitter(rows=ROWS, blocks=2, chunks=1, seed=3, **settings):
    timed = "time" in rows
    records = replace(history(rows, chunks=chunks), timed=timed).records(ThreadEngine(blocks, 1), True)
    return Splitter.of(records, timed, EvaluateSettings(**settings), seed)


def folds(*args, **settings):
    return [[cells(part) for part in sides[:3] if part] for sides in splitter(*args, **settings).sides()]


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
    assert folds(split="random") == [list(map(cells, hash_split(splitter().records, 0.2, 3)))]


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
    rows = pd.DataFrame({"user": range(len(times)), "item": 0, "value": 3.0, "time": times})
    cut = cut_in_time(splitter(rows, split="random").records, share)
    misses = {time: abs((rows["time"] > time).mean() - share) for time in sorted(set(times))[:-1]}
    assert misses.get(cut) == (pytest.approx(min(misses.values())) if misses else cut)


def test_held_out_users_are_not_trained_on():
    [[train, test, known]] = folds(split="users")
    assert by_user(test).keys() == by_user(known).keys()
    assert not by_user(test).keys() & by_user(train).keys()
    assert 10 < len(by_user(test)) < 30
    assert all(TIMES[old] <= TIMES[new] for old in known for new in test if old[0] == new[0])


@pytest.mark.parametrize("kind", ["random", "per-user", "latest", "users", "k-fold"])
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
        (ROWS, r"time, holding out the rows after 2023-1\d-\d\d .* UTC$"),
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
