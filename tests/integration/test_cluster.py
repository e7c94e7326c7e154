"""Jobs on a standalone cluster give local mode's tables, also when they lose an executor or their driver."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.cluster import end_tree, standalone
from spark_rec.models import REGISTRY
from tests.integration.submitting import ROOT, lists_in, local_lists, submitted
from tests.samples import random_ratings

FEW = {"model.rank": 8, "model.iterations": 2}
MODELS = {
    "baseline": {"model.iterations": 2},
    "item-knn": {},
    "biased-mf": FEW,
    "bpr": FEW,
    "trust-svd": FEW | {"input.links": "links"},
    "tucker": FEW | {"input.context": ["mood"]},
    "fm": FEW | {"input.items": "items"},
    "auto": {"model.members": [{"name": "ials", "settings": {"rank": 8, "iterations": 2}}, {"name": "ease"}]},
    "ials": {"model.rank": 8, "model.iterations": 16},
}
# The journal of ials has three entries when its blocks are built, and one more for every five iterations.
TRAINING = 4


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # As on a machine whose image tells BLAS to use all of its cores.
    with standalone(tmp_path_factory.mktemp("cluster"), {"OPENBLAS_NUM_THREADS": "2"}) as started:
        yield started


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("jobs"), np.random.default_rng(0)
    ratings = random_ratings(200, 60).rename(columns={"value": "rating"})
    ratings.assign(mood=rng.choice(["calm", "busy"], len(ratings))).to_parquet(folder / "ratings")
    pd.DataFrame(rng.integers(200, size=(600, 2)), columns=["user", "friend"]).to_parquet(folder / "links")
    pd.DataFrame({"item": range(60), "genre": rng.choice(list("abc"), 60)}).to_parquet(folder / "items")
    return folder


def keys_of(name, folder):
    own = {
        key: str(folder / value) if key in ("input.links", "input.items") else value
        for key, value in MODELS[name].items()
    }
    common = {"input.path": str(folder / "ratings"), "engine.mode": "rounds", "engine.blocks": 2}
    return common | {"model.name": name, "report.enabled": False} | own


def checkpoints(output):
    return len(list(output.glob("_runs/*/journal/*/*")))


@pytest.fixture(scope="module")
def application(cluster, folder):
    """Every model in one application. An executor is killed while the last one trains. Gives the log."""
    jobs = {"single": keys_of("ials", folder) | {"engine.mode": "single"}}
    jobs |= {name: keys_of(name, folder) for name in MODELS}
    jobs = {
        name: keys | {"output.path": str(folder / name), "output.run_id": "night"}
        for name, keys in jobs.items()
    }
    (folder / "jobs.json").write_text(json.dumps(jobs))
    program = Path(__file__).with_name("cluster_jobs.py")
    with submitted(cluster, folder / "log", program, folder / "jobs.json") as driver:
        driver.until(lambda: checkpoints(folder / "ials") >= TRAINING)
        assert "Training ials:" not in driver.log.read_text().partition("Starting job ials")[2]
        end_tree(cluster.executors()[0])
        return driver.finish()


@pytest.fixture(scope="module")
def undisturbed(spark, folder):
    return local_lists(spark, keys_of("ials", folder), folder / "undisturbed")


def test_every_family_is_tried():
    families = {name: path.split(".")[2] for name, path in REGISTRY.items()}
    assert {families[name] for name in MODELS} == set(families.values())


@pytest.mark.parametrize("name", [name for name in MODELS if name != "ials"])
def test_rounds_give_the_table_of_local_mode(spark, application, folder, name, tmp_path):
    local = local_lists(spark, keys_of(name, folder), tmp_path)
    assert name in set(local["source"])
    assert_frame_equal(lists_in(folder / name), local, check_exact=True)


def test_a_single_task_gives_the_table_of_local_mode(application, folder, undisturbed):
    assert_frame_equal(lists_in(folder / "single"), undisturbed, check_exact=True)


def test_an_executor_killed_during_training_changes_nothing(cluster, application, folder, undisturbed):
    assert len(cluster.executor_logs("app-*-0000")) == 3
    assert_frame_equal(lists_in(folder / "ials"), undisturbed, check_exact=True)


def test_libraries_stay_within_the_one_core_of_a_task(application):
    [line] = re.findall(r'\[\{"blas.*', application)
    assert json.loads(line) == [{"blas": 1, "arrow": 1}] * 2


def test_a_run_that_lost_its_driver_resumes(cluster, folder, undisturbed, tmp_path):
    output = tmp_path / "out"
    settings = [word for pair in keys_of("ials", folder).items() for word in ("--set", "{}={}".format(*pair))]
    job = ROOT / "jobs" / "recommend.py", *settings, "--output", output, "--run-id", "night"
    with submitted(cluster, tmp_path / "lost", *job) as driver:
        driver.until(lambda: checkpoints(output) >= TRAINING)
    assert "Training ials:" not in driver.log.read_text()

    with submitted(cluster, tmp_path / "retry", *job) as driver:
        log = driver.finish()
    assert "Resumed from the last checkpoint" in log
    assert_frame_equal(lists_in(output), undisturbed, check_exact=True)
    assert not list(output.rglob("rdd-*"))
