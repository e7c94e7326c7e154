"""Where reports go, through the jobs themselves."""

import json
import logging

import duckdb
import pandas as pd
import pytest

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.errors import ConfigError
from spark_rec.report.page import MARK
from spark_rec.report.reporter import Reporter
from tests.report.pages import Parsed, evaluated
from tests.samples import two_tastes


@pytest.fixture(scope="module")
def evaluation():
    return evaluated(two_tastes(), "model.name=popular")[0]


@pytest.fixture
def report(spark, evaluation, tmp_path, monkeypatch):
    """Reports the evaluation from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def write(*settings):
        job = load_job(None, settings)
        Reporter(spark, job.report, 0).evaluated(evaluation, job.model_dump(mode="json"), {})

    return write


def test_each_evaluation_gets_a_new_file_and_says_where(report, tmp_path, caplog):
    report("report.enabled=false")
    assert not list(tmp_path.iterdir())
    with caplog.at_level(logging.INFO, "spark_rec"):
        report()
        report()
    files = list((tmp_path / "spark-rec-reports").iterdir())
    assert sorted(caplog.messages) == sorted(f"Report: {file}" for file in files)
    assert len(files) == 2


def test_only_an_earlier_report_is_replaced(report, tmp_path):
    file = tmp_path / "page.html"
    file.write_text(MARK + "yesterday")
    report(f"report.path={file}")
    assert "Models side by side" in file.read_text()
    file.write_text("<!doctype html>mine")
    with pytest.raises(ConfigError, match="is not a report"):
        report(f"report.path={file}")
    assert file.read_text() == "<!doctype html>mine"
    with pytest.raises(ConfigError, match=r"report\.path .* \.html"):
        report("report.path=reports/")


def test_a_report_that_cannot_be_written_only_warns(report, tmp_path, caplog):
    (tmp_path / "spark-rec-reports").write_text("mine")
    report()
    assert "Could not write the report" in caplog.text


@pytest.mark.parametrize("mode", ["single", pytest.param("rounds", marks=pytest.mark.slow)])
def test_a_run_publishes_its_report_beside_the_table(spark, tmp_path, mode):
    rows = two_tastes().rename(columns={"value": "rating"})
    (tmp_path / "ratings.csv").write_text(rows.to_csv(index=False) + "3,,5\n")
    films = pd.DataFrame({"item": range(40), "title": [f"Film {n}." for n in range(40)]})
    films.to_csv(tmp_path / "films.csv", index=False)
    settings = [
        *(f"input.path={tmp_path}/ratings.csv", f"input.items={tmp_path}/films.csv"),
        *(f"output.path={tmp_path}/out", f"report.path={tmp_path}/copy.html"),
        *(
            "model.name=ials",
            "model.iterations=2",
            "report.sample_users=60",
            f"engine.mode={mode}",
            "engine.blocks=2",
        ),
    ]
    pipeline.recommend(spark, load_job(None, settings))

    folder = tmp_path / "out" / "recommendations"
    page = (folder / "_report.html").read_text()
    assert page == (tmp_path / "copy.html").read_text()
    text, table = Parsed(page).text, pd.read_parquet(folder)
    manifest = json.loads((folder / "_manifest.json").read_text())
    assert manifest["run_id"] in text
    distinct, share = table["item"].nunique(), table["item"].value_counts().max() / table["user"].nunique()
    figures = manifest["recommendations"]
    assert (figures["distinct_items"], figures["top_item_share"]) == (distinct, share)
    assert f"hold {distinct} distinct items, and the top item is in {share:.1%} of the lists" in text
    assert "input.pathno item1" in text
    assert all(f"Film {item}. because of Film" in text for item in table["item"])
    counted = duckdb.sql(f"SELECT count(*) FROM '{folder}/*.parquet'").fetchall()[0][0]
    assert spark.read.parquet(str(folder)).count() == counted == len(table) == 600
