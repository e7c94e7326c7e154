"""A task that Spark runs again. Only this module's session makes a second attempt."""

import pytest

from spark_rec.engine.dataflow import all_reduce, map_blocks
from tests.spark.test_rounds import opened, sums_by_block

pytestmark = [pytest.mark.slow, pytest.mark.plain_session({"spark.master": "local[2,2]"})]


@pytest.mark.parametrize("mode", ["single", "rounds"])
def test_a_retried_task_counts_once(spark, mode, tmp_path):
    def fail_once(block, part):
        if block == 1 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("lost")
        return part

    def program(engine, source):
        return all_reduce(map_blocks(fail_once, engine.index(), sums_by_block(engine, source))).collect()

    runner, source = opened(spark, mode)
    with runner:
        assert runner.run(program, source) == [190] * 3
    assert (tmp_path / "failed").exists()
