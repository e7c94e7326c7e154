import datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

from spark_rec.data.readers.columnar import frame_scan
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import Size
from spark_rec.errors import DataError, GateError
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.files import Location
from spark_rec.spark.session.conf import overriding
from spark_rec.storage.names import PointerNames, SymlinkNames, resolve
from spark_rec.storage.runs.run import Run
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.tables import read, write_outputs
from tests.storage.killing import Killed
from tests.storage.tiny import publish

PLAIN = pa.table({"id": [0, 1, 2], "name": ["é", None, ""], "factors": [[0.5, 1.5], [], [2.0]]})
DATED = PLAIN.append_column("day", pa.array([datetime.date(2024, 2, 29)] * 3))


@pytest.fixture(scope="module")
def runner(spark):
    with Runner(spark, EngineSettings(mode="rounds", blocks=4)) as runner:
        runner.lay_out(Size(1, 1, 1), 1)
        yield runner


def output_of(runner, table, rows=None):
    """A row in each block, for as long as they last."""
    parts = runner.run(lambda engine: map_blocks(lambda block: table.slice(block, 1), engine.index()))
    return Output(parts, lambda part: [part], table.schema, {"rows": rows or len(table)})


@pytest.mark.parametrize("table", [PLAIN, DATED], ids=["by Arrow", "by Spark"])
def test_full_and_empty_tables_are_read_as_they_are(spark, runner, tmp_path, table):
    tables = {"full": table, "empty": table[:0]}
    with Run(spark, OutputSettings(path=str(tmp_path)), [], tables) as run:
        write_outputs(runner, [(output_of(runner, tables[name]), run.location(name)) for name in tables])
        run.publish({})
    for name, expected in tables.items():
        path, ids = str(tmp_path / name), expected["id"].to_pylist()
        frame = spark.read.parquet(path)
        assert frame.schema == from_arrow_schema(table.schema)
        assert [row.asDict() for row in sorted(frame.collect())] == expected.to_pylist()
        assert sorted(pd.read_parquet(path)["id"]) == ids
        assert sorted(duckdb.read_parquet(f"{path}/*.parquet").df()["id"]) == ids
        assert (tmp_path / name / "_SUCCESS").exists()


def test_odd_characters_in_the_output_path(spark, runner, store):
    output = f"{store.uri}/a b%20[1]*#{{é}}?"
    with Run(spark, OutputSettings(path=output), [], ["table"]) as run:
        write_outputs(runner, [(output_of(runner, PLAIN), run.location("table"))])
        run.publish({})
    assert [path.name for path in store.disk.iterdir()] == ["a b%20[1]*#{é}?"]
    assert (
        runner.read_rows(frame_scan(spark.read.parquet(resolve(spark, f"{output}/table").for_reader)))[1] == 3
    )
    assert read(spark, f"{output}/table").columns == PLAIN.column_names


def test_read_keeps_to_one_run_and_follows_an_unfinished_switch(spark, store, monkeypatch):
    def die_once_committed(names):
        if names.pending():
            raise Killed

    publish(spark, store.uri, "old", ["recommendations", "model"])
    old = read(spark, f"{store.uri}/recommendations")
    for kind in (PointerNames, SymlinkNames):
        monkeypatch.setattr(kind, "finish_switch", die_once_committed)
    with pytest.raises(Killed):
        publish(spark, store.uri, "new", ["recommendations", "model"])
    assert [row.text for row in old.union(read(spark, store.uri)).collect()] == ["old", "new"]


def test_read_says_why_a_path_is_not_one_table(spark, store):
    publish(spark, store.uri, "trained", ["model"])
    for name, cause in [("", "no published table"), ("model", "a saved model"), ("audiences", "is missing")]:
        with pytest.raises(DataError, match=cause):
            read(spark, f"{store.uri}/{name}")
    publish(spark, store.uri, "both", ["recommendations", "audiences"])
    with pytest.raises(DataError, match="several tables: recommendations, audiences"):
        read(spark, store.uri)


def test_a_wrong_count_is_a_gate_and_part_names_never_repeat(spark, runner, tmp_path):
    write_outputs(runner, [(output_of(runner, PLAIN), Location(spark, tmp_path / "a"))])
    with pytest.raises(GateError, match="3 rows instead of 4"):
        write_outputs(runner, [(output_of(runner, PLAIN, 4), Location(spark, tmp_path / "b"))])
    assert len({part.name for part in tmp_path.glob("*/*part-*")}) == 6


def test_a_session_that_encrypts_never_writes_in_the_clear(spark, runner, tmp_path):
    keys = {
        "parquet.crypto.factory.class": "org.apache.parquet.crypto.keytools.PropertiesDrivenCryptoFactory"
    }
    keys |= {"parquet.encryption.footer.key": "k", "parquet.encryption.column.keys": "k:id"}
    output = output_of(runner, PLAIN)
    # No key service is set up, so a writer that encrypts has to fail.
    with overriding(spark, keys), pytest.raises(Exception, match=r"(?i)kms"):
        write_outputs(runner, [(output, Location(spark, tmp_path / "a"))])
    assert not list(tmp_path.glob("a/*.parquet"))


def test_the_draft_of_a_killed_task_is_not_published(spark, runner, tmp_path):
    (tmp_path / ".part-00000-a.snappy.parquet.7.draft").touch()
    write_outputs(runner, [(output_of(runner, PLAIN), Location(spark, tmp_path))])
    assert not list(tmp_path.glob(".*"))
