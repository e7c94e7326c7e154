"""An output folder as release 0.1.0 wrote it. These files never change: every release must work with them.

With the variable SHOP set to the folder `output-1`, the release ran:

    spark-rec recommend job.toml --run-id 2026-01-01 --set seed=1
    spark-rec recommend job.toml --run-id 2026-01-02 --set seed=2
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.runs.local import LocalLocation
from tests.storage.test_scheduling import check, undo
from tests.storage.tiny import entries

STORED = Path(__file__).parent / "output-1"


@pytest.fixture
def out(tmp_path, monkeypatch):
    shop = shutil.copytree(STORED, tmp_path / "shop", symlinks=True)
    monkeypatch.setenv("SHOP", str(shop))
    return shop / "out"


def recommend(spark, job_file, *settings):
    return pipeline.recommend(spark, load_job(str(job_file), settings))


def lists_in(output):
    return pd.read_parquet(output / "recommendations").sort_values(["user", "rank"], ignore_index=True)


def published_runs(output):
    return {manifest_in(LocalLocation(output / name))["run_id"] for name in ("recommendations", "model")}


def test_it_verifies_and_rolls_back(out):
    assert "published from the run 2026-01-02" in check(out)
    assert "displaced by another run" in check(out, "2026-01-01")
    undo(out)
    assert published_runs(out) == {"2026-01-01"}
    assert "published from the run 2026-01-01" in check(out)


def test_a_retry_of_its_run_does_nothing(spark, out):
    runs = entries(out / "_runs")
    assert not recommend(spark, STORED / "job.toml", "output.run_id=2026-01-02", "seed=2")
    assert entries(out / "_runs") == runs


def test_its_model_serves_the_same_lists(spark, out):
    keys = [f"input.path={STORED / 'events.csv'}", f"output.path={out}", "recommend.top_n=2"]
    pipeline.recommend(spark, load_job(None, [f"model.path={out / 'model'}", *keys]))
    assert len(published_runs(out)) == 2
    assert_frame_equal(lists_in(out), lists_in(STORED / "out"), atol=1e-2)


def test_its_job_file_trains_the_same_model_and_publishes_over_it(spark, out):
    manifest = recommend(spark, out / "model" / "job.toml", "output.run_id=2026-01-03", "output.keep=2")
    assert_frame_equal(lists_in(out), lists_in(STORED / "out"), atol=1e-4)
    assert {"users in the model", "rows in the input"} <= {gate["gate"] for gate in manifest["gates"]}
    assert published_runs(out) == {"2026-01-03"}
    assert [run[:10] for run in entries(out / "_runs")] == ["2026-01-02", "2026-01-03", "_ledger"]
    undo(out)
    assert published_runs(out) == {"2026-01-02"}
