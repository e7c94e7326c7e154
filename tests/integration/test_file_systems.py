import secrets

import pytest

from spark_rec import pipeline
from spark_rec.spark.io.files import Location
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


@pytest.mark.parametrize("scenario", [kill_at_every_step, kill_a_rollback_at_every_step])
def test_a_kill_between_any_two_steps(spark, root, monkeypatch, scenario):
    assert scenario(spark, str(root), monkeypatch) > 3
