import pytest

from spark_rec.data.names import role_of
from spark_rec.data.readers.dialect import ONE_COLUMN, has_quoted_line_breaks, sniff
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError


@pytest.mark.parametrize(
    ("text", "separator", "names", "rows"),
    [
        ("user,item\na,b\n", ",", ["user", "item"], 1),
        ("1;2;4,5\n1;3;3,5\n", ";", ["1", "2", "3"], 2),
        ("1::02::7\n1::03::8\n", "::", ["1", "2", "3"], 2),
        ("1 2 3.5\n1 3 4\n", " ", ["1", "2", "3"], 2),
        ("user item\nann book\nbob pen\n", " ", ["user", "item"], 2),
        ("1,Toy Story 2,4\n2,Iron Man 3,5\n", ",", ["1", "2", "3"], 2),
        ("1,a|b,4\n2,c,5\n", ",", ["1", "2", "3"], 2),
        ("u1,i1\nu2,i2\n", ",", ["1", "2"], 2),
        ("user1,item1\nuser2,item2\n", ",", ["1", "2"], 2),
        ("ann,book\nbob,pen\ncy,book\n", ",", ["1", "2"], 3),
        ("Ratings by user, May\n\n User ID \tMovie ID\n1\t2\n", "\t", ["User ID", "Movie ID"], 1),
        ("Export,,\n1,2,3\n4,5,6\n", ",", ["1", "2", "3"], 2),
        ("wer,was,wie\n1,2,3\n4,5,6\n", ",", ["wer", "was", "wie"], 2),
        ("1,2,NaN\n4,5,6\n", ",", ["1", "2", "3"], 2),
        (",user,item\n0,a,b\n", ",", ["1", "user", "item"], 1),
        ("user,item\na,b,\nc,d,\n", ",", ["user", "item", "3"], 2),
        ("user,item,x,X\na,b,c,d\n", ",", ["user", "item", "x (3)", "X (4)"], 1),
        ("Movie ID\nApollo 13\nBlade Runner 2049\n", ONE_COLUMN, ["Movie ID"], 2),
        ("Toy Story\nBlade Runner\n", ONE_COLUMN, ["1"], 2),
        ("NA\n007\n", ONE_COLUMN, ["1"], 2),
    ],
)
def test_separator_and_columns(text, separator, names, rows):
    dialect = sniff(text, InputSettings())
    assert (dialect.separator, dialect.names, len(dialect.rows)) == (separator, names, rows)


@pytest.mark.parametrize(
    ("text", "is_header"),
    [
        ("item\nbook\n", True),
        ("book_id\npen\n", True),
        ("book\n1\n2\n", True),
        ("book\nb1\nb2\nb3\nb4\nb5\n", True),
        ("movie,genre\nUp,Comedy\n", True),
        ("reader,book\nann,pen\n", True),
        ("from,to\nann,bob\n", True),
        ("user1,user2,weight\nu1,u2,3\n", True),
        ("follower,following\nann,bob\n", True),
        ("item,0,1\npen,0,1\n", True),
        ("movie_id,kind\nup,kind\n", True),
        ("About Time\nUp\n", False),
        ("back-to-school\nsale\n", False),
        ("a17,book\na18,pen\n", False),
        ("B00X4W,book\n9Z3KQ7,pen\n", False),
        ("u1,customer\nu2,guest\n", False),
        ("tt1,Up,Short\ntt2,About Time,Movie\ntt3,Her,Short\n", False),
        ("ann,bob\ncy,dan2\n", False),
    ],
)
def test_a_word_such_as_book_is_a_header_only_if_the_rows_show_it(text, is_header):
    dialect = sniff(text, InputSettings())
    assert (dialect.header is not None, len(dialect.rows)) == (is_header, text.count("\n") - is_header)


@pytest.mark.parametrize(
    "text",
    ["book\n", "book\npen\n", "book\nps5\n", "Uno\nChess\n", "ann,book\nbob,pen\n", "book,paper\npen,ink\n"],
)
def test_a_first_row_that_may_be_a_header_or_data_is_refused(text):
    with pytest.raises(DataError, match=r"of recommend\.deny is a header or data.*put such a header"):
        sniff(text, InputSettings(), "recommend.deny")
    with pytest.raises(DataError, match=r"Set input\.header"):
        sniff(text, InputSettings())
    for header in (True, False):
        assert len(sniff(text, InputSettings(header=header)).rows) == text.count("\n") - header


def test_settings_settle_what_the_head_cannot():
    text = "who#what\nann#pen\n"
    assert sniff(text, InputSettings(separator="#", header=True)).names == ["who", "what"]
    assert sniff(text, InputSettings(separator="#", columns={"user": "who"})).names == ["who", "what"]
    assert sniff("user,item\n1,2\n", InputSettings(header=False)).header is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [('a,"b""c"\n', False), ('a,"b\nc"\n', True), ('a,"Heroes" live\n', None), ('a,"open\nb,c\n', None)],
)
def test_quoted_line_breaks(text, expected):
    assert has_quoted_line_breaks(text, ",") is expected


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("user", ["userId", "USER_ID", "User-ID", "CustomerID", "reviewerID", "uid"]),
        ("item", ["Movie ID", "product_id", "ISBN", "StockCode", "asin", "artistID"]),
        ("rating", ["Book-Rating", "stars", "play_count", "Quantity", "weight"]),
        ("timestamp", ["timestamp", "InvoiceDate", "created_at", "unixReviewTime"]),
        (None, ["UnitPrice", "InvoiceNo", "avg_rating", "rating_id", "user_age", "Country"]),
    ],
)
def test_names_tell_roles(role, names):
    assert [role_of(name) for name in names] == [role] * len(names)
