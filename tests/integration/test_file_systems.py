import secrets

import pyarrow as pa
import pytest

from spark_rec import pipeline
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError
from spark_rec.spark.io.files import Location
from tests.data.conftest import raw_rows
from tests.integration.promises import EVENTS, LISTS, job, pairs
from tests.storage.killing import kill_a_rollback_at_every_step, kill_at_every_step


@pytest.fixture(params=["hdfs", "s3"])
def root(request, spark):
    return Location(spark, f"{request.getfixturevalue(request.param)}/{secrets.token_hex(4)}")


def current(spark, output, name="recommendations"):
    """The table, found as docs/operations.md tells a reader to."""
    run = max(each.name for each in (output / name).children()).split("-", 2)[2]
    return spark.read.parquet(f"{output}/_runs/{run}/{name}")


def test_a_job_reads_publishes_and_serves_from_its_saved_model(spark, root):
    events, output = root / "events.csv", root / "out"
    events.write_text("user,item\n" + "".join(f"{user},{item}\n" for user, item in EVENTS))
    pipeline.recommend(spark, job(events, output))
    assert pairs(current(spark, output)) == [(str(user), item) for user, item in LISTS]

    again = {"model.path": str(output / "model"), "recommend.top_n": 2, "output.table": f"t{root.name}"}
    pipeline.recommend(spark, job(events, output, **again))
    assert len(lists := pairs(current(spark, output))) == 5
    assert pairs(spark.table(f"t{root.name}")) == lists
    assert "tests-secret-key" not in "".join(
        (each / "recommendations/_manifest.json").read_text() for each in (output / "_runs").children("2*")
    )


@pytest.mark.parametrize("source", ["parquet", "orc", "csv", "json"])
def test_every_file_is_read_by_its_own_columns(spark, root, source):
    def rows():
        scan = read_table(spark, str(root), InputSettings()).scan(["user", "item", "shop"])
        found = pa.concat_tables(raw_rows(scan)).select(["user", "item", "shop"]).to_pydict()
        return sorted(zip(*found.values(), strict=True))

    def write(folder, row, names):
        frame = spark.createDataFrame([row], names).coalesce(1)
        frame.write.format(source).options(header=True, escape='"').save(f"{root}/{folder}")

    write("shop=007", ("ann", "two\nlines"), ["user", "item"])
    write("shop=a b", ("pen", "bob"), ["item", "user"])
    assert rows() == [("ann", "two\nlines", "007"), ("bob", "pen", "a b")]
    write("shop=9", ("cy", "ink"), ["user", "item_id"])
    with pytest.raises(DataError, match="shop=9"):
        rows()


@pytest.mark.parametrize("scenario", [kill_at_every_step, kill_a_rollback_at_every_step])
def test_a_kill_between_any_two_steps(spark, root, monkeypatch, scenario):
    assert scenario(spark, str(root), monkeypatch) > 3
