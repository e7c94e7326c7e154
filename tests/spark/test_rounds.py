import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyspark.errors import PythonException
from pyspark.sql import functions as F

from spark_rec.data.readers.columnar import frame_scan
from spark_rec.engine.dataflow import all_reduce, exchange, map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import Size
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError
from spark_rec.spark.execution import serialization as cells
from spark_rec.spark.execution.plan import plan_rounds
from spark_rec.spark.execution.rounds import RoundsEngine
from spark_rec.spark.execution.runner import Runner


def held(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def opened(spark, mode, blocks=3):
    runner = Runner(spark, EngineSettings(mode=mode, blocks=blocks))
    source, _, _ = runner.read_rows(frame_scan(spark.range(20, numPartitions=2)))
    runner.lay_out(Size(20, 20, 20), 1)
    return runner, source


def sums_by_block(engine, source):
    return map_blocks(
        lambda table: int(table.ids.to_numpy().sum()),
        build_table(engine, source, lambda chunk: Table(chunk["id"].combine_chunks())),
    )


def test_values_survive_being_cut_into_cells_and_shuffled(monkeypatch):
    monkeypatch.setattr(cells, "CELL_BYTES", 100)
    messages = [cells.Message(block, 1, 0, list(range(500 * block))) for block in range(3)]
    rows = pa.Table.from_batches(cells.pack(messages, 3))
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
    assert len(rows) > 30
    assert sorted(cells.unpack(shuffled.to_batches(7))) == messages


def test_packing_keeps_nothing_alive():
    def pack():
        return sum(map(len, cells.pack([cells.Message(0, 1, 0, bytes(5 << 20))])))

    assert pack() == 21
    tracemalloc.start()
    pack()
    left, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert left < 1 << 20


@pytest.mark.parametrize("blocks", [1, 5, 64])
def test_each_block_has_a_partition_of_its_own(spark, blocks):
    keys = spark.createDataFrame([(key,) for key in cells.partition_keys(blocks)], "key int")
    assert [row[0] for row in keys.select(F.pmod(F.hash("key"), F.lit(blocks))).collect()] == list(
        range(blocks)
    )


def test_independent_exchanges_share_a_round_and_unused_steps_are_dropped():
    engine = RoundsEngine(None, 2, 0)
    start = engine.index()
    map_blocks(print, start)
    rounds, _ = plan_rounds([map_blocks(max, all_reduce(start), all_reduce(map_blocks(abs, start))).content])
    assert len(rounds) == 2
    assert print not in [function for each_round in rounds for _, function, _ in each_round.steps]


@pytest.mark.parametrize("mode", ["single", "rounds"])
def test_programs_pass_values_on_and_leave_the_session_as_it_was(spark, mode):
    def rotate(engine, sums):
        inboxes = exchange(
            map_blocks(lambda block, part: {(block + 1) % 3: part}, engine.index(), sums["nested"][0])
        )
        return inboxes.collect(), sums["nested"][0].collect()

    before = held(spark), spark.conf.getAll
    runner, source = opened(spark, mode)
    with runner:
        sums = runner.run(lambda engine: {"nested": [sums_by_block(engine, source)]})
        inboxes, parts = runner.run(rotate, sums)
    assert sum(parts) == 190
    assert inboxes == [{2: parts[2]}, {0: parts[0]}, {1: parts[1]}]
    assert (held(spark), spark.conf.getAll) == before


@pytest.mark.parametrize("mode", ["single", "rounds"])
@pytest.mark.parametrize("error", [DataError, PythonException])
def test_a_failure_reaches_the_caller_and_leaves_nothing_cached(spark, mode, error):
    def fail(engine, source):
        sums = sums_by_block(engine, source)
        if error is DataError:
            raise DataError(f"the sum is {sums.total()}")
        return map_blocks(lambda part: part // 0, sums).collect()

    before = held(spark)
    runner, source = opened(spark, mode)
    with pytest.raises(error, match=r"the sum is 190|ZeroDivisionError"), runner:
        runner.run(fail, source)
    assert held(spark) == before


def test_a_stored_value_is_not_shuffled_again(spark):
    runner, source = opened(spark, "rounds")
    with runner:
        sums = runner.run(sums_by_block, source)
        doubled = map_blocks(lambda part: 2 * part, sums)
        query = sums.engine.session.adopt(sums.engine._chain([doubled.content]))
        plan = query._jdf.queryExecution().executedPlan().toString()
    assert plan.count("Exchange") == plan.count("Sort") == 0


def test_many_checkpoints_keep_neither_old_frames_nor_growing_estimates(spark):
    def loop(engine, source):
        first = second = sums_by_block(engine, source)
        for _ in range(6):
            first, second = map_blocks(max, all_reduce(first), second), map_blocks(min, first, second)
            engine.checkpoint()
        return first

    before = held(spark)
    runner, source = opened(spark, "rounds", blocks=2)
    with runner:
        result = runner.run(loop, source)
        assert result.collect() == [190 * 2**5] * 2
        assert len(held(spark) - before) == 2
        stats = result.content.store.checkpoint.frame._jdf.queryExecution().optimizedPlan().stats()
        assert int(str(stats.sizeInBytes())) < 2**64


def test_with_a_checkpoint_folder_values_outlast_the_cache_and_their_files_are_removed(spark, tmp_path):
    spark.sparkContext.setCheckpointDir(str(tmp_path))
    try:
        runner, source = opened(spark, "rounds")
        with runner:
            sums = runner.run(sums_by_block, source)
            for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
                if rdd.getCheckpointFile().isPresent():
                    rdd.unpersist(True)
            assert list(tmp_path.glob("*/rdd-*"))
            assert all_reduce(sums).collect() == [190] * 3
        assert not list(tmp_path.glob("*/rdd-*"))
    finally:
        spark.sparkContext._jsc.setCheckpointDir(None)
