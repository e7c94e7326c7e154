"""What a row says, from its value and its event type, and which rows `input.where` keeps."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from spark_rec.config import load_job
from spark_rec.errors import ConfigError, DataError


def events(*types):
    return "user,item,event_type\n" + "".join(f"1,i{at},{name}\n" for at, name in enumerate(types))


def seen(result):
    [chunk] = map(result.history.decode, result.history.source.content)
    return np.ones(len(chunk.rows), bool).tolist() if chunk.seen is None else chunk.seen.tolist()


def test_usual_types_have_weights_and_only_the_target_and_negative_ones_are_seen(load, write):
    result = load(write(events("view", "Add to Cart", "purchase", "dislike", "remove_from_cart", "")))
    assert [row[2] for row in result.rows] == [1, 3, 5, None]
    assert seen(result) == [False, False, True, True] and not result.history.signals_only
    assert result.skipped == {"no event type": 1, "event of weight 0": 1}


def test_weights_and_targets_can_be_set(load, write):
    result = load(write(events("view", "cart", "buy")), events={"VIEW": 0, "buy": 9}, target=["cart", "buy"])
    assert ([row[2] for row in result.rows], seen(result)) == ([3, 9], [True, True])
    with pytest.raises(DataError, match="Did you mean buy"):
        load(write(events("view", "buy")), target="buys")
    with pytest.raises(DataError, match=r"input\.columns\.event"):
        load(write("user,item\n1,a\n"), target="buy")


@pytest.mark.parametrize("name", ["purchase", "frobnicate"])
def test_one_type_reads_as_no_types(load, write, name):
    result = load(write(events(name, name)))
    assert result.rows == [("1", "i0"), ("1", "i1")] and result.history.signals_only


def test_an_unknown_type_stops_with_a_line_to_paste(load, write):
    path = write(events("view", "it's odd.1", "purchase"))
    with pytest.raises(DataError, match="no weight") as refusal:
        load(path)
    settings = load_job(None, shlex.split(re.search(r"--set (.*)", str(refusal.value))[1])).input
    assert load(path, events=settings.events).feedback.events == {"view": 1, "it's odd.1": 1, "purchase": 5}


def test_new_rows_are_weighed_as_the_models_were(load, write):
    known = load(write(events("view", "buy")), events={"view": 0.5}).feedback
    result = load(write(events("view")), known)
    assert (result.rows, seen(result)) == ([("1", "i0", 0.5)], [False])
    for contradiction in ({"events": {"view": 2}}, {"target": "view"}):
        with pytest.raises(ConfigError, match="contradicts"):
            load(write(events("view")), known, **contradiction)


def test_a_count_is_multiplied_by_its_weight(load, write):
    text = "user,item,action,quantity\n1,a,view,\n1,b,buy,2\n1,c,buy,0\n1,d,refund,1\n"
    assert [row[1:] for row in load(write(text)).rows] == [("a", 1), ("b", 10), ("d", None)]


@pytest.mark.parametrize("blank", ["", "NaN", "NA", "-1"])
def test_a_blank_or_unrated_value_is_seen_and_not_malformed(load, write, blank):
    result = load(write(f"user,item,rating\n1,a,1\n1,b,5\n1,c,{blank}\n"), unrated=[-1])
    assert (result.rows[2], result.skipped, result.feedback.scale) == (("1", "c", None), {}, (1, 5))
    assert not result.history.signals_only


def test_a_count_of_zero_is_no_event(load, write):
    result = load(write("user,item,quantity\n1,a,0\n1,b,1\n"))
    assert (result.rows, result.skipped) == ([("1", "b", 1)], {"count of 0": 1})


def test_the_decimal_mark_is_decided_for_the_whole_table(load, write, tmp_path):
    write("user,item,plays\n1,a,17\n", "a.csv")
    write("user,item,plays\n1,b,3.148\n", "b.csv")
    with pytest.raises(DataError, match=r"3\.148.*input\.decimal"):
        load(tmp_path)
    write("user,item,plays\n1,c,2.5\n", "c.csv")
    assert [row[2] for row in load(tmp_path).rows] == pytest.approx([17, 3.148, 2.5])


ORDERS = pd.DataFrame(
    {
        "user": ["1", "2", None, "4"],
        "Stock Code": ["007", "POST", "7", "7"],
        "price": [0.5, 18.0, 2.55, None],
        "date": pd.to_datetime(["2024-04-25", "2024-05-03", "2024-01-02", "2024-12-01"]),
    }
)


@pytest.mark.parametrize(
    ("condition", "users"),
    [
        ("`stock code` not in ('POST', '7') and USER is not null", ["1"]),
        ("price > 0 and date >= '2024-04-01'", ["1", "2"]),
        ("price between 0 and 2 and date between '2024-04-01' and '2024-04-30'", ["1"]),
    ],
)
def test_a_condition_keeps_the_same_rows_in_every_format(load, write, spark, condition, users):
    text = ORDERS.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    parquet = write(ORDERS.to_parquet(coerce_timestamps="us"), "orders.parquet")
    for source in (write(text), parquet, spark.read.parquet(str(parquet)).limit(9)):
        result = load(source, where=condition)
        assert [row[0] for row in result.rows] == users
        assert result.skipped == {"left out by input.where": 4 - len(users)}


@pytest.mark.parametrize(
    "condition", ["prize > 1", "user = ", "concat(user, item)", "1 = 1; drop table x", "3 > 2"]
)
def test_a_condition_that_is_none_is_refused(load, write, condition):
    with pytest.raises(ConfigError, match=r"input\.where"):
        load(write("user,item\n1,a\n"), where=condition)


def test_a_condition_compares_text_as_text_and_never_shows_a_cell(load, write):
    path = write("user,item,order_no,date,phone\n1,a,1152921504606846976,2024-01-01T23:30-05:00,555-0100\n")
    assert len(load(path, where="date like '2024-01-01%' and order_no <> 1152921504606846977").rows) == 1
    for condition in ("phone > 0", "item <> 1"):
        with pytest.raises(DataError, match=r"input\.where.*try_cast") as refusal:
            load(path, where=condition)
        assert "555" not in str(refusal.value)


def test_a_rating_needs_no_event_type(load, write):
    assert load(write("user,item,rating,action\n1,a,1,edited\n1,b,5,\n")).skipped == {}


def test_a_condition_that_leaves_nothing_says_so(load, write):
    with pytest.raises(DataError, match=r"(?s)no usable row.*input\.where"):
        load(write("user,item\n1,a\n"), where="item = 'b'")
