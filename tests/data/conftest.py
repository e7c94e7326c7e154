from types import SimpleNamespace

import pyarrow as pa
import pytest

from spark_rec.data.loading.history import read_history
from spark_rec.data.readers.columnar import frame_table
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.engine.blocks import NO_TIME
from spark_rec.engine.dataflow import Source
from spark_rec.engine.sizing import Size
from spark_rec.spark.execution.private_session import PrivateSession
from spark_rec.spark.execution.runner import Runner


def raw_rows(scan):
    """The tables that a scan's tasks would get, made in this process."""
    batches = PrivateSession(scan.frame.sparkSession, scan.settings).adopt(scan.frame).toArrow().to_batches()
    return list((scan.batches or (lambda rows: map(pa.table, rows)))(iter(batches)))


class InProcess(Runner):
    """Reads as a `Runner` does, but leaves the chunks where a test can see them."""

    def __init__(self, spark):
        self.spark, self._size = spark, Size(0, 0, 0)

    def read(self, scan, convert, narrow=False):
        chunks, notes = zip(*map(convert, raw_rows(scan) or [scan.schema.empty_table()]), strict=True)
        return Source(list(chunks)), list(notes)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def events_of(history):
    """Tuples of user and item, then value and time where the events have them."""
    for events in map(history.decode, history.source.content):
        ids = events.row_ids.take(events.rows), events.column_ids.take(events.columns)
        numbers = [each.tolist() for each in (events.values, events.times) if each is not None]
        for row in zip(*(each.to_pylist() for each in ids), *numbers, strict=True):
            yield tuple(None if cell == NO_TIME or cell != cell else cell for cell in row)


@pytest.fixture
def load(spark):
    """Takes a path or a DataFrame through the whole layer."""

    def load(source, known=None, types=None, timed=False, **options):
        settings = InputSettings(**options)
        table = frame_table(source) if hasattr(source, "schema") else read_table(spark, str(source), settings)
        history = read_history(InProcess(spark), table, settings, known, types, timed)
        summary, rows = history.summary, list(events_of(history))
        skipped = {reason: found["rows"] for reason, found in summary["skipped"].items()}
        assert len(rows) == summary["rows_kept"] == summary["rows_read"] - sum(skipped.values())
        return SimpleNamespace(
            rows=rows, history=history, feedback=history.feedback, summary=summary, skipped=skipped
        )

    return load
