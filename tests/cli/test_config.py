"""Everything that is refused or answered before Spark starts."""

import subprocess
import sys
from pathlib import Path

import pytest

from spark_rec.cli import main
from spark_rec.config import load_job
from spark_rec.models import REGISTRY

ROOT = Path(__file__).parents[2]
JOB = ["recommend", "--input", "in.csv", "--output", "out"]


@pytest.fixture
def refusal(capsys, monkeypatch):
    monkeypatch.setattr(
        "spark_rec.spark.session.builder.open_session", lambda *_: pytest.fail("Spark was started")
    )
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        printed = capsys.readouterr()
        assert "Traceback" not in printed.err
        return stop.value.code, printed.out + printed.err

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*JOB, "--set", "model.rnak=8"], "Did you mean model.rank?"),
        ([*JOB, "--set", "rank=8"], "Did you mean model.rank?"),
        ([*JOB, "--set", "recomend.top_n=8"], "Did you mean recommend.top_n?"),
        ([*JOB, "--set", "input.columns.usr=id"], "Did you mean input.columns.user?"),
        ([*JOB, "--set", "output=x"], "Did you mean output.path?"),
        ([*JOB, "--set", "engine.mode=round"], "Did you mean rounds?"),
        ([*JOB, "--set", "model.rank=0"], "model.rank cannot be"),
        ([*JOB, "--set", "model.reg=nan"], "model.reg cannot be"),
        ([*JOB, "--set", "model.rank"], "key=value"),
        ([*JOB, "--top-n", "many"], "recommend.top_n cannot be"),
        ([*JOB, "--model", "iasl"], "Did you mean ials?"),
        ([*JOB, "missing.toml"], "Cannot read the job file"),
        ([*JOB, str(ROOT / "spark_rec/demo/ratings.csv")], "Ratings go after --input"),
        (JOB[:3], "needs --output"),
        (["predict", *JOB[1:]], "needs --pairs"),
        (["evaluate", *JOB[1:3], "--metric", "rmse", "--model", "ials"], "only ranks"),
        (["recomend"], "No such command"),
    ],
)
def test_bad_usage_exits_2_with_a_remedy(refusal, arguments, message):
    code, printed = refusal(*arguments)
    assert code == 2
    assert message in printed


def test_flags_beat_set_which_beats_the_file(tmp_path):
    file = tmp_path / "job.toml"
    file.write_text(
        "\ufeffseed = 1\n[recommend]\ntop_n = 3\nfallback = false\n"
        '[spark]\nui.enabled = false\n"executor.cores" = 2',
        newline="\r\n",
    )
    job = load_job(str(file), ["seed=2", "recommend.top_n=4", "spark.a.b=true"], {"seed": "3"})
    assert (job.seed, job.recommend.top_n, job.recommend.fallback) == (3, 4, False)
    assert job.spark == {"spark.ui.enabled": "false", "spark.executor.cores": "2", "spark.a.b": "true"}


@pytest.mark.parametrize("path", ["2024.10", "2024-01-02", "007", "true", "a=b c#d", "s3a://bucket/x"])
def test_a_path_stays_as_typed(path):
    assert load_job(None, [f"input.path={path}"]).input.path == path


def test_set_reads_toml():
    job = load_job(
        None, ["input.scale=[1, 5]", "input.columns={user = 'a'}", "input.separator=';'", "model.reg=1e-2"]
    )
    assert (job.input.scale, job.input.columns.user, job.input.separator) == ((1, 5), "a", ";")
    assert job.models(["ials"])[0].reg == 0.01


def test_models_lists_every_model_and_one_models_keys(refusal):
    assert all(name in refusal("models")[1] for name in REGISTRY)
    assert "model.cg_steps" in refusal("models", "ials")[1]


@pytest.mark.parametrize(
    ("module", "needless"),
    [("cli", {"pyspark", "numba", "pandas", "rich"}), ("pipeline", {"optuna", "scipy.special", "rich"})],
)
def test_help_and_the_jobs_wait_for_no_needless_import(module, needless):
    code = f"import sys, spark_rec.{module}; print({needless} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
