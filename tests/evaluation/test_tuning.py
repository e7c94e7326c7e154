import json
import signal
import subprocess
import sys
import tomllib
from itertools import islice
from statistics import median
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field

import spark_rec as sr
from spark_rec import IALS, Baseline, Popular, pipeline
from spark_rec.config import load_job
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError
from spark_rec.evaluation.job_file import job_text
from spark_rec.evaluation.settings import EvaluateSettings, TuneSettings
from spark_rec.evaluation.tuning import Tuner, plan_tuning
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import Rules
from spark_rec.model_selection.folds import EvaluationInputs
from spark_rec.model_selection.search import Budget, TrialResult, best_trial
from spark_rec.model_selection.space import Space, fixed_settings, search_space
from spark_rec.model_selection.splitting import Splitter
from spark_rec.model_selection.tpe import Study
from spark_rec.models import REGISTRY, model_class
from spark_rec.pipeline.tuning import check_tuning, tune
from spark_rec.ranges import Among, Around, Between, ranges_of
from tests.local import STARS, Local, cells, extra_tables, history, situated
from tests.samples import random_ratings, two_tastes

ROWS = random_ratings(60, 40)
BOWL = Space({"x": FloatDistribution(-5, 5)}, {"x": 4.0})


def tuned(model, rows=ROWS, study=None, blocks=2, seed=0, split=None, rules=None, **settings):
    settings, engine = TuneSettings(**settings), ThreadEngine(blocks, 1 << 30)
    tuner = Tuner(settings, EvaluateSettings(split=split), seed, study)
    inputs = EvaluationInputs(history(rows), None, extra_tables(), rules or Rules())
    *_, last = tuner.search(
        lambda program, *args: program(engine, *args), *plan_tuning(model, settings), inputs
    )
    return last


class Bowl:
    """Lowest at x = 1. It notes what it is asked, and dies in one trial."""

    def __init__(self, path=None, dies=None):
        self.study, self.dies, self.tried, self.finished = (
            Study(BOWL, Metric("rmse"), 0, {}, path),
            dies,
            [],
            0,
        )

    def __call__(self, settings, lags):
        if len(self.tried) == self.dies:
            raise SystemExit
        self.tried.append(settings["x"])
        if settings["x"] < -3:
            raise ConfigError("diverged")
        if lags(value := abs(settings["x"] - 1)):
            return TrialResult(None, value)
        self.finished += 1
        return TrialResult(value, value)

    def run(self, **budget):
        return list(self.study.run(self, Budget(**budget)))[-1]


def test_the_search_starts_at_the_defaults_and_prunes_on_its_way_down():
    bowl = Bowl()
    trials = bowl.run(trials=25)
    assert (bowl.tried[0], trials[0].result.score, len(trials)) == (4, 3, 25)
    # Half of all blind trials would miss by more than 2.5.
    assert best_trial(trials, True).result.score < median(abs(x - 1) for x in bowl.tried[10:]) < 1.5
    pruned = sum(trial.result.score is None for trial in trials)
    assert pruned == 25 - bowl.finished > sum(x < -3 for x in bowl.tried) > 0


def test_where_higher_is_better_the_lower_trials_are_pruned():
    tried = []

    def objective(settings, lags):
        tried.append((value := settings["x"], lags(value)))
        return TrialResult(None if lags(value) else value, value)

    list(Study(BOWL, Metric("ndcg", 10), 0, {}, None).run(objective, Budget(trials=15)))
    for at, (value, lagged) in enumerate(tried):
        complete = [earlier for earlier, pruned in tried[:at] if not pruned]
        assert lagged == (len(complete) >= 6 and value < median(complete))
    assert any(lagged for _, lagged in tried)


def test_a_budget_in_minutes_ends_the_search():
    assert len(tuned(Baseline(), minutes=1e-9).trials) == 1


@pytest.mark.parametrize("dies", [0, 8])
def test_a_killed_study_goes_on_as_if_it_had_not_been(tmp_path, dies):
    whole, first, second = Bowl(), Bowl(path := tmp_path / "a?b.study", dies), Bowl(path)
    with pytest.raises(SystemExit):
        first.run(trials=12)
    path.write_bytes(path.read_bytes() + b'{"op_code":5,"wor')
    assert second.run(trials=12) == whole.run(trials=12) == Bowl(path, dies=0).run(trials=12)
    assert first.tried + second.tried == whole.tried


