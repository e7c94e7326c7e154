import gzip

import pytest

from spark_rec.data.readers.text import BLOCK_BYTES, HEAD_BYTES
from spark_rec.errors import ConfigError, DataError

CLEAN = "user,item,rating,timestamp\n1,007,4.5,1714003200\n2,Zoë,1,1714089600\n"
ROWS = [("1", "007", 4.5, 1714003200), ("2", "Zoë", 1, 1714089600)]
BODY = CLEAN.partition("\n")[2]
FILLER = f"1,{'x' * 100}\n" * (HEAD_BYTES // 100)

SPELLINGS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs, a BOM and CRLF": "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "spaces": BODY.replace(",", " "),
    "double colons": BODY.replace(",", "::"),
    "a title and blank rows": "My ratings,,,\n\n USER ID , Movie Id,Rating,Timestamp\n,,,\n" + BODY + "\n\n",
    "quotes, a BOM and mixed line ends": '\ufeff"1","007",4.5,"1714003200"\r\n2,Zoë,1,1714089600\n',
    "a repeated header": CLEAN.replace("\n2", "\n\ufeffuser,item,rating,timestamp\n2"),
    "full-width digits": CLEAN.replace("4.5", "\uff14.\uff15"),
    "milliseconds": CLEAN.replace("00\n", "00000\n"),
    "ISO dates": "1,007,2024-04-25T00:00:00Z,4.5\n2,Zoë,2024-04-26 02:00:00+02:00,1\n",
    "JSON Lines": '{"user":"1","item":"007","rating":4.5,"ts":1714003200}\n\n'
    '{"item":"Zoë","user":2,"rating":"1","ts":1714089600}',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_rows(load, write, spelling):
    result = load(write(SPELLINGS[spelling]))
    assert (result.rows, result.feedback.scale, result.skipped) == (ROWS, (1, 4.5), {})


def test_gzip(load, write):
    assert load(write(gzip.compress(CLEAN.encode()), "ratings.csv.gz")).rows == ROWS


def test_text_ids_are_unchanged(load, write):
    lines = [
        "007",
        "7",
        "NA",
        "null",
        '"a,b"',
        "Zoë",
        "🎬",
        "#1",
        '"say ""hi"""',
        '"two\nlines"',
        "c:\\",
        '""',
    ]
    result = load(write("user,item\n" + "".join(f"{line},x\n" for line in lines)))
    expected = ["007", "7", "NA", "null", "a,b", "Zoë", "🎬", "#1", 'say "hi"', "two\nlines", "c:\\"]
    assert [user for user, _ in result.rows] == expected
    assert result.skipped == {"no user": 1}


def test_a_stray_quote_swallows_no_line(load, write):
    assert [user for user, _ in load(write('user\titem\n1\t"12 inch\n2\tb\n3\t"a" c\n')).rows] == [
        "1",
        "2",
        "3",
    ]


def test_a_first_row_taken_for_a_title_takes_no_others_with_it(load, write):
    assert load(write("1,\n1,2\n1,3\n")).rows == [("1", "2"), ("1", "3")]


@pytest.mark.parametrize(
    ("encoding", "item"),
    [
        ("latin-1", "é"),
        ("cp1252", "€"),
        ("utf-16", "é"),
        ("gbk", "书"),
        ("shift_jis", "表"),
        ("mac-roman", "é"),
        ("utf-16-le", "é"),
        ("latin9", "€"),
    ],
)
def test_any_encoding_can_be_named_and_none_is_guessed(load, write, encoding, item):
    path = write(f"user,item\r\n1,{item}\r\n2,b\r\n".encode(encoding))
    assert load(path, encoding=encoding).rows == [("1", item), ("2", "b")]
    with pytest.raises(DataError, match=r"input\.encoding"):
        load(path)


def test_bad_bytes_beyond_the_head_merge_no_ids(load, write):
    with pytest.raises(DataError, match=r"input\.encoding"):
        load(write(f"user,item\n{FILLER}2,é\n2,è\n".encode("latin-1")))
    line = '{"user": 1, "item": "%s"}\n'
    with pytest.raises(DataError, match=r"input\.encoding"):
        load(write(((line % ("x" * 100)) * 1200 + line % "é").encode("latin-1")))


def test_bad_rows_are_skipped_by_reason_and_only_their_places_are_shown(load, write, caplog):
    bad = ",a,4,x\n1,,4,x\n1,a,inf,x\n1,a,secret,x\n\n1,a,6,x\n1,a,4,secret,x\nsecret\n"
    text = "user,item,rating,note\n" + "1,a,0,x\n2,b,-1\n" * 5 + bad
    result = load(write(text), scale=[-1, 5], max_malformed=0.5)
    assert set(result.rows) == {("1", "a", 0), ("2", "b", -1)}
    lines = {
        "line does not fit the columns": [18, 19],
        "no user": [12],
        "no item": [13],
        "value is not a finite number": [14, 15],
        "rating outside the scale": [17],
    }
    assert {reason: found["samples"] for reason, found in result.summary["skipped"].items()} == {
        reason: [f"ratings.csv, line {line}" for line in own] for reason, own in lines.items()
    }
    with pytest.raises(DataError, match=r"(?s)5 of the 17 rows.*line 18.*input\.max_malformed") as refusal:
        load(write(text), scale=[-1, 5])
    assert "line 18" in caplog.text and "secret" not in f"{caplog.text}{result.summary}{refusal.value}"


def test_padding_counts_only_inside_quotes(load, write):
    text = 'user,item\n a ," b "\n "c, d" ,e\t\n'
    assert load(write(text)).rows == [("a", " b "), ("c, d", "e")]


def test_a_separator_of_two_characters_stays_inside_quotes(load, write):
    assert load(write('user::item\n1::"a::b"\n2::c\n')).rows == [("1", "a::b"), ("2", "c")]


def test_a_row_with_only_other_columns_is_counted(load, write):
    assert load(write("user,item,note\n1,a,x\n2,b,\n,,\n,,x\n")).skipped == {"no user": 1}


def test_a_binary_file_is_named_as_the_cause(load, write):
    with pytest.raises(DataError, match="not a text file"):
        load(write(b"MATLAB 5.0" + bytes(range(256)) * 4))


def test_unquoted_decimal_commas_are_not_misread(load, write):
    with pytest.raises(DataError, match="malformed"):
        load(write("user,item,rating\n1,a,4,5\n2,b,3,5\n"))


@pytest.mark.parametrize(("thousand", "decimal"), [("3,148", "."), ("3.148", ",")])
def test_thousands_need_the_decimal_mark(load, write, thousand, decimal):
    path = write(f"user\titem\tplays\n1\ta\t17\n1\tb\t{thousand}\n")
    with pytest.raises(DataError, match=r"input\.decimal"):
        load(path)
    assert [row[2] for row in load(path, decimal=decimal).rows] == [17, 3148]


def test_ambiguous_dates_need_their_format(load, write):
    path = write("user,item,rating,date\n1,a,1,03/04/2024\n1,a,5,04/03/2024\n")
    with pytest.raises(DataError, match=r"day or with the month.*input\.date_format"):
        load(path)
    first, second = load(path, date_format="dd/MM/yyyy").rows
    assert first[3] > second[3]
    with pytest.raises(ConfigError, match=r"input\.date_format"):
        load(path, date_format="%d/%m/%Y")


def test_a_day_above_twelve_settles_the_order(load, write):
    first, second = load(write("user,item,rating,date\n1,a,1,5/1/2024 1:00 PM\n1,a,5,4/25/2024 9:00\n")).rows
    assert first[3] - second[3] == 6 * 86400 + 4 * 3600


@pytest.mark.parametrize(
    "matrix",
    ["user,Heat,Up\nann,5,\nbob,1,4\n", ",10,20,30\n1,5,,3\n2,1,4,\n", "1,5,0,3,2,1\n2,1,4,0,0,5\n"],
)
def test_a_wide_matrix_is_refused(load, write, matrix):
    with pytest.raises(DataError, match="a row per user and item"):
        load(write(matrix))


def test_json_numbers_keep_their_type(load, write):
    result = load(write('{"user": 9007199254740993, "item": "a"}\n' * 30 + '{"user": 1, "it\n'))
    assert set(result.rows) == {(2**53 + 1, "a")}
    assert result.skipped == {"line does not fit the columns": 1}


def test_a_row_past_the_limit_is_refused(load, write):
    rows = "user,item,review\n" + "1,a,fine\n" * 20_000
    assert len(load(write(rows + f"2,b,{'x' * 2_000_000}\n")).rows) == 20_001
    with pytest.raises(DataError, match="longer than 8 MB"):
        load(write(gzip.compress(f"{rows}2,b,{'x' * 4 * BLOCK_BYTES}\n".encode(), 1), "long.csv.gz"))


def test_a_json_field_that_first_appears_below_the_head_is_not_ignored(load, write):
    rows = '{"user": 1, "item": "a", "note": {"time": "x"}}\n' * 4000
    assert len(load(write(rows + '{"user": 1, "item": "b", "color": "red"}\n')).rows) == 4001
    with pytest.raises(DataError, match="'event' first appears"):
        load(write(rows + '{"user": 1, "item": "b", "event": "dislike"}\n'))


def test_two_stray_quotes_swallow_no_rows(load, write):
    path = write('user,item,note\n1,a,"great\n2,b,fine\n3,c,a 12"\n')
    with pytest.raises(DataError, match=r"input\.multiline"):
        load(path)
    assert [len(load(path, multiline=spans).rows) for spans in (False, True)] == [3, 1]
    assert len(load(write('user,item,note\n1,a,"Good.\nFast, cheap, and light"\n')).rows) == 1


def test_a_control_character_may_separate_fields_and_a_replacement_character_is_text(load, write):
    assert load(write("1\x01a\ufffd\n" * 9), separator="\x01").rows == [("1", "a\ufffd")] * 9
