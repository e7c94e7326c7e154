import pytest

from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import ConfigError
from tests.integration.promises import CopyPromises, Target
from tests.integration.sessions import documented, jars, metastore, session


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    local = {"spark.jars": ",".join(jars("delta")), "spark.databricks.delta.snapshotPartitions": "1"}
    with session(folder, documented("delta.toml") | metastore(folder) | local) as opened:
        opened.sql("CREATE DATABASE shop")
        yield opened


@pytest.fixture
def target(spark, tmp_path):
    target = Target(spark, tmp_path)
    target.format = "delta"
    return target


class TestDeltaTable(CopyPromises):
    pass


def test_a_folder_as_output_and_as_input_has_only_its_latest_rows(spark, target, tmp_path):
    target.name = f"delta.`{tmp_path}/lake/lists`"
    target.sink().check()
    CopyPromises().test_a_copy_that_fails_halfway_changes_nothing(target)
    table = read_table(spark, f"{tmp_path}/lake/lists", InputSettings())
    assert table.scan(list(table.types)).frame.collect() == [("second",)]


def test_a_folder_of_other_files_is_left_alone(target, tmp_path):
    (tmp_path / "theirs.parquet").touch()
    target.name = f"delta.`{tmp_path}`"
    with pytest.raises(ConfigError, match="did not make it"):
        target.sink().check()


def test_a_table_is_not_taken_for_one_of_another_format(target):
    target.publish({"text": ["old"]})
    with pytest.raises(ConfigError, match=r"output\.format=delta"):
        target.sink(format=None).check()