def test_a_study_in_use_and_a_foreign_file_are_left_alone(tmp_path):
    first = Bowl(path := tmp_path / "a.study")
    next(running := first.study.run(first, Budget()))
    with pytest.raises(ConfigError, match="Another tune"):
        Bowl(path).run()
    running.close()
    path.write_text("my notes")
    with pytest.raises(ConfigError, match="not a study"):
        Bowl(path).run()
    assert path.read_text() == "my notes"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": ROWS.assign(value=ROWS["value"].to_numpy()[::-1])}, "the data"),
        ({"model": Baseline(iterations=2)}, "the model"),
        ({"metric": "mae"}, "tune.metric"),
        ({"split": "per-user"}, "the split"),
        ({"seed": 1}, "seed"),
    ],
)
def test_a_study_resumes_only_for_the_same_data_and_settings(tmp_path, change, cause):
    job = {"model": Baseline(), "study": tmp_path / "a.study"}
    tuned(**job, trials=1)
    with pytest.raises(ConfigError, match=f"differs from this job in .*{cause}"):
        tuned(**job | change, trials=2)
    assert len(tuned(**job, rows=ROWS[::-1], blocks=3, trials=2).trials) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"top_n": 3}),
        ({}, {"exclude_seen": False}),
        ({"deny": [1]}, {"deny": [2]}),
        ({"allow": [1, 2]}, {}),
    ],
    ids=str,
)
def test_a_study_resumes_only_for_the_same_lists(tmp_path, first, second):
    job, local = {"model": IALS(rank=2, iterations=1), "study": tmp_path / "a.study"}, Local(Popular(), ROWS)
    tuned(**job, rules=local.rules(**first), trials=1)
    with pytest.raises(ConfigError, match=f"differs from this job in recommend.{min(first | second)}"):
        tuned(**job, rules=local.rules(**second), trials=1)
    assert len(tuned(**job, rules=local.rules(**first, top_n=20), blocks=3, trials=2).trials) == 2


def test_a_stored_study_resumes_however_it_words_the_same_rows(tmp_path):
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((80, 50)) < 0.3)
    rows = pd.DataFrame({"user": user, "item": item, "value": rng.integers(1, 6, len(user)) * 1.0})
    rows["time"] = 1.7e9 + rng.integers(0, 500, len(user)) * 3600
    job = {"model": IALS(rank=2, iterations=1), "rows": rows, "study": (path := tmp_path / "a.study")}
    tuned(**job, trials=1)
    stored = {
        "the data": [
            [16693592624125411686, 918660125390782839],
            "Feedback(kind='ratings', scale=(1.0, 5.0), like_at=3.5, half_life=None, now=None)",
        ],
        "the split": "time, holding out the rows after 2023-11-28 03:13:20 UTC",
    }
    records = [json.loads(line) for line in path.read_text().splitlines()]
    [identity] = [record["user_attr"]["identity"] for record in records if "user_attr" in record]
    identity.update(stored)
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    assert len(tuned(**job, trials=2).trials) == 2


def test_the_rows_that_evaluate_tests_on_have_no_say():
    [sides] = Splitter.of(ThreadEngine(1, 1), history(ROWS), EvaluateSettings(), 0).splits()
    held = cells(sides.history.training(sides.test))
    spoiled = ROWS.assign(value=[1.0 if (u, i) in held else value for u, i, value in ROWS.to_numpy()])
    assert tuned(Baseline(), spoiled, trials=4) == tuned(Baseline(), trials=4)


@pytest.mark.parametrize("split", [None, "users", "k-fold"])
def test_given_settings_stay_and_the_others_are_no_worse_than_the_defaults(split):
    found = tuned(IALS(rank=2), two_tastes(), split=split, trials=3)
    assert found.model.rank == 2
    assert "rank" not in found.best.settings
    assert fixed_settings(found.model) == {"rank": 2, **found.best.settings}
    assert found.best.result.score >= found.trials[0].result.score > 0


def test_ranges_follow_the_defaults_and_the_bounds():
    class Knobs(Popular):
        rank: Annotated[int | None, Around(4)] = Field(None, ge=1, le=20)
        share: Annotated[float, Between(0, 2)] = Field(0.5, le=1)
        floor: Annotated[float | None, Between(1, 2)] = None
        kind: Annotated[str, Among(("b",))] = "a"
        rate: Annotated[float, Around(2, when=lambda model: model.kind == "b")] = 1.0
        unused: Annotated[float | None, Around(2)] = None

    space = search_space(Knobs(), Knobs(rank=10))
    assert space.defaults == {"rank": 10, "share": 0.5, "kind": "a"}
    assert space.distributions == {
        "rank": IntDistribution(3, 20, log=True),
        "share": FloatDistribution(0, 1),
        "floor": FloatDistribution(1, 2, log=True),
        "kind": CategoricalDistribution(["a", "b"]),
    }
    for model, message in ((Popular(), "no settings to tune"), (Baseline(reg=1), "left to tune")):
        with pytest.raises(ConfigError, match=message):
            search_space(model, model)


