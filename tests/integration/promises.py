"""What every kind of `output.table` promises, as tests that each kind inherits."""

import itertools
import secrets

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.errors import ConfigError, SparkRecError
from spark_rec.spark.io.files import Location
from spark_rec.storage.runs.rollback import rollback
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import open_sink
from spark_rec.storage.sinks.catalog import CatalogTable
from tests.storage.killing import kill_at_every_step
from tests.storage.tiny import publish

EVENTS = [(1, "a"), (2, "a"), (2, "b"), (3, "c")]
LISTS = [(1, "b"), (2, "c"), (3, "a")]
"""Each user's most popular unseen item."""


def job(source, output, **keys):
    fixed = {"input.path": str(source), "output.path": str(output), "model.name": "popular"}
    return load_job(None, flags=fixed | {"recommend.top_n": 1} | keys)


def pairs(frame):
    return sorted(map(tuple, frame.select("user", "item").collect()))


class Target:
    """A new name for a table, with the ways to publish to it and to read it as a user would."""

    format = None

    def __init__(self, spark, folder):
        self.spark, self.folder, self.name = spark, folder, f"shop.t{secrets.token_hex(4)}"
        self._runs = itertools.count()

    @property
    def output(self):
        return {"table": self.name, "format": self.format}

    @property
    def keys(self):
        return {f"output.{key}": value for key, value in self.output.items() if value}

    def sink(self, holds="lists", **changes):
        return open_sink(self.spark, OutputSettings(**self.output | changes), holds)

    def write(self, columns):
        """A run's folder with this table, and the run's id."""
        run_id = f"run-{next(self._runs)}"
        folder = self.folder / "_runs" / run_id / "lists"
        folder.mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / "part-0.parquet")
        return Location(self.spark, folder), run_id

    def publish(self, columns):
        folder, run_id = self.write(columns)
        self.sink().publish(folder, run_id)
        return run_id

    def read(self, *columns):
        if self.format != "delta":  # which always reads its latest version
            self.spark.catalog.refreshTable(self.name)
        return sorted(tuple(row[name] for name in columns) for row in self.spark.table(self.name).collect())

    def occupy(self):
        """Make somebody else's table, with the one row `theirs` in the column `text`."""
        self.spark.sql(
            f"CREATE TABLE {self.name} USING {self.format or 'parquet'} AS SELECT 'theirs' AS text"
        )

    def source(self):
        """An `input.path` of this kind of storage that holds EVENTS, and the keys that it needs."""
        events = self.spark.createDataFrame(pa.table(list(zip(*EVENTS, strict=True)), names=["user", "item"]))
        events.writeTo(f"{self.name}_events").using(self.format or "parquet").create()
        return f"table:{self.name}_events", {}


class Promises:
    """Needs the fixture `target`."""

    hooks = [(CatalogTable, "_switch")]
    """The table's own steps, before each of which the driver dies."""

    def test_a_kill_between_any_two_steps(self, spark, target, tmp_path, monkeypatch):
        def texts():
            return [text for (text,) in target.read("text")]

        kill_at_every_step(spark, str(tmp_path), monkeypatch, target.output, texts, self.hooks)

    def test_a_rollback_takes_the_table_back(self, spark, target, tmp_path):
        for text in ("good", "bad"):
            publish(spark, str(tmp_path), text, **target.output)
        rollback(Location(spark, tmp_path), OutputSettings(**target.output))
        assert target.read("text") == [("good",)]

    def test_a_job_reads_and_publishes(self, spark, target, tmp_path):
        source, keys = target.source()
        pipeline.recommend(spark, job(source, tmp_path / "out", **keys, **target.keys))
        assert target.read("user", "item") == LISTS
        assert (
            target.sink("recommendations").run_id()
            == (tmp_path / "out/recommendations").resolve().parent.name
        )

    def test_another_table_is_left_alone(self, target):
        target.occupy()
        with pytest.raises(ConfigError, match="did not make it"):
            target.sink().check()
        with pytest.raises(ConfigError, match="did not make it"):
            target.publish({"text": ["ours"]})
        assert target.read("text") == [("theirs",)]

    def test_columns_are_only_added(self, target):
        assert target.sink().run_id() is None
        target.publish({"user": [1, 2]})
        target.publish({"user": [3], "because": [["a", "b"]]})
        assert target.read("user", "because") == [(3, ["a", "b"])]
        last = target.publish({"user": [4]})
        with pytest.raises(ConfigError, match="The column user"):
            target.publish({"user": ["five"]})
        with pytest.raises(ConfigError, match="holds lists, not audiences"):
            target.sink("audiences").check()
        assert target.read("user", "because") == [(4, None)]
        assert target.sink().run_id() == last

    def test_a_missing_database_is_refused_before_any_work(self, target):
        with pytest.raises(ConfigError, match="nowhere"):
            target.sink(table=target.output["table"].replace("shop.", "nowhere.")).check()


class CopyPromises(Promises):
    """For the tables that hold a copy of the rows."""

    def test_a_copy_that_fails_halfway_changes_nothing(self, target):
        folder, run_id = target.write({"text": ["new"]})
        pq.write_table(pa.table({"text": [1.5]}), folder.local_path / "part-1.parquet")
        last = None
        for text in ("first", "second"):
            with pytest.raises(SparkRecError, match="Cannot use"):
                target.sink().publish(folder, run_id)
            assert target.sink().run_id() == last
            assert last is None or target.read("text") == [("first",)]
            last = target.publish({"text": [text]})
