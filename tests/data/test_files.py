"""Every file and row of a table is accounted for, whatever its format and however the rows are spread."""

import bz2
import csv
import gzip
import io
import json
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from spark_rec.data.readers import text
from spark_rec.errors import DataError

NAMES = ["user", "item", "rating", "timestamp", "note"]
IDS = ["007", "7", "a,b", 'say "hi"', "Zoë", "NA", "two\nlines", "x;y"]


def random_rows(seed, count=150):
    rng = np.random.default_rng(seed)

    def maybe(value):
        return None if rng.random() < 0.06 else value

    return [
        (
            maybe(f"u{rng.integers(20)}"),
            maybe(IDS[rng.integers(len(IDS))]),
            maybe(float(rng.integers(2, 11) / 2)),
            int(rng.integers(1_700_000_000, 1_710_000_000)),
            "a note",
        )
        for _ in range(count)
    ]


def delimited(rows, names, time=str, **options):
    stream = io.StringIO()
    cells = (
        [time(row[3]) if name == "timestamp" else row[NAMES.index(name)] for name in names] for row in rows
    )
    csv.writer(stream, **options).writerows([names, *cells])
    return stream.getvalue()


def spelled(pattern):
    return lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def json_lines(rows, names):
    objects = ({name: row[NAMES.index(name)] for name in names} for row in rows)
    return "".join(json.dumps({k: v for k, v in each.items() if v is not None}) + "\n" for each in objects)


def columnar(save, rows, names, time):
    kinds = [pa.string(), pa.large_string(), pa.float64(), pa.int64(), pa.string()]
    table = pa.table([pa.array([row[at] for row in rows], kind) for at, kind in enumerate(kinds)], NAMES)
    save(table.set_column(3, "timestamp", table[3].cast(time)).select(names), stream := io.BytesIO())
    return stream.getvalue()


FORMATS = {
    "csv": delimited,
    "quoted.csv": lambda *both: delimited(*both, spelled("%Y-%m-%dT%H:%M:%SZ"), quoting=csv.QUOTE_ALL),
    "tsv": lambda *both: delimited(*both, spelled("%m/%d/%Y %I:%M:%S %p"), delimiter="\t"),
    "csv.gz": lambda *both: gzip.compress(delimited(*both, lambda time: time * 1000, delimiter=";").encode()),
    "csv.bz2": lambda *both: bz2.compress(delimited(*both, spelled("%Y%m%d%H%M%S")).encode()),
    "jsonl": json_lines,
    "parquet": lambda *both: columnar(pq.write_table, *both, pa.timestamp("s")),
    "orc": lambda *both: columnar(orc.write_table, *both, pa.int64()),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ending", FORMATS)
def test_the_same_rows_are_read_in_every_format_however_they_are_spread(load, write, tmp_path, ending, seed):
    rows, rng = random_rows(seed), np.random.default_rng(seed)
    cuts = [0, *sorted(rng.integers(len(rows), size=2 * seed)), len(rows)]
    for part, (first, last) in enumerate(pairwise(cuts)):
        names = [str(name) for name in rng.permutation(NAMES[: 4 + part % 2])]
        folder = ["", "day=1/", "old/"][part % 3]
        write(FORMATS[ending](rows[first:last], names), f"a=b/{folder}part{part}.{ending}")
    result = load(tmp_path / "a=b")
    assert Counter(result.rows) == Counter(row[:4] for row in rows if row[0] and row[1])
    assert result.summary["rows_read"] == len(rows)
    assert result.skipped["no user"] == sum(row[0] is None for row in rows)


@pytest.mark.parametrize("size", [40, 97, 256])
@pytest.mark.parametrize("multiline", [False, True])
def test_every_row_is_in_one_block(load, write, size, multiline):
    rows = [(f"u{n}", "a\nb" if multiline and n % 3 else "c" * (n % 9 + 1)) for n in range(100)]
    path = write("Title\n\n" + delimited([(*row, 0, 0) for row in rows], NAMES[:2]).strip())
    with patch.object(text, "BLOCK_BYTES", size):
        assert load(path).rows == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_lines_that_spark_hands_over_are_the_same(load, write, encoding):
    content = delimited(random_rows(0), NAMES).encode(encoding)
    through_spark = load(write(bz2.compress(content), "a b%20é.csv.bz2"), encoding=encoding)
    assert through_spark.rows == load(write(content), encoding=encoding).rows


def test_text_files_are_read_by_their_own_headers(load, write, tmp_path):
    write("user,item\n1,a\n", "a.csv")
    write("Item;User;note\nb;2;x\n", "b.csv")
    write("3,c\n", "c.csv")
    assert load(tmp_path).rows == [("1", "a"), ("2", "b"), ("3", "c")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("user,item\n1,a\n", "item_id,user_id\nb,2\n"),
        ("user,item\n1,a\n", "was,wer\npen,bob\n"),
        ("user,item\n1,a\n", "user,item,event\n2,b,dislike\n"),
        ("1,a\n", "2,b,5\n"),
        ("user,item\n1,a\n", "user,item\n1,a\nitem,user\nb,2\n"),
        ("user,item\n1,a\n", '{"user": 2, "item": "b"}\n'),
        ('{"user": 1, "item": "a"}\n', '{"user": 2, "item_id": "b"}\n'),
        ('{"user": 1, "item": "a", "rating": 3}\n', '{"user": 2, "item": "b"}\n' * 30),
        ("user,item\nu1,i1\n", "col2,col1\ni2,u2\n"),
        ("user,item\n1,a\n", "user,item\n1,a\nPRODUCT_ID,customer_id\nb,2\n"),
        (pd.DataFrame({"user": [1], "item": [2]}), pd.DataFrame({"user": [1], "item_id": [2]})),
        (pd.DataFrame({"user": [1], "item": [2]}), pd.DataFrame({"user": [1], "item": ["007"]})),
    ],
)
def test_files_that_disagree_are_named(load, write, tmp_path, first, second):
    for name, content in (("first", first), ("second", second)):
        write(content if isinstance(content, str) else content.to_parquet(), f"table/{name}")
    with pytest.raises(DataError, match="second"):
        load(tmp_path / "table")


