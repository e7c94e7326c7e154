"""Tables of ids: the filters of lists, and the pairs to predict."""

import logging

import pandas as pd
import pyarrow as pa
import pytest

from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.pairs import read_pairs
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError
from spark_rec.ranking.settings import RecommendSettings
from tests.data.conftest import InProcess

TYPES = {"user": pa.int64(), "item": pa.string()}
SETTINGS = InputSettings(header=True, separator=";", columns={"user": "who"})
"""What describes the ratings file must not get in the way of a side table."""


@pytest.fixture
def select(spark, write):
    def select(name, source):
        key = f"recommend.{name}"
        table = read_table(spark, str(write(source) if isinstance(source, str) else source), SETTINGS, key)
        filters = read_filters(InProcess(spark), {key: table}, SETTINGS, TYPES, RecommendSettings())
        return [tuple(row.values()) for row in pa.concat_tables(getattr(filters, name).content).to_pylist()]

    return select


@pytest.mark.parametrize("header", ["", "User ID\n", "id\n", "who\n"])
def test_one_column_with_or_without_a_header(select, header):
    rows = select("users", header + "42\n007\nabc\n9999999999999999999\n-9223372036854775808\n")
    assert rows == [(42,), (None,), (None,), (None,), (-(2**63),)]


def test_deny_lists_items_or_pairs(select):
    assert select("deny", 'Toy Story\n"Up, again"\n') == [
        (None, "Toy Story", True),
        (None, "Up, again", True),
    ]
    assert select("deny", ",b\n1,a\nx7,c\n") == [(None, "b", True), (1, "a", False), (None, "c", False)]
    assert select("deny", "item,user\n") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user\n1\n", "no item column"),
        ("item,why\na,b\nc,d,e\n", "ratings.csv, line 3"),
        ("i1\n1,i2\n2,i3\n3,i3\n", "line 1"),
        ("household_id,item\n0,17\n", "household_id"),
        ("user,item\n1,\n2,\n3,a\n", "2 of the 3 rows of recommend.deny have no item"),
        ('{"item": "a"}\n{"item_id": "b"}\n', "disagree"),
    ],
)
def test_a_list_is_never_misread(select, text, message):
    with pytest.raises(DataError, match=message):
        select("deny", text)


def test_a_name_with_spaces_is_not_taken_for_fields(select):
    with pytest.raises(DataError, match="header line"):
        select("users", "Ann Lee 2\n")


def test_a_renamed_column_lets_no_denied_item_through(select, tmp_path):
    pd.DataFrame({"item": ["a"]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"item_id": ["b"]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"b\.parquet has the column 'item_id', and a\.parquet does not"):
        select("deny", tmp_path)


def test_ignored_columns_are_named(select, caplog):
    with caplog.at_level(logging.INFO):
        select("allow", "item,region\na,north\n")
    assert "Ignoring the column 'region' of recommend.allow" in caplog.text


def test_pairs_keep_their_columns(spark, write):
    def pairs(table):
        found = read_pairs(InProcess(spark), table, SETTINGS, TYPES)
        rows = [tuple(row.values()) for row in found.source.content[0].to_pylist()]
        return [field.name for field in found.fields], rows, found.recast

    def text(content):
        return read_table(spark, str(write(content)), SETTINGS, "predict.pairs")

    assert pairs(text("user,item,a.b\n007,x,\n"))[:2] == (
        ["user", "item", "a.b"],
        [("007", "x", None, None, "x")],
    )
    assert pairs(text("42.0,x\n"))[:2] == (["user", "item"], [("42.0", "x", 42, "x")])
    typed = frame_table(spark.createDataFrame([(42.0, 42)], "user double, item int"))
    assert pairs(typed)[1:] == ([(42.0, 42, 42, "42")], True)
