"""What a report says, and what it must never hold."""

import itertools
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec import environment
from spark_rec.config import load_job
from spark_rec.dataset.feedback import Feedback, above_middle
from spark_rec.models import model_class
from spark_rec.report import charts
from spark_rec.report.page import run_page
from spark_rec.report.samples import UserSampler
from spark_rec.storage.saved import describe
from tests.local import Local
from tests.report.pages import Parsed, evaluated, hostile_page, page_of
from tests.samples import two_tastes

ROWS = two_tastes()


@pytest.fixture(scope="module")
def compared():
    return evaluated(ROWS, 'evaluate.models=["ials", "biased-mf"]', "model.iterations=4", "model.patience=2")


def test_an_evaluation_shows_its_figures(compared):
    evaluation, _ = compared
    text = Parsed(page_of(*compared)).text
    for result in evaluation.results.values():
        for estimate in result.estimates.values():
            assert f"{estimate.value:.4f}" in text
            assert estimate.low is None or f"{estimate.low:.4f} to {estimate.high:.4f}" in text
    for metric, pick in (("ndcg@10", max), ("rmse", min)):
        values = {label: own[metric] for label, own in evaluation.items() if metric in own}
        assert f"{pick(values, key=values.get)} has the best {metric}: {pick(values.values()):.4f}" in text
    for heading in ("against coverage", "rmse by history size", "on the validation slice", "Sample users"):
        assert heading in text


@pytest.mark.parametrize(
    ("p", "verdict"), [(1e-5, "is clear (p < 0.001)"), (0.3, "could be chance (p = 0.3)")]
)
def test_a_lead_is_only_called_clear_when_it_is(compared, monkeypatch, p, verdict):
    evaluation, job = compared
    monkeypatch.setattr(evaluation, "differences", [replace(each, p=p) for each in evaluation.differences])
    assert Parsed(page_of(evaluation, job)).text.count(verdict) == 2


def test_autos_search_is_shown_best_first(compared, monkeypatch):
    evaluation, job = compared
    scores = [("pmf", {}, 0.9), ("nmf", {"rank": 8}, 0.85), ("pmf", {"reg": 0.5}, 0.8)]
    search = {
        "purpose": "ratings",
        "metric": "rmse",
        "reason": "It won.",
        "trials": [{"model": model, "settings": own, "score": score} for model, own, score in scores],
        "chosen": [{"model": "pmf", "settings": {"reg": 0.5}, "weight": 1.0}],
        "score": 0.8,
    }
    notes = {"auto": [search], "members": [{"model": "pmf", "training": {"losses": [1.0, 0.5]}}]}
    monkeypatch.setitem(evaluation.results, "ials", replace(evaluation.results["ials"], notes=notes))
    text = Parsed(page_of(evaluation, job)).text
    assert "It won. pmf chosen reg=0.5" in text
    assert "ials: pmf on the training rows" in text
    assert "All 3 trials pmf reg=0.5 0.8000 nmf rank=8 0.8500 pmf 0.9000" in text


@pytest.mark.parametrize(
    "settings",
    [
        ['evaluate.metrics=["rmse"]', "model.name=baseline"],
        ['evaluate.metrics=["auc"]', "model.name=popular"],
        ['evaluate.metrics=["gini@3"]', "model.name=popular", "evaluate.split=k-fold"],
        ["model.name=item-knn", "evaluate.split=users"],
        ["model.name=user-knn", "model.rank_by=rating", 'evaluate.metrics=["mae"]'],
        ["model.name=auto", 'evaluate.metrics=["ndcg@3"]'],
        ["model.name=auto", 'evaluate.metrics=["rmse"]'],
    ],
)
def test_any_metrics_and_split_make_a_page(settings):
    evaluation, job = evaluated(ROWS, *settings)
    text = Parsed(page_of(evaluation, job)).text
    assert all(f"{value:.4f}" in text for own in evaluation.values() for value in own.values())
    assert "Sample users" in text