def test_numbers_of_other_widths_agree(load, tmp_path):
    pq.write_table(pa.table({"user": pa.array([1], pa.uint8()), "item": [2], "rating": [3]}), tmp_path / "a")
    pq.write_table(pa.table({"USER": [2**40], "item": [2], "rating": [4.5]}), tmp_path / "b")
    assert load(tmp_path).rows == [(1, 2, 3), (2**40, 2, 4.5)]


@pytest.mark.parametrize("save", [pq.write_table, orc.write_table])
@pytest.mark.parametrize(("items", "expected"), [(["007", "7", "a%2Fb"], ["007", "7", "a/b"]), (["5"], [5])])
def test_ids_in_the_names_of_folders_keep_their_spelling(load, tmp_path, save, items, expected):
    for item in items:
        (folder := tmp_path / f"year=2024/item={item}").mkdir(parents=True)
        save(pa.table({"user": [1]}), folder / "part")
    for path in (tmp_path, tmp_path / "year=*", tmp_path / "*/*/part"):
        assert sorted(load(path).rows) == [(1, item) for item in expected]


def test_only_the_committed_files_of_a_stream_are_read(load, write, tmp_path):
    write("user,item\n1,a\n", "stream/failed.csv")
    kept = write("user,item\n2,b\n", "stream/kept.csv")
    entry = {"path": kept.as_uri(), "size": 14, "isDir": False, "modificationTime": 0, "blockReplication": 1}
    write(f"v1\n{json.dumps(entry | {'blockSize': 1, 'action': 'add'})}", "stream/_spark_metadata/0")
    assert load(tmp_path / "stream").rows == [("2", "b")]


def test_losing_over_half_of_the_rows_stops_the_job_unless_it_is_meant(load, write):
    path = write("user,item\n" + "1,a\n" * 4 + ",a\n" * 3 + "1,\n" * 3)
    with pytest.raises(DataError, match=r"(?s)6 of the 10 rows.*no user.*no item.*input\.where"):
        load(path)
    assert load(path, where="user is not null").skipped == {"left out by input.where": 3, "no item": 3}


def test_a_first_file_with_no_rows_changes_no_role(load, write, tmp_path):
    write("user,item,rating,created_at\n", "part-0.csv")
    write("user,item,rating,created_at\n1,a,1,2024-01-01\n1,b,5,2024-01-02\n", "part-1.csv")
    assert load(tmp_path).summary["columns"]["timestamp"] == "created_at"


def test_the_names_of_folders_take_no_role_from_the_files_own_columns(load, write, tmp_path):
    write("user,item,created_at\n1,a,2024-01-01\n", "named/date=2024-02-01/part.csv")
    assert load(tmp_path / "named").summary["columns"]["timestamp"] == "created_at"
    for batch in (1, 2):
        write(f"{batch},a\n", f"plain/batch={batch}/part.csv")
    assert load(tmp_path / "plain").rows == [("1", "a"), ("2", "a")]


def test_rows_above_a_repeated_header_are_no_titles(load, write):
    assert len(load(write("u1,i1\nu2,i2\nuser,item\nu3,i3\n")).rows) == 3


def test_matches_that_overlap_are_read_once(load, write, tmp_path):
    write("user,item\n1,a\n", "x/a.csv")
    assert load(tmp_path / "{x,x/a.csv}").rows == [("1", "a")]


def test_ids_that_floats_would_merge_are_refused(load, tmp_path):
    pq.write_table(pa.table({"user": [2**60, 2**60 + 1], "item": [1, 2]}), tmp_path / "a")
    pq.write_table(pa.table({"user": [1.0], "item": [1]}), tmp_path / "b")
    with pytest.raises(DataError, match="too large"):
        load(tmp_path)
