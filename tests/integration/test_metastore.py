import pytest

from spark_rec.errors import ConfigError
from spark_rec.storage.sinks.catalog import ParquetTable
from tests.integration.promises import Promises, Target
from tests.storage.tiny import publish


@pytest.fixture
def target(spark, tmp_path):
    spark.sql("CREATE DATABASE IF NOT EXISTS shop")
    return Target(spark, tmp_path)


class TestParquetTable(Promises):
    hooks = [(ParquetTable, "_point_at")]


def test_a_folder_with_punctuation_stays_text(target, tmp_path):
    target.folder = tmp_path / "it's 100% $HOME #1"
    for text in ("first", "second"):
        run_id = target.publish({"text": [text]})
        assert target.read("text") == [(text,)]
        assert target.sink().run_id() == run_id
    target.folder = tmp_path / "out[1]"
    with pytest.raises(ConfigError, match="glob"):
        target.publish({"text": ["third"]})
    assert target.read("text") == [("second",)]


def test_a_missing_connector_is_refused_before_any_work(target):
    with pytest.raises(ConfigError, match="connector"):
        target.sink(format="delta").check()


def test_jobs_without_the_table_never_prune_its_run(spark, target, tmp_path):
    publish(spark, str(tmp_path), "pinned", keep=1, **target.output)
    for night in ("second", "third"):
        publish(spark, str(tmp_path), night, keep=1)
    assert target.read("text") == [("pinned",)]
