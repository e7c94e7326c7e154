import re
import shlex
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest

from spark_rec.config import load_job
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.roles import find_roles
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError


@pytest.fixture
def roles(spark):
    def roles(schema, **options):
        return find_roles(frame_table(spark.createDataFrame([], schema)), InputSettings(**options)).columns

    return roles


@pytest.mark.parametrize(
    ("schema", "options", "sources"),
    [
        ("user int, item int, ts long, price float", {}, "user item ts"),
        ("user int, item int, rating int", {"feedback": "events"}, "user item"),
        ("user int, item int, plays int, ts long", {"columns": {"timestamp": ""}}, "user item plays"),
        ("ts date, stars int, sku int, uid int", {}, "uid sku stars ts"),
        ("user int, item int, rating int, time string, date string", {}, "user item rating date"),
        ("user int, user_name string, item int, artist_id int", {}, "user item"),
        ("user int, item int, hours float", {"feedback": "counts"}, "user item hours"),
        ("user int, item int, play_time float", {"feedback": "counts"}, "user item play_time"),
        ("user int, item int, event_id int, behavior_type string", {}, "user item behavior_type"),
        ("user int, item int, created_at date, updated_at date", {}, "user item"),
        ("_1 int, _2 int, _3 float", {}, "_1 _2 _3"),
        ("_1 int, _2 int", {"columns": {"user": 2}}, "_2 _1"),
    ],
)
def test_roles(roles, schema, options, sources):
    assert list(roles(schema, **options).values()) == sources.split()


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ("user int, artist_id int, track_id int", {}, "input.columns.item"),
        ("user int, item int, hours float", {}, "input.feedback"),
        ("user int, item int", {"feedback": "ratings"}, "input.columns.rating"),
        ("user int, item int", {"columns": {"item": "itme"}}, "Did you mean item"),
        (
            "user int, item int, upload_date date, watched date",
            {"duplicates": "latest"},
            "input.columns.timestamp",
        ),
    ],
)
def test_unclear_roles_name_the_remedy(roles, schema, options, message):
    with pytest.raises(DataError, match=message):
        roles(schema, **options)


def test_names_with_dots_backticks_and_spaces(load, spark, write):
    columns = {"user": "a.b", "item": "c`d e"}
    assert load(spark.createDataFrame([(1, 2)]).toDF("a.b", "c`d e"), columns=columns).rows == [(1, 2)]
    assert load(write("a.b,c`d e\n1,2\n"), columns=columns).rows == [("1", "2")]


def test_float_ids(load, spark):
    frame = spark.createDataFrame([(17850.0, 1), (float("nan"), 2), (None, 3)], "CustomerID double, item int")
    result = load(frame, max_malformed=1)
    assert (result.rows, result.history.types["user"]) == ([(17850, 1)], pa.int64())
    with pytest.raises(DataError, match=r"'CustomerID'.*fractions"):
        load(spark.createDataFrame([(1.5, 1)], frame.schema))


def test_dates_are_in_order(load, spark):
    rows = [(1, 1, 1, date(2024, 1, 2)), (1, 1, 5, date(2024, 1, 1)), (1, 1, 5, None)]
    times = [
        row[3] for row in load(spark.createDataFrame(rows, "user int, item int, rating int, date date")).rows
    ]
    assert (times[0] - times[1], times[2]) == (86_400, None)


def test_a_third_column_of_times_means_events(load, write):
    result = load(write("1,a,1714003200\n2,b,1714089600\n"))
    assert (result.feedback.kind, result.rows) == ("events", [("1", "a"), ("2", "b")])


def test_ids_cast_to_the_types_of_a_model(load, spark):
    frame = spark.createDataFrame([("42", 1), ("007", 2), (None, 3), ("8.0", 4)], "user string, item int")
    result = load(frame, types={"user": pa.int64(), "item": pa.string()})
    assert result.rows == [(42, "1"), (8, "4")]
    assert result.skipped == {"no user": 1, "id of another type than the model's": 1}


def test_nested_ids_are_refused(load, spark):
    with pytest.raises(DataError, match="explode"):
        load(spark.createDataFrame([], "user int, item array<int>"))


USERS = range(60)
UNCLEAR = {
    "typed header": (
        "user_id:token\titem_id:token\trating:float\n"
        + "".join(f"u{n % 9}\ti{n % 7}\t{n % 5 + 1}\n" for n in USERS),
        {"user": "user_id:token", "item": "item_id:token", "rating": "rating:float"},
    ),
    "names in the third column": (
        "".join(f"u{n % 9}\ti{n % 7}\tband {n % 7}x\t{n * 17 + 40}\n" for n in USERS),
        {"user": "1", "item": "2", "rating": "4"},
    ),
    "five columns": (
        "".join(f"{n % 9},{n % 7},a b,{n % 5 + 1},{1700000000 + n}\n" for n in USERS),
        {"user": "1", "item": "2", "rating": "4", "timestamp": "5"},
    ),
    "items first, by their spelling": (
        "".join(f"sku{n % 7},ann{n % 9}@example.org\n" for n in USERS),
        {"user": "2", "item": "1"},
    ),
    "items first, by their counts": ("".join(f"{n % 4},{n}\n" for n in USERS), {"user": "2", "item": "1"}),
    "two candidates, twice": (
        "member_id,account_id,artist_id,track_id\n1,2,3,4\n",
        {"user": "member_id", "item": "artist_id"},
    ),
    "a duration": (
        "user,app,time_spent\n" + "".join(f"u{n % 9},i{n % 7},{n * 977}\n" for n in USERS),
        {"user": "user", "item": "app", "rating": "time_spent"},
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_one_refusal_gives_a_line_that_settles_everything(load, write, case):
    path = write(UNCLEAR[case][0])
    with pytest.raises(DataError) as refusal:
        load(path)
    settings = load_job(None, shlex.split(re.search(r"\n  (--set .*)", str(refusal.value))[1])[1::2]).input
    assert load(path, **settings.model_dump(exclude_unset=True)).summary["columns"] == UNCLEAR[case][1]


def test_a_duration_in_a_typed_table_is_asked_about_too(load, spark):
    with pytest.raises(DataError, match="'time_spent' is feedback"):
        load(spark.createDataFrame([(1, 2, 5071), (2, 3, 58)], "user int, item int, time_spent int"))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "".join(f"{n}{mark}" + mark.join(map(str, range(n + 2))) + "\n" for n in range(20))
            for mark in " ,"
        ),
        "user\titem\n1\t4 5 6\n2\t7 8 9 10\n",
        'user,item\n1,"[4, 5]"\n2,"[7, 8, 9]"\n',
    ],
)
def test_lists_of_items_are_named_as_the_cause(load, write, text):
    with pytest.raises(DataError, match="one row for each pair"):
        load(write(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,minutes\n1,a,17\n", "'minutes' is feedback"),
        ("user,item,rating,upload_date,watched\n1,a,4,2019-05-14,2024-06-07\n", "timestamp=watched"),
        ("user,item,type\n1,a,like\n1,b,dislike\n", "event=type"),
    ],
)
def test_columns_of_text_raise_the_same_doubts_in_every_format(load, write, spark, text, message):
    path = write(text)
    parquet = write(pd.read_csv(path, dtype=str).to_parquet(), "rows.parquet")
    for source in (path, parquet, spark.read.csv(str(path), header=True)):
        with pytest.raises(DataError, match=message):
            load(source)
