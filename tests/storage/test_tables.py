from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import pytest

from spark_rec.errors import GateError
from spark_rec.jvm.files import Location
from spark_rec.storage.names import resolve
from spark_rec.storage.runs import Run
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.tables import write_table


def test_full_and_empty_tables_are_read_as_they_are(spark, tmp_path):
    frames = {"full": spark.range(5, numPartitions=2), "empty": spark.range(5).where("false")}
    with Run(spark, OutputSettings(path=str(tmp_path)), [], frames) as run, ThreadPoolExecutor() as pool:
        assert list(pool.map(write_table, frames.values(), map(run.location, frames), [5, None])) == [5, 0]
        run.publish({})
    for name, ids in {"full": [0, 1, 2, 3, 4], "empty": []}.items():
        path = str(tmp_path / name)
        assert sorted(row.id for row in spark.read.parquet(path).collect()) == ids
        assert sorted(pd.read_parquet(path)["id"]) == ids
        assert sorted(duckdb.read_parquet(f"{path}/*.parquet").df()["id"]) == ids


def test_odd_characters_in_the_output_path(spark, store):
    output = f"{store.uri}/a b%20[1]*#{{é}}?"
    with Run(spark, OutputSettings(path=output), [], ["table"]) as run:
        assert write_table(spark.range(3), run.location("table"), 3) == 3
        run.publish({})
    assert [path.name for path in store.disk.iterdir()] == ["a b%20[1]*#{é}?"]
    assert spark.read.parquet(resolve(spark, f"{output}/table").for_reader).count() == 3


def test_a_wrong_count_is_a_gate_and_part_names_never_repeat(spark, tmp_path):
    frame = spark.range(3, numPartitions=1)
    write_table(frame, Location(spark, tmp_path / "a"), 3)
    with pytest.raises(GateError, match="3 rows instead of 4"):
        write_table(frame, Location(spark, tmp_path / "b"), 4)
    assert len({part.name for part in tmp_path.glob("*/part-*")}) == 2
