"""The `load` fixture holds whatever Arrow parses to Spark's rows."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.data import clean_text
from spark_rec.data.clean_text import CleanText
from spark_rec.data.settings import InputSettings
from spark_rec.data.sources import read_table
from spark_rec.engine.reading import read_history
from spark_rec.engine.runner import Runner
from spark_rec.engine.settings import EngineSettings
from tests.data.conftest import by_arrow

HEADER = "user,item,rating,timestamp\n"
NAMES = HEADER.strip().split(",")
ROLES = dict(zip(["user", "item", "value", "time"], NAMES, strict=True))
ROWS = "007,a b,4.5,964982703\n#é,NA,1,964982703000\r\n\nnull,\\N,3.1416,0\n"


def test_clean_files_need_no_spark_parser(load, write):
    write("\ufeff" + HEADER + ROWS, "all/a b%20.csv")
    write(ROWS.strip(), "all/headless.csv")
    write("not,data", "all/_log.csv")
    result = load(write('"user","item","rating","timestamp"\n', "all/none.csv").parent)
    assert result.clean and len(result.rows) == 6


@pytest.mark.parametrize(
    "line",
    [
        *['"u",i,3,1', " u,i,3,1", "u,i\t,3,1", ",i,3,1", "\ufeffu,i,3,1", "u\ufffd,i,3,1", "\0u,i,3,1", " "],
        *[
            "u,i,3",
            "u,i,3,1,x",
            "u,i,,1",
            "u,i,1.250,1",
            "u,i,1e1,1",
            "u,i,nan,1",
            "u,i,3,",
            "u,i,3,2024-01-01",
        ],
        *["item,user,1,1", HEADER],
    ],
)
def test_a_line_that_needs_interpreting_makes_the_file_unclean(write, line):
    files = [write(HEADER + ROWS), write(f"{HEADER}{ROWS}{line}\n{ROWS}", "later.csv")]
    assert by_arrow(CleanText(files, ",", NAMES, NAMES, 2).of_roles(ROLES)) is None


@given(st.lists(st.text("ab", min_size=1, max_size=9), min_size=1), st.integers(1, 30), st.booleans())
def test_every_line_is_in_one_piece(tmp_path_factory, ids, size, ended):
    file = tmp_path_factory.getbasetemp() / "pieces.csv"
    file.write_text("\n".join(f"{each},{at}" for at, each in enumerate(ids)) + "\n" * ended)
    with patch.object(clean_text, "_PIECE_BYTES", size):
        scan = CleanText([file], ",", None, ["1", "2"], 3).of_roles({"user": "1", "item": "2"})
    assert sorted((int(row["item"]), row["user"]) for row in by_arrow(scan)) == list(enumerate(ids))


@pytest.mark.parametrize(("last", "skipped"), [("u,i,3,1", 0), ("u,i,three,1", 1)])
def test_a_flaw_past_the_first_lines_is_still_counted(spark, write, last, skipped):
    settings = InputSettings()
    table = read_table(spark, str(write(HEADER + ROWS * 3000 + last)), settings)
    with Runner(spark, EngineSettings()) as runner:
        summary = read_history(runner, table, settings).summary
    assert (summary["rows_read"], summary["rows_kept"]) == (9001, 9001 - skipped)


def test_a_file_with_hadoops_checksums_is_left_to_spark(write):
    write("", ".ratings.csv.crc")
    assert CleanText([write(HEADER + ROWS)], ",", NAMES, NAMES, 2).of_roles(ROLES) is None
