"""Windows in time, half-lives and minimum counts."""

import numpy as np
import pandas as pd
import pytest

import spark_rec as sr
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.dataset import only_likes
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.settings import moment
from tests.local import COUNTS, EVENTS, Local, cells, history

DAYS = ["2026-01-01", "2026-01-11", "2026-01-21", "2026-01-31"]
TIMES = [moment(day) for day in DAYS]


def plays(times):
    return list(zip([1, 1, 1, 2], "aabb", [4, 2, 1, 8], times, strict=True))


def strengths(rows, feedback=COUNTS, **settings):
    read = history(rows, feedback, 2, **settings)
    return cells(map_blocks(only_likes, read.records(ThreadEngine(2, 1 << 30)), read.feedback))


def test_a_window_cuts_rows_before_they_add_up():
    assert strengths(plays(TIMES), since=DAYS[1], until=DAYS[3]) == {(1, "a"): 2, (1, "b"): 1}
    assert strengths(plays(TIMES), since="10 days") == {(1, "b"): 1, (2, "b"): 8}


def test_each_row_is_halved_once_for_every_half_life_of_its_age():
    expected = {(1, "a"): 4 / 8 + 2 / 4, (1, "b"): 1 / 2, (2, "b"): 8}
    assert strengths(plays(TIMES), half_life="10 days") == pytest.approx(expected)


def test_popular_items_are_those_of_late():
    rows = pd.DataFrame({"user": range(5), "item": list("aaabb"), "time": [1e9, 1e9, 1e9, 1.5e9, 1.5e9]})
    assert Local(sr.Popular(), rows, EVENTS).lists(1, users=[9]) == {9: ["a"]}
    assert Local(sr.Popular(), rows, EVENTS, half_life="1 day").lists(1, users=[9]) == {9: ["b"]}
    assert Local(sr.IALS(), rows, EVENTS, half_life="1 day").lists(1, users=[9]) == {9: ["b"]}


def test_minimums_drop_rare_items_and_then_short_histories():
    rows = [(1, "a"), (1, "b"), (2, "a"), (2, "b"), (3, "a"), (3, "c"), (3, "c")]
    assert set(strengths(rows, EVENTS, min_item_rows=2, min_user_rows=2)) == set(rows[:4])


@pytest.mark.parametrize("settings", [{"since": DAYS[1]}, {"min_user_rows": 12}])
@pytest.mark.parametrize("model", [sr.IALS(rank=2), sr.ItemKNN()], ids=["dense", "sparse"])
def test_trimmed_rows_still_count_as_seen(model, settings):
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((30, 25)) < 0.45)
    rows = pd.DataFrame({"user": user, "item": item, "time": rng.choice(TIMES, len(user))})
    fitted = Local(model, rows, EVENTS, **settings)
    table = fitted.recommend(4)
    assert fitted.trained.shape.interactions < 0.8 * len(rows)
    assert len(table) == 4 * 30
    assert table.merge(rows, on=["user", "item"]).empty


def test_what_cannot_be_trimmed_is_refused():
    with pytest.raises(DataError, match="No row is left"):
        Local(sr.Popular(), plays(TIMES), COUNTS, since="2030-01-01")
    for key, value in (
        ("since", "01/02/2026"),
        ("until", "3 days"),
        ("half_life", "30"),
        ("half_life", "0d"),
    ):
        with pytest.raises(ConfigError, match=f"input.{key}"):
            InputSettings(**{key: value})


def test_a_return_does_not_make_a_purchase_recent():
    rows = [(1, "a", 5, moment(DAYS[0])), (1, "a", -1, moment(DAYS[3]))]
    assert strengths(rows, half_life="10 days") == pytest.approx({(1, "a"): 4 / 8})


def test_a_history_that_goes_with_a_model_is_as_old_as_it_was_there():
    rows = plays(TIMES)
    known = history(rows, COUNTS, half_life="10 days").feedback
    assert strengths(rows[:1], known, half_life="10 days") == {(1, "a"): 4 / 8}
