"""What Arrow reads straight from the files is what Spark would have given."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from spark_rec.data.readers.columnar import frame_scan
from spark_rec.engine.settings import EngineSettings
from spark_rec.errors import DataError
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading
from spark_rec.spark.session.conf import overriding
from tests.data.conftest import raw_rows

ROWS = pa.table(
    {
        "id": pa.array([3, None, -1, 7], pa.int32()),
        "big": [2**62 + 1, 16_777_217, 0, None],
        "real": [0.1, 1e300, None, -0.0],
        "a.name": pa.array(["é", "", None, "é"], pa.large_string()),
        "kind": pa.array(["x", "y", "x", None]).dictionary_encode(),
        "raw": [b"\xff", b"", None, b"a"],
        "factors": pa.array([[1, 2], [], None, [None]], pa.list_(pa.float32())),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a b%20é")
    for day in 1, 2:
        (folder / f"day={day}").mkdir()
        pq.write_table(ROWS, folder / f"day={day}" / "rows.parquet", row_group_size=3)
    pq.write_table(ROWS, folder / "day=1" / "_hidden.parquet")
    pq.write_table(ROWS[:0], folder / "day=2" / "empty.parquet")
    return folder


@pytest.mark.parametrize(
    "columns",
    [
        [f"`{name}`" for name in ROWS.column_names],
        ["float(big) AS value", "float(real) AS other", "bigint(id) AS time", "id AS user", "id AS item"],
    ],
    ids=["as they are", "renamed, repeated and cast"],
)
def test_plain_columns_are_read_by_arrow(spark, folder, columns):
    frame = spark.read.parquet(str(folder)).selectExpr(*columns)
    scan = frame_scan(frame)
    found = pa.concat_tables(raw_rows(scan))
    assert scan.batches and scan.frame.count() == 2
    assert sorted(map(str, found.to_pylist())) == sorted(map(str, frame.toArrow().to_pylist()))


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.where("id > 0").select("id"),
        lambda rows: rows.where("day = 1").select("id"),
        lambda rows: rows.select("id").limit(2),
        lambda rows: rows.select("id", "day"),
        lambda rows: rows.select((F.col("id") + 1).alias("id")),
        lambda rows: rows.select(F.col("real").cast("long")),
        lambda rows: rows.select(F.col("kind").cast("float")),
        lambda rows: rows.select("_metadata.file_size"),
    ],
)
def test_anything_computed_is_left_to_spark(spark, folder, change):
    assert frame_scan(change(spark.read.parquet(str(folder)))).batches is None


@pytest.mark.parametrize("other", [{"ID": [1]}, {"id": ["007"]}, {"id": pa.array([1], pa.int32())}])
def test_files_that_differ_are_left_to_spark(spark, tmp_path, other):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / "b.parquet")
    assert frame_scan(spark.read.schema("id long").parquet(str(tmp_path))).batches is None


def test_a_damaged_page_names_its_file(spark, tmp_path):
    ids = np.random.default_rng(0).integers(1 << 60, size=1000)
    pq.write_table(pa.table({"id": ids}), file := tmp_path / "a.parquet", write_page_checksum=True)
    damaged = bytearray(file.read_bytes())
    damaged[2000] ^= 1
    file.write_bytes(damaged)
    assert frame_scan(spark.read.option("ignoreCorruptFiles", True).parquet(str(file))).batches is None
    with (
        Runner(spark, EngineSettings()) as runner,
        pytest.raises(DataError, match=r"Cannot read .*a\.parquet: .*\nIt is damaged"),
        reading(),
    ):
        runner.read_rows(frame_scan(spark.read.parquet(str(file))))


def test_a_file_that_is_replaced_meanwhile_is_refused(spark, tmp_path):
    pq.write_table(pa.table({"id": range(10)}), file := tmp_path / "a.parquet")
    scan = frame_scan(spark.read.schema("id long").parquet(str(file)))
    pq.write_table(pa.table({"id": range(100)}), file, row_group_size=10)
    with pytest.raises(DataError, match="has changed"):
        raw_rows(scan)


def test_a_session_with_keys_is_left_to_spark(spark, folder):
    frame = spark.read.parquet(str(folder)).select("id")
    with overriding(spark, {"parquet.crypto.factory.class": "some.Factory"}):
        assert frame_scan(frame).batches is None
