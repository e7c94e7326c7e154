from datetime import date

import pytest
from pyspark.sql.types import LongType, StringType

from spark_rec.data.profile import Flaw, screen
from spark_rec.data.ratings import prepare_ratings
from spark_rec.data.settings import InputSettings
from spark_rec.data.sources import Table
from spark_rec.errors import DataError


@pytest.fixture
def prepare(spark):
    def prepare(schema, rows=(), **options):
        return prepare_ratings(Table.of(spark.createDataFrame(list(rows), schema)), InputSettings(**options))

    return prepare


@pytest.mark.parametrize(
    ("schema", "options", "sources", "columns"),
    [
        ("user int, item int, ts long, price float", {}, "user item", "user item"),
        ("user int, item int, rating int", {"feedback": "events"}, "user item", "user item"),
        ("user int, item int, plays int, ts long", {}, "user item plays", "user item value"),
        ("ts date, stars int, sku int, uid int", {}, "uid sku stars ts", "user item value time"),
        ("user int, item int, rating int, time string", {}, "user item rating", "user item value"),
        ("user int, user_name string, item int, artist_id int", {}, "user item", "user item"),
        ("user int, item int, hours float", {"feedback": "counts"}, "user item hours", "user item value"),
        ("_1 int, _2 int, _3 float", {}, "_1 _2 _3", "user item value"),
        ("_1 int, _2 int", {"columns": {"user": 2}}, "_2 _1", "user item"),
    ],
)
def test_roles_and_only_the_columns_that_matter(prepare, schema, options, sources, columns):
    ratings = prepare(schema, **options)
    assert (list(ratings.columns.values()), ratings.rows.columns) == (sources.split(), columns.split())


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ("user int, artist_id int, track_id int", {}, "input.columns.item"),
        ("user int, item int, hours float", {}, "input.feedback"),
        ("user int, item int", {"feedback": "ratings"}, "input.columns.rating"),
        ("user int, item int", {"columns": {"item": "itme"}}, "Did you mean item"),
        ("user int, item array<int>", {}, "explode"),
    ],
)
def test_unclear_roles_name_the_remedy(prepare, schema, options, message):
    with pytest.raises(DataError, match=message):
        prepare(schema, **options)


def test_names_with_dots_backticks_and_spaces(load, spark, write):
    columns = {"user": "a.b", "item": "c`d e"}
    assert load(spark.createDataFrame([(1, 2)]).toDF("a.b", "c`d e"), columns=columns).rows == [(1, 2)]
    assert load(write("a.b,c`d e\n1,2\n"), columns=columns).rows == [("1", "2")]


def test_float_ids(load, spark):
    frame = spark.createDataFrame([(17850.0, 1), (float("nan"), 2), (None, 3)], "CustomerID double, item int")
    result = load(frame)
    assert (result.rows, result.ratings.types["user"]) == ([(17850, 1)], LongType())
    with pytest.raises(DataError, match=r"'CustomerID'.*1\.5"):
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


def test_ids_cast_to_the_types_of_a_model(prepare):
    ratings = prepare("user string, item int", [("42", 1), ("007", 2), (None, 3)])
    good, profile = screen(ratings.cast({"user": LongType(), "item": StringType()}).rows.toArrow())
    assert good.to_pylist() == [{"user": 42, "item": "1"}]
    assert profile.skipped == {Flaw.FOREIGN_ID: 1, Flaw.NO_USER: 1}
