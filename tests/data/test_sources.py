import gzip

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError
from spark_rec.spark.io.failures import reading

IDS = [1, 2**32 + 1, 2**53, 2**53 + 1, 2**63 - 1, -1]
EVENTS = pa.table({"user": IDS, "item": ["a"] * 6, "timestamp": range(6)})


@pytest.mark.parametrize("save", [pq.write_table, orc.write_table])
def test_typed_events_are_only_their_ids(load, tmp_path, save):
    save(EVENTS, tmp_path / "events")
    assert load(tmp_path / "events").rows == [(user, "a") for user in IDS]


def test_catalog_table(load, spark):
    spark.createDataFrame(EVENTS).createOrReplaceTempView("data_layer_events")
    assert len(load("table:data_layer_events").rows) == 6
    with pytest.raises(DataError, match="no_such_table"):
        load("table:no_such_table")


def test_folders_globs_and_literal_names(load, write, tmp_path):
    write("", "all/_SUCCESS")
    write("", "all/0.csv")
    write("user,item\n1,a\n", "all/day[1].csv")
    write("user,item\n2,b\n", "all/day1.csv")
    write("user,item\n3,c\n", "all/more/day2.csv")
    assert sorted(load(tmp_path / "all").rows) == [("1", "a"), ("2", "b"), ("3", "c")]
    assert sorted(load(f"file://{tmp_path}/all/day*.csv").rows) == [("1", "a"), ("2", "b")]
    assert load(tmp_path / "all/day[1].csv").rows == [("1", "a")]


def test_partitioned_folder(load, write, tmp_path):
    write("user,item\n1,a\n", "all/day=1/part.csv")
    write("user,item\n2,b\n", "all/day=2/part.csv")
    assert sorted(load(tmp_path / "all").rows) == [("1", "a"), ("2", "b")]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a.csv", "is empty"),
        (b"\n\n", "a.csv", "is empty"),
        (b"user,item,rating\n", "a.csv", "is empty"),
        (b"just some words\nand more\n", "a.csv", "has one column"),
        (b'[{"user": 1, "item": 2}]', "a.json", "not JSON Lines"),
        (b"PK\x03\x04", "a.xlsx", "Save it as CSV"),
        (b"PAR1\x15\x00", "a.parquet", "Cannot read"),
        (b"user,item\n", "a.csv.gz", "Cannot read"),
    ],
)
def test_unusable_files(load, write, content, name, message):
    with pytest.raises(DataError, match=message):
        load(write(content, name))


def test_missing_and_empty_paths(load, tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        load(tmp_path / "*.csv")
    with pytest.raises(DataError, match="is empty"):
        load(tmp_path)


def test_a_truncated_parquet_file_stops_the_job(load, tmp_path):
    pq.write_table(EVENTS, tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(DataError, match=r"b\.parquet"):
        load(tmp_path)


@pytest.mark.parametrize("multiline", [False, True])
def test_a_truncated_gzip_file_stops_the_scan(load, write, multiline):
    lines = "".join(f"{n},{n**4}\n" for n in range(12_000))
    whole = gzip.compress(f"user,item\n{lines}".encode())
    with pytest.raises(DataError, match=r"a\.csv\.gz"):
        load(write(whole[:-100], "a.csv.gz"), multiline=multiline)


def test_other_failures_are_not_blamed_on_the_input(spark):
    with pytest.raises(Exception, match="DIVIDE_BY_ZERO") as caught, reading():
        spark.sql("select 1 / 0").collect()
    assert not isinstance(caught.value, DataError)


def test_text_is_opened_with_no_job_and_stays_splittable(spark, write):
    path = write("user,item,rating\n" + "1,2,3\n" * 1_500_000)
    spark.sparkContext.setJobGroup("prepare", "")
    scan = read_table(spark, str(path), InputSettings()).scan(["user"])
    assert not spark.sparkContext.statusTracker().getJobIdsForGroup("prepare")
    assert scan.frame.rdd.getNumPartitions() > 1


@pytest.mark.parametrize(
    "mark, part",
    [
        ("_delta_log/0.json", "day=1"),
        ("metadata/v1.metadata.json", "data"),
        (".hoodie/hoodie.properties", "day=1"),
        ("2024/.hoodie_partition_metadata", "2024"),
    ],
)
def test_a_part_of_a_table_format_is_refused(load, write, tmp_path, mark, part):
    write("{}", mark)
    (tmp_path / part).mkdir(exist_ok=True)
    pd.DataFrame({"user": [1], "item": [2]}).to_parquet(tmp_path / part / "rows.parquet")
    for path in (tmp_path / part, tmp_path / part / "rows.parquet", tmp_path / "*"):
        with pytest.raises(DataError, match="deleted rows"):
            load(path)
