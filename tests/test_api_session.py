"""What the Python API does to the caller's session, how long its results last, and how it sizes a call."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pyspark import RDD
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import spark_rec as sr
from spark_rec.spark.execution import runner
from spark_rec.spark.execution.stores import NOTES, read_chunks
from spark_rec.spark.execution.workers import task_threads
from spark_rec.spark.io.scan import Scan
from spark_rec.spark.types import types_of
from tests.samples import two_tastes
from tests.test_api import rows_of

pytestmark = pytest.mark.plain_session


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(two_tastes().rename(columns={"value": "rating"}))


def stored(spark):
    """Unlike `getPersistentRDDs`, this keeps no RDD alive."""
    return {info.id() for info in spark.sparkContext._jsc.sc().getRDDStorageInfo()}


def visible_state(spark):
    context, sessions = spark.sparkContext, spark._jvm.org.apache.spark.sql.classic.SparkSession
    return (
        spark.conf.getAll,
        (context.pythonExec, dict(context.environment), context.getCheckpointDir()),
        (SparkSession.getActiveSession(), sessions.getDefaultSession().get().sessionUUID(), RDD.toDF),
        spark.range(9).repartition("id")._jdf.queryExecution().executedPlan().nodeName(),
    )


def test_threads_share_a_session_and_a_model_and_never_show_their_settings(spark, ratings):
    def lists(model, top_n):
        return rows_of(model.recommend(top_n))

    plain = visible_state(spark)
    with ThreadPoolExecutor() as pool:
        engines = [{"mode": "rounds", "blocks": 2}, {"mode": "single"}]
        fits = [pool.submit(sr.Popular().fit, ratings, engine=engine) for engine in engines]
        while not all(fit.done() for fit in fits):
            assert visible_state(spark) == plain
            time.sleep(0.05)
        with fits[0].result() as first, fits[1].result() as second:
            one, three, other = pool.map(lists, [second, second, first], [1, 3, 3])
    assert visible_state(spark) == plain
    assert three == other
    assert one == [row for row in three if row[2] == 1] != []


def test_the_scan_has_the_callers_views_functions_cache_and_time_zone(spark):
    caller, calls = spark.newSession(), spark.sparkContext.accumulator(0)
    caller.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    caller.udf.register("counted", lambda number: calls.add(1) or number % 3, "long")
    caller.range(6).createTempView("numbers")
    events = caller.sql(
        "SELECT counted(id) user, hour(timestamp_seconds(3600 * id)) item FROM numbers"
    ).cache()
    expected = rows_of(events.select("item"))
    with sr.Popular().fit(events) as model:
        assert rows_of(model.items.select("item")) == expected == [(hour,) for hour in range(9, 15)]
        assert calls.value == 6
        lists = model.recommend()
        lists.createTempView("lists")
        assert lists.sparkSession is caller
        assert caller.sql("SELECT * FROM lists JOIN numbers ON user = id").count() == 12
    events.unpersist()


def test_one_scan_can_have_settings_of_its_own(spark, tmp_path):
    (tmp_path / "lines").write_text("123456789\n" * 300)
    rows = spark.read.text(str(tmp_path)).where("value != ''")
    settings = {"spark.sql.files.maxPartitionBytes": "1000"}
    scan = Scan(rows, types_of(rows.schema), settings=settings)
    store = read_chunks(scan, 1, lambda table: (None, len(table)), True)
    counts = store.fetch([NOTES])[NOTES]
    store.checkpoint.release()
    assert (len(counts), sum(counts), rows.rdd.getNumPartitions()) == (3, 300, 1)


def test_a_result_lasts_until_its_last_reference_or_its_models_release(spark, ratings):
    before = stored(spark)
    with sr.Popular().fit(ratings) as model:
        kept = model.recommend(2)
        expected, copy, others = rows_of(kept), kept.localCheckpoint(), stored(spark)
        derived = model.recommend(2).where("rank > 0")
        model.recommend(2).createOrReplaceTempView("kept_lists")
        needed = stored(spark)
        results = [model.recommend(2, users=ratings.select("user")) for _ in range(2)]
        assert (len(needed - others), len(stored(spark) - needed)) == (2, 2)
        del results
        for _ in range(600):
            if stored(spark) <= needed:
                break
            time.sleep(0.1)
        assert stored(spark) <= needed
        assert rows_of(derived) == rows_of(spark.table("kept_lists")) == rows_of(kept) == expected
    spark.catalog.dropTempView("kept_lists")
    assert stored(spark) - before == {copy._jdf.logicalPlan().rdd().id()}
    assert rows_of(copy) == expected
    for use in (kept.collect, lambda: kept.write, lambda: ratings.join(kept, "user")):
        with pytest.raises(sr.ConfigError, match="released with its model"):
            use()
    assert "rank" in repr(kept)


def test_each_call_is_sized_by_its_own_tables_and_lists(spark, ratings, tmp_path, monkeypatch, caplog):
    def laid_out(call):
        caplog.clear()
        with caplog.at_level(logging.INFO, runner.log.name):
            return call(), [record.args[:2] for record in caplog.records if record.name == runner.log.name]

    many = spark.range(15_000).select(
        (F.col("id") % 1500 + 1000).alias("user"), (F.hash("id") % 20).alias("item")
    )
    many = many.withColumn("rating", F.lit(5.0))
    pairs = many.withColumn("user", F.col("user") % 100)
    with sr.IALS(rank=2, iterations=1).fit(ratings, engine={"blocks": 1}) as small:
        small.save(tmp_path / "model")
        expected = rows_of(small.recommend(3, ratings=many).select("user", "rank", "item"))
        predicted = rows_of(small.predict(pairs))
    monkeypatch.setattr(runner, "machine_memory", lambda: 1 << 20)
    with sr.load(spark, tmp_path / "model") as model:
        earlier, layouts = laid_out(model.recommend)
        assert layouts == []
        lists, layouts = laid_out(lambda: model.recommend(3, ratings=many))
        assert layouts == [("rounds", 2)]
        assert rows_of(lists.select("user", "rank", "item")) == expected
        predictions, layouts = laid_out(lambda: model.predict(pairs))
        assert (layouts, rows_of(predictions)) == ([("rounds", 2)], predicted)
        assert laid_out(lambda: model.similar_items(1000))[1] == [("rounds", 1)]
        later, layouts = laid_out(model.recommend)
        assert (layouts, rows_of(later)) == ([], rows_of(earlier))


@pytest.mark.parametrize(("cpus", "threads"), [(None, 1), ("0.5", 1), ("1.5", 1), ("2.0", 2), ("4", 4)])
def test_a_task_has_a_thread_for_each_whole_cpu(cpus, threads):
    assert task_threads(SimpleNamespace(conf={"spark.task.cpus": cpus})) == threads
