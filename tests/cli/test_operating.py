"""Whole jobs as a scheduler runs them: run ids, gates, secrets, a kill and a full disk."""

import json
import os
import signal
import subprocess
import sys

import pytest
from pandas.testing import assert_frame_equal

from spark_rec import environment, pipeline
from spark_rec.config import load_job
from spark_rec.errors import ConfigError, GateError, SparkRecError
from tests.cli.test_pipeline import lists_in
from tests.cli.test_processes import CLEAN, ROOT, manifest_of, run
from tests.samples import two_tastes

RATINGS = two_tastes().rename(columns={"value": "rating"})
# Dies once the first name has reached its new run, where the second used to be left behind.
KILLED_BETWEEN_NAMES = """
import os, pathlib, signal, sys
from spark_rec.cli import main

replace = pathlib.Path.replace

def replace_then_die(link, target):
    replace(link, target)
    if target.parent.name == "out" and str(target.readlink()).startswith("_runs/second"):
        os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.replace = replace_then_die
main(sys.argv[1:])
"""


@pytest.fixture
def job(tmp_path):
    RATINGS.to_parquet(tmp_path / "ratings.parquet")
    (file := tmp_path / "job.toml").write_text(
        f"input.path = '{tmp_path}/ratings.parquet'\noutput.path = '{tmp_path}/out'\nmodel.name = 'popular'\n"
    )
    return file


def recommend(spark, job, *settings):
    return pipeline.recommend(spark, load_job(str(job), settings))


def test_a_run_id_a_collapse_and_secrets(spark, job, tmp_path, monkeypatch):
    for name in ("_hidden", "_written"):
        monkeypatch.setattr(environment, name, {})
    monkeypatch.setenv("PLACE", "hush-hush")
    (place := tmp_path / "hush-hush").mkdir()
    RATINGS.to_parquet(place / "ratings.parquet")
    output = tmp_path / "out"
    settings = [f"input.path={tmp_path}/${{PLACE}}/ratings.parquet", "spark.x=${PLACE}", "output.run_id=a"]
    recommend(spark, job, *settings)
    assert manifest_of(output)["run_id"] == "a"
    files = [file for file in output.rglob("*") if file.is_file()]
    assert {"job.toml", "_report.html"} <= {file.name for file in files}
    assert not [file for file in files if b"hush-hush" in file.read_bytes()]
    pinned = load_job(str(output / "model" / "job.toml"))
    assert (pinned.input.path, pinned.output.run_id) == (f"{place}/ratings.parquet", None)

    monkeypatch.setenv("PLACE", "rotated")
    assert recommend(spark, job, *settings) == {}
    with pytest.raises(ConfigError, match=r"recommend\.top_n was not set and is now 3"):
        recommend(spark, job, *settings, "recommend.top_n=3")

    RATINGS.query("user < 20").to_parquet(tmp_path / "ratings.parquet")
    with pytest.raises(GateError, match="fell from 60 in the run a to 20"):
        recommend(spark, job)
    # A failed join keeps every row and every user.
    RATINGS.assign(item=RATINGS["item"].clip(upper=15)).to_parquet(tmp_path / "ratings.parquet")
    with pytest.raises(GateError, match=r"items in the input .* fell from 40 in the run a to 16"):
        recommend(spark, job)
    assert lists_in(output)["user"].nunique() == 60


@pytest.mark.slow
def test_a_request_for_nobody_gives_an_empty_table(spark, job, tmp_path):
    recommend(spark, job)
    (tmp_path / "nobody.csv").write_text("user\n")
    recommend(spark, job, f"recommend.users={tmp_path}/nobody.csv")
    assert lists_in(tmp_path / "out").empty


@pytest.mark.slow
def test_a_metric_under_its_floor_stops_the_run(spark, job, tmp_path):
    with pytest.raises(GateError, match=r"ndcg@10 is 0\.\d+ on held-out rows"):
        recommend(spark, job, "gates.metrics=['ndcg@10 >= 0.95']")
    assert not (tmp_path / "out" / "recommendations").exists()
    recommend(spark, job, "gates.metrics=['ndcg@10 >= 0.01']")
    gate = manifest_of(tmp_path / "out")["gates"][0]
    assert gate["gate"] == "ndcg@10"
    assert 0.01 < gate["value"] < 0.95


@pytest.mark.slow
def test_sigkill_between_two_names_then_verify_and_rollback_with_no_java(spark, job, tmp_path):
    output = tmp_path / "out"

    def published():
        names = ("recommendations", "model")
        return [json.loads((output / name / "_manifest.json").read_text())["run_id"] for name in names]

    def operate(*arguments):
        return run("spark-rec", *arguments, JAVA_HOME=str(tmp_path))

    recommend(spark, job, "output.run_id=first")
    command = [sys.executable, "-c", KILLED_BETWEEN_NAMES, "recommend", job, "--run-id", "second"]
    with (tmp_path / "log").open("w") as log:
        code = subprocess.call(command, env=CLEAN, cwd=ROOT, stderr=log, timeout=600)
    assert code == -signal.SIGKILL, (tmp_path / "log").read_text()
    assert published() == ["second", "second"]
    assert len(lists_in(output)) == 600
    assert operate("verify", job, "--run-id", "second").returncode == 0
    assert recommend(spark, job, "output.run_id=second") == {}

    assert "from the run first" in operate("rollback", output).stdout
    assert published() == ["first", "first"]
    assert operate("verify", "--output", output, "--run-id", "second").returncode == 4


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_table(spark, job, small_disk):
    settings = [f"output.path={small_disk}/out", "report.enabled=false"]
    recommend(spark, job, *settings)
    before, runs = lists_in(small_disk / "out"), sorted((small_disk / "out" / "_runs").iterdir())
    free = os.statvfs(small_disk)
    (small_disk / "ballast").write_bytes(bytes((free.f_bavail - 2) * free.f_frsize))
    with pytest.raises(SparkRecError, match="A disk is full"):
        recommend(spark, job, *settings, "recommend.top_n=3")
    assert_frame_equal(lists_in(small_disk / "out"), before)
    assert sorted((small_disk / "out" / "_runs").iterdir()) == runs
    (small_disk / "ballast").unlink()
    recommend(spark, job, *settings, "recommend.top_n=3")
    assert len(lists_in(small_disk / "out")) == 180
