"""Tables of links and features as users save them, through one scan each."""

from datetime import date
from types import SimpleNamespace

import pyarrow as pa
import pytest

from spark_rec.data.links import link_settings
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.parsing.features import title_column
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.readers.dialect import sniff
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import DataError
from tests.data.conftest import InProcess
from tests.local import cells


@pytest.fixture
def entries(spark, write):
    """{(id, friend or feature): value} of a side table, given as text or as a DataFrame."""

    def entries(name, source, **options):
        settings, key = InputSettings(**options), f"input.{name}"
        is_text = isinstance(source, str | bytes)
        table = read_table(spark, str(write(source)), settings, key) if is_text else frame_table(source, key)
        types = {"user": pa.int64(), "item": pa.int64()}
        tables = read_side_tables(InProcess(spark), {key: table}, settings, types)
        in_blocks = tables.links.all_pairs if name == "links" else getattr(tables, name).blocks
        return cells(in_blocks(ThreadEngine(2, 1 << 30)))

    return entries


@pytest.mark.parametrize(
    "text",
    [
        "1 2 1\n2 3 2.5\n",
        "\ufeffTrust in 2026\r\n\r\nTrustee;Truster;Trust\r\n2;1;1\r\n3;2;2,5\r\n",
        '{"source": 1, "target": 2, "weight": 1}\n{"source": 2, "target": 3, "weight": 2.5}\n',
        "user1,user2,weight,created\n1,2,1,2026-01-01\n2,3,2.5,2026-01-01\n2,3,2,2026-01-02\n",
    ],
)
def test_links_in_any_spelling(entries, text):
    assert entries("links", text) == {(1, 2): 1, (2, 3): 2.5}


def test_links_without_weights(entries):
    assert entries("links", "userID\tfriendID\n1\t2\n1\t2\n") == {(1, 2): 1}
    assert entries("links", "1,2,1700000000\n") == {(1, 2): 1}
    with pytest.raises(DataError, match="who links to whom"):
        entries("links", "user,a,b\n1,2,3\n")


ITEMS = {
    (1, "item.genres=Action"): 0.5**0.5,
    (1, "item.genres=Comédie"): 0.5**0.5,
    (1, "item.price"): -1,
    (1, "item.shelf=3"): 1,
    (2, "item.genres=Action"): 1,
    (2, "item.price"): 1,
}


@pytest.mark.parametrize(
    "text, options",
    [
        ("movieId,genres,price,shelf\n1,Action|Comédie,999.5,3\n2,Action,1250.5,NA\n", {}),
        (
            "id;genres;price;shelf\n1;Action | Comédie;999,5 €;3,0\n"
            '2;Action;"1.250,5 €";\nTotal;;2.250,0 €;3\n',
            {},
        ),
        ("What,,How much,\nitem,genres,price,shelf\n1,Action|Comédie,999.5,3\n2,Action,1250.5,\n", {}),
        ('item,genres,price,shelf\n1,Action|Comédie,$999.5,3.0\n2,Action,"$1,250.5",\n,,,\n', {}),
        (
            "item,genres,price,shelf\n1,Action|Comédie,999.5,3\n2,Action,1250.5,\n".encode("cp1252"),
            {"encoding": "cp1252"},
        ),
        (
            '{"item": 1, "genres": ["Action", "Comédie"], "price": 999.5, "shelf": 3}\n'
            '{"item": 2, "genres": ["Action"], "price": 1250.5}\n',
            {},
        ),
    ],
)
def test_features_in_any_spelling(entries, text, options):
    assert entries("items", text, **options) == pytest.approx(ITEMS)


def test_typed_features(entries, spark):
    rows = [(1.0, ["Action", "Comédie"], 999.5, 3.0, {"a": 1}), (2.0, ["Action"], 1250.5, None, None)]
    frame = spark.createDataFrame(
        rows, "item double, genres array<string>, price float, shelf double, m map<string,int>"
    )
    assert entries("items", frame) == pytest.approx(ITEMS)


def test_dates_and_many_whole_numbers_are_scaled_unless_they_are_codes(entries, spark):
    rows = [(user, date(2000 + user, 1, 1), 20 + user, 100 + user, 500 + user) for user in range(30)]
    names = ["user", "joined", "age", "zip", "branch"]
    typed = entries("users", spark.createDataFrame(rows, names), categorical=["Branch"])
    assert {name for user, name in typed if user == 0} == {
        "user.joined",
        "user.age",
        "user.zip=100",
        "user.branch=500",
    }
    assert typed[0, "user.age"] == pytest.approx(-14.5 / (899 / 12) ** 0.5)
    text = "\n".join(",".join(map(str, row)) for row in [names, *rows])
    assert entries("users", text, categorical=["branch"]) == pytest.approx(typed, abs=1e-4)
    assert {name for _, name in entries("users", text, features=["age"])} == {"user.age"}
    with pytest.raises(DataError, match="Did you mean age"):
        entries("users", text, features=["aged"])


@pytest.mark.parametrize(
    "header, user",
    [
        ("source,target", "source"),
        ("trustee,truster", "truster"),
        ("user_id,follower_id", "follower_id"),
        ("follower_id,following_id", "follower_id"),
        ("followed_user_id,following_user_id", "following_user_id"),
        ("friendID,userID", "userID"),
    ],
)
def test_names_tell_the_header_and_the_direction_of_links(header, user):
    dialect = sniff(f"{header}\nann,bob\nbob,eve\n", InputSettings())
    assert dialect.header == header.split(",")
    table = SimpleNamespace(own_columns=dialect.names, header=True)
    assert link_settings(table, InputSettings()).columns.user == user


def test_an_id_column_marks_a_header_and_an_exact_name_the_title():
    assert sniff("id,genre,brand\nab,Drama,Acme\ncd,War,Zed\n", InputSettings()).header
    assert title_column(["brand_name", "subtitle", "Name", "description"]) == "Name"