@pytest.mark.parametrize("name", [name for name in REGISTRY if ranges_of(model_class(name))])
def test_every_model_accepts_the_ends_of_its_ranges_and_starts_at_its_defaults(name):
    records, kind = history(situated(ROWS, ["day"])).records(ThreadEngine(1, 1 << 30)), model_class(name)
    side_data = extra_tables(links=[(0, 1), (1, 2)], context=["day"]).blocks(records)
    data = Dataset.of(records, STARS, side_data).with_side_data(kind.uses)
    space = search_space(kind(), filled := kind().with_defaults(data))
    assert kind(**space.defaults).with_defaults(data) == filled
    for key, each in space.distributions.items():
        for value in getattr(each, "choices", None) or (each.low, each.high):
            assert getattr(kind(**space.defaults | {key: value}), key) == value


def test_a_job_file_repeats_the_job_without_its_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_KEY", "from-the-environment")
    keys = {
        "input.path": 'a "b"\n[model]\\ü.csv',
        "input.columns.user": "007",
        "input.scale": [1, 5],
        "spark.executor.memory": "4g",
        "spark.hadoop.fs.s3a.access.key": "${LAKE_KEY}",
        "seed": 7,
    }
    secrets = {
        "spark.hadoop.fs.s3a.secret.key": "hunter2",
        "input.links": "jdbc:postgresql://localhost/shop?password=hunter2",
        "input.items": "s3a://me:hunter2@bucket/${LAKE_KEY}",
    }
    job = load_job(None, [], keys | secrets | {"model.name": "bpr", "tune.trials": 3, "output.run_id": "a"})
    text = job_text(job, "ials", {"reg": 0.1 + 0.2, "alpha": None}, "One\nseed = 1")
    assert "hunter2" not in text
    assert "from-the-environment" not in text
    assert all(key in text.partition("\n\n")[0] for key in secrets)
    (file := tmp_path / "job.toml").write_text(text)
    assert load_job(str(file)) == load_job(None, [], keys | {"model.name": "ials", "model.reg": 0.1 + 0.2})


def test_a_job_file_that_tune_did_not_write_is_left_alone(tmp_path):
    (file := tmp_path / "nightly.toml").write_text("seed = 1\n")
    with pytest.raises(ConfigError, match="not written by tune"):
        check_tuning(load_job(None, [f"tune.output={file}"]))


def test_recommend_takes_the_job_file_and_the_test_table_is_never_opened(spark, tmp_path):
    ROWS.rename(columns={"value": "rating"}).to_parquet(path := tmp_path / "ratings.parquet")
    keys = {"input.path": str(path), "model.name": "baseline", "evaluate.test": str(tmp_path / "missing")}
    found = tune(spark, load_job(None, [], keys | {"tune.trials": 2, "tune.output": str(tmp_path / "new")}))
    job = load_job(str(tmp_path / "new" / "tuned.toml"), [f"output.path={tmp_path}/out"])
    assert job.models() == [found.model]
    pipeline.recommend(spark, job)
    assert len(pd.read_parquet(tmp_path / "out" / "recommendations")) == 600


@pytest.mark.slow
def test_python_s_tune_gives_the_same_model_in_rounds(spark):
    ratings = spark.createDataFrame(ROWS.rename(columns={"value": "rating"}))
    options = {"trials": 2, "split": "per-user", "engine": {"mode": "rounds", "blocks": 2}}
    found = sr.tune(Baseline(iterations=1), ratings, **options)
    assert found == tuned(Baseline(iterations=1), trials=2, split="per-user").model


@pytest.mark.slow
def test_the_command_resumes_after_sigkill(tmp_path):
    two_tastes().rename(columns={"value": "rating"}).to_csv(tmp_path / "ratings.csv", index=False)
    command = [sys.executable, "-m", "spark_rec", "tune", "--input", "ratings.csv", "--trials", "5"]
    command += ["--set", "model.rank=2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert len(list(islice((line for line in process.stderr if " Trial " in line), 2))) == 2
        process.send_signal(signal.SIGKILL)
    assert tomllib.loads((tmp_path / "tuned.toml").read_text())["model"]["rank"] == 2
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Resuming tuned.study after 2 trials" in done.stderr
    assert done.stderr.count(" Trial ") == 3
    assert "5 trials" in done.stdout
