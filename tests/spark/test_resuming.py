"""A runner takes the place of one whose driver was lost. tests/integration kills a real driver."""

import logging
import shutil
from functools import partial
from operator import itemgetter

import numpy as np
import pytest

from spark_rec.data.readers.columnar import frame_scan
from spark_rec.engine.dataflow import all_reduce, map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import Size
from spark_rec.engine.tables import Table, build_table
from spark_rec.spark.execution import resuming
from spark_rec.spark.execution.journal import traced
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.files import Location

slow = pytest.mark.slow


class LostDriverError(Exception):
    pass


def program(engine, source, diary, factor, lost):
    def step(number, total, own):
        with diary.open("a") as file:
            print(number, file=file)
        return total * factor + 0 * own

    tables = build_table(engine, source, lambda chunk: Table(chunk["id"].combine_chunks()))
    state = own = map_blocks(lambda table: int(table.ids.to_numpy().sum()), tables)
    totals = []
    for number in range(3):
        if lost and number == 2:
            raise LostDriverError
        state = map_blocks(step, number, all_reduce(state), own)
        totals.append((engine.caught_up(), state.total()))
    return totals


def expected(rows=20, factor=3, blocks=2):
    return [(False, sum(range(rows)) * (factor * blocks) ** number) for number in (1, 2, 3)]


def started(spark, scratch, rows, blocks=2):
    runner = Runner(spark, EngineSettings(mode="rounds", blocks=blocks), Location(spark, scratch))
    source, _, _ = runner.read_rows(frame_scan(rows))
    runner.lay_out(Size(20, 20, 20), 1)
    return runner, source


@pytest.fixture(scope="module")
def remains(spark, tmp_path_factory):
    """What a driver leaves that is lost after two of its three steps."""
    folder = tmp_path_factory.mktemp("remains")
    spark.sparkContext.setCheckpointDir(str(folder / "live" / "checkpoints"))
    try:
        runner, source = started(spark, folder / "live", spark.range(20, numPartitions=2))
        with runner:
            with pytest.raises(LostDriverError) as held:
                runner.run(program, source, folder / "diary", 3, True)
            shutil.copytree(folder / "live", folder / "left")
        del held
        yield folder
    finally:
        spark.sparkContext._jsc.setCheckpointDir(None)


@pytest.fixture
def scratch(remains):
    (remains / "diary").write_text("")
    shutil.rmtree(remains / "live")
    return shutil.copytree(remains / "left", remains / "live")


@pytest.fixture
def retry(spark, scratch, caplog):
    """Gives the program's result, and the steps that it had to compute."""
    caplog.set_level(logging.INFO, "spark_rec")

    def run(rows=None, factor=3, blocks=2):
        diary = scratch.with_name("diary")
        diary.write_text("")
        runner, source = started(spark, scratch, rows or spark.range(20, numPartitions=2), blocks)
        with runner:
            return runner.run(program, source, diary, factor, False), sorted(set(diary.read_text().split()))

    return run


def test_a_retry_computes_only_what_is_left_whatever_the_order_of_the_rows(spark, retry, caplog):
    assert retry(spark.range(19, -1, -1, numPartitions=1)) == (expected(), ["2"])
    assert "Resumed" in caplog.text


def test_other_rows_start_afresh(spark, retry, caplog):
    assert retry(spark.range(21, numPartitions=2)) == (expected(rows=21), ["0", "1", "2"])
    assert "has changed" in caplog.text


@slow
@pytest.mark.parametrize("change", [{"factor": 5}, {"blocks": 1}])
def test_other_settings_start_afresh(retry, change):
    assert retry(**change) == (expected(**change), ["0", "1", "2"])


@slow
def test_other_source_starts_afresh(retry, monkeypatch):
    monkeypatch.setattr(resuming, "code_digest", lambda: "another release")
    assert retry() == (expected(), ["0", "1", "2"])


@slow
@pytest.mark.parametrize("part", ["part-00000", "part-00001"])
def test_a_checkpoint_that_lacks_a_file_is_not_used(retry, scratch, caplog, part):
    for file in scratch.glob(f"checkpoints/*/*/{part}"):
        file.unlink()
    assert retry() == (expected(), ["0", "1", "2"])
    assert "cannot be read" in caplog.text


@slow
def test_a_half_written_entry_is_passed_over(retry, scratch):
    [last] = scratch.glob("journal/*/1")
    last.with_name("2").write_text(last.read_text()[:40])
    assert retry() == (expected(), ["2"])


def test_the_hash_of_a_row_tells_nulls_apart_and_takes_any_column(spark):
    rows = spark.sql(
        "SELECT *, map(1, n) AS `a.b` FROM VALUES ('x', NULL, 1), (NULL, 'x', 1), ('x', NULL, 2), "
        "('x', NULL, 1) AS t(first, second, n)"
    ).drop("n")
    hashes = resuming._hashes(rows.toArrow().to_struct_array().combine_chunks()).tolist()
    assert len(set(hashes)) == 3
    assert hashes[0] == hashes[3]


def test_a_trace_follows_values_and_not_identities():
    def holding(value):
        def recursive():
            return value, recursive

        return recursive

    text = "ab" * 2
    assert traced("", [text, text]) == traced("", [text, "".join(["ab", "ab"])])
    assert list({0, 8}) != list({8, 0})
    assert traced("", {0, 8}) == traced("", {8, 0})
    assert traced("", holding(np.ones(2))) == traced("", holding(np.ones(2)))
    steps = [holding(np.ones(2)), holding(np.zeros(2)), partial(max, 1), partial(max, 2), itemgetter("a")]
    assert len({traced("", step) for step in [*steps, itemgetter("b")]}) == 6
