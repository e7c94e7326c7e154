import pytest

from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import ConfigError, DataError
from tests.integration.promises import CopyPromises, Target
from tests.integration.sessions import documented, jars, session


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    local = {
        "spark.jars": ",".join(jars("iceberg")),
        "spark.sql.catalog.lake.warehouse": str(folder / "lake"),
    }
    with session(folder, documented("iceberg.toml") | local) as opened:
        opened.sql("CREATE NAMESPACE lake.shop")
        yield opened


@pytest.fixture
def target(spark, tmp_path):
    target = Target(spark, tmp_path)
    target.name, target.format = f"lake.{target.name}", "iceberg"
    return target


class TestIcebergTable(CopyPromises):
    pass


def test_the_owners_partitioning_lasts_and_old_rows_go(spark, target):
    target.publish({"text": ["old"]})
    spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
        spark._jsparkSession, target.name
    ).updateSpec().addField("text").commit()
    target.publish({"text": ["a", "b"]})
    target.publish({"text": ["b", "c"]})
    assert target.read("text") == [("b",), ("c",)]
    assert spark.table(f"{target.name}.partitions").count() == 2


def test_the_tables_folder_is_no_input(spark, target):
    target.publish({"user": [1], "item": [2]})
    folder = f"{spark.conf.get('spark.sql.catalog.lake.warehouse')}/shop/{target.name.split('.')[-1]}"
    with pytest.raises(DataError, match="table:catalog"):
        read_table(spark, folder, InputSettings())


def test_the_format_must_be_named(target):
    with pytest.raises(ConfigError, match=r"Set output\.format"):
        target.sink(format=None).check()