@pytest.mark.parametrize(
    ("table", "title"),
    [({}, "A trained model: popular"), ({"predictions": {"rows": 7}}, "Predictions by popular")],
)
def test_a_run_shows_what_its_side_tables_lost(table, title):
    fitted = Local(model_class("popular")(), ROWS, links=[(0, 0), (0, 1), (1, 999)])
    fitted.side_data.counts["input.links"]["skipped"] = {"no user": {"rows": 3, "samples": [", 8"]}}
    settings = load_job(None).model_dump(mode="json")
    manifest = {
        "model": describe(fitted.trained),
        "settings": settings,
        "notes": {},
        "input": None,
        "seconds": {},
    }
    text = Parsed(
        run_page(
            manifest | table | {"run_id": "first"},
            UserSampler(1, 0).of_run(fitted.trained, fitted.seen, fitted.side_data, table),
        )
    ).text
    assert all(part in text for part in (title, "self links1", "input.linksno user3 , 8"))
    assert ("Sample users" in text) == (not table)


def test_a_scale_around_zero_and_the_settings_are_spelled_as_users_write_them():
    feedback = Feedback("ratings", (-2.0, 2.0), above_middle(-2, 2))
    settings = "model.name=baseline", 'evaluate.metrics=["rmse", "mae"]', "tune.minutes=1500"
    text = Parsed(
        page_of(*evaluated(ROWS.assign(value=ROWS["value"] - 3), *settings, feedback=feedback))
    ).text
    assert all(part in text for part in ("liked above 0 ", 'metrics=["rmse", "mae"]', "minutes=1500"))


def test_no_sample_users_means_no_ids():
    rows = ROWS.assign(user=[f"person-{user}" for user in ROWS["user"]])
    assert "person-" in page_of(*evaluated(rows, "model.name=popular"))
    assert "person-" not in page_of(*evaluated(rows, "model.name=popular", users=0))


def test_users_text_stays_text():
    page, texts = hostile_page("http://127.0.0.1:1")
    parsed = Parsed(page)
    assert all(text in parsed.text for text in texts)
    assert not parsed.tags & {"script", "img", "iframe"}
    assert {value for name, value in parsed.attributes if name in ("src", "href", "onerror")} == {"data:,"}


def test_no_secret_is_shown(monkeypatch):
    monkeypatch.setenv("DATABASE", "from-the-environment")
    monkeypatch.setattr(environment, "_hidden", {})
    monkeypatch.setattr(environment, "_written", {})
    settings = [
        "model.name=popular",
        "input.path=jdbc:postgresql://db/shop?password=hunter2",
        "spark.hadoop.fs.s3a.secret.key=hunter3",
        "spark.app.name=${DATABASE}",
    ]
    # The page cuts this title in the middle of its secret.
    items = pd.DataFrame({"item": range(40), "title": "x" * 98 + " https://me:hunter4444444@host"})
    page = page_of(*evaluated(ROWS, *settings, items=items))
    assert "hunter" not in page
    assert "from-the-environment" not in page
    assert all(kept in page for kept in ("password=***", "${DATABASE}", "https://me:***@host"))


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 6)), min_size=1, max_size=5), st.booleans()
)
def test_an_axis_holds_its_values_with_a_few_distinct_ticks(values, whole):
    axis = charts.ChartAxis.over("", values, whole)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8


def test_labels_of_close_points_do_not_overlap_or_leave_the_frame():
    series = [charts.Series(str(n), n, [charts.Point(0.5, 0.01 * n)]) for n in range(4)]
    axis = charts.ChartAxis.over("", [0, 1])
    places = [(side, y) for *_, side, y in charts.Plot(axis, axis, series).labels()]
    assert all(a[0] != b[0] or abs(a[1] - b[1]) >= 7 for a, b in itertools.combinations(places, 2))
    assert all(85 <= y <= 100 for _, y in places)
