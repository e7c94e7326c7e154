"""Public data sets, as their makers ship them."""

import pyarrow as pa
import pytest

from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError
from tests.data.conftest import raw_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("file", "options", "rows", "kind", "scale", "first"),
    [
        ("movielens/ratings.csv", {}, 100_836, "ratings", (0.5, 5), ("1", "1")),
        ("movietweetings/ratings.dat", {}, 100_000, "ratings", (0, 10), ("1", "1074638")),
        ("filmtrust/ratings.txt", {}, 35_497, "ratings", (0.5, 4), ("1", "1")),
        ("lastfm/user_artists.dat", {}, 92_834, "counts", None, ("2", "51")),
        ("depaul/ratings.txt", {}, 5_043, "ratings", (1, 5), ("1123", "tt1499658")),
        (
            "book-crossing/ratings.csv",
            {"encoding": "latin-1"},
            39_268,
            "ratings",
            (0, 10),
            ("43842", "0739432540"),
        ),
    ],
)
def test_ratings(load, real_data, file, options, rows, kind, scale, first):
    result = load(real_data / "exports" / file, **options)
    assert (len(result.rows), result.skipped, result.rows[0][:2]) == (rows, {}, first)
    assert (result.feedback.kind, result.feedback.scale) == (kind, scale)


def test_book_crossing_needs_its_encoding(load, real_data):
    with pytest.raises(DataError, match=r"input\.encoding"):
        load(real_data / "exports/book-crossing/ratings.csv")


def test_online_retail_keeps_returns_and_skips_guests(load, real_data):
    result = load(real_data / "exports/online-retail/online_retail.csv.gz")
    assert list(result.summary["columns"].values()) == ["CustomerID", "StockCode", "Quantity", "InvoiceDate"]
    assert (result.summary["rows_read"], result.skipped) == (541_909, {"no user": 135_080})
    assert (result.feedback.kind, min(row[2] for row in result.rows)) == ("counts", -80_995)
    assert result.summary["times"] == {
        "first": "2010-12-01T08:26:00+00:00",
        "last": "2011-12-09T12:50:00+00:00",
    }


@pytest.mark.parametrize(
    ("file", "columns", "rows"),
    [
        ("movielens/movies.csv", ["movieId", "title", "genres"], 9_742),
        ("lastfm/user_friends.dat", ["userID", "friendID"], 25_434),
        ("filmtrust/trust.txt", ["1", "2", "3"], 1_853),
    ],
)
def test_side_tables(spark, real_data, file, columns, rows):
    table = read_table(spark, str(real_data / "exports" / file), InputSettings(), "side")
    assert list(table.types) == columns
    found = pa.concat_tables(raw_rows(table.scan(columns)))
    assert (
        len(found.group_by(columns).aggregate([])) == rows and not table.origin.broken(found, columns).any()
    )
