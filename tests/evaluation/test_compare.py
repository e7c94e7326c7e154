from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import spark_rec as sr
from spark_rec import IALS, Baseline, ItemKNN, Popular
from spark_rec.console.evaluation import print_evaluation
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.evaluation.compare import compare, plan_comparison
from spark_rec.evaluation.settings import EvaluateSettings
from spark_rec.model_selection.folds import EvaluationInputs
from spark_rec.model_selection.settings import Split
from tests.local import EVENTS, STARS, Local, extra_tables, history, situated
from tests.samples import random_ratings, two_tastes

SMALL = IALS(rank=2, iterations=3)
ROWS = two_tastes(120)
ROWS["time"] = np.random.default_rng(0).permutation(len(ROWS)).astype(float)
TRAIN, TEST = ROWS[ROWS["time"] % 4 > 0], ROWS[ROWS["time"] % 4 == 0]


def evaluate(models, rows=ROWS, test=None, feedback=STARS, blocks=2, context=(), **settings):
    settings = EvaluateSettings(**settings)
    given = history(situated(rows, context), feedback)
    held = None if test is None else history(situated(test, context), feedback)
    inputs, plan = (
        EvaluationInputs(given, held, extra_tables(context=context)),
        plan_comparison(models, settings.metrics),
    )
    return compare(ThreadEngine(blocks, 1 << 30), plan, inputs, settings, 0)


def recalls(model, k):
    lists, liked = Local(model, TRAIN).lists(k), TEST[TEST["value"] > 3.5].groupby("user")["item"].agg(set)
    return pd.Series({user: len(items & set(lists[user])) / len(items) for user, items in liked.items()})


def test_intervals_and_paired_tests_are_student_s():
    result = evaluate([Popular(), SMALL], TRAIN, TEST, metrics=["recall@3"])
    ours, popular = recalls(SMALL, 3), recalls(Popular(), 3)
    estimate = result.results["ials"].estimates["recall@3"]
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    [found], expected = result.differences, stats.ttest_rel(ours, popular)
    assert (found.model, found.other, found.p) == (
        "ials",
        "popular",
        pytest.approx(expected.pvalue, rel=1e-6, abs=0),
    )
    assert (found.estimate.low, found.estimate.high) == pytest.approx(expected.confidence_interval())


def test_the_interval_of_rmse_is_that_of_a_bootstrap_over_users():
    estimate = evaluate([Baseline()], TRAIN, TEST, metrics=["rmse"]).results["baseline"].estimates["rmse"]
    squares = (Local(Baseline(), TRAIN).predict(TEST)["prediction"] - TEST["value"].to_numpy()) ** 2
    users = squares.groupby(TEST["user"].to_numpy()).agg(["sum", "size"]).to_numpy()
    sums = users[np.random.default_rng(0).integers(len(users), size=(4000, len(users)))].sum(axis=1)
    low, high = np.quantile(np.sqrt(sums[:, 0] / sums[:, 1]), [0.025, 0.975])
    assert estimate.high - estimate.low == pytest.approx(high - low, rel=0.07)


def test_a_model_does_not_differ_from_itself():
    result = evaluate([Baseline(), Baseline()], metrics=["rmse"])
    assert list(result) == ["baseline", "baseline (2)"]
    assert [(each.estimate.value, each.p) for each in result.differences] == [(0, 1)]


def test_a_history_size_has_the_figures_of_its_users_alone():
    train = TRAIN[(TRAIN["user"] >= 60) | (TRAIN.groupby("user").cumcount() < TRAIN["user"] % 4)]
    metrics = ["rmse", "ndcg@5", "auc", "coverage@5", "gini@5", "novelty@5", "diversity@5"]
    result = evaluate([Baseline()], train, TEST, metrics=metrics)
    sizes = TEST["user"].map(train.groupby("user").size()).fillna(0)
    for group, (low, high) in {"0": (0, 0), "1-4": (1, 4), "5-19": (5, 19)}.items():
        own = TEST[sizes.between(low, high)]
        found = {name: result.results["baseline"].by_history[name][group] for name in metrics}
        assert found == pytest.approx(Local(Baseline(), train).measure(own, *metrics))
        assert result.history_sizes[group] == own["user"].nunique()


@pytest.mark.parametrize("kind", get_args(Split))
def test_tastes_beat_popularity_on_every_split(kind):
    result = evaluate([SMALL], split=kind, metrics=["ndcg@5"])
    assert result.split.startswith(kind)
    assert result["ials"]["ndcg@5"] > 1.3 * result["popular"]["ndcg@5"]
    assert result.counts["cold_rows"] == 0
    assert kind != "k-fold" or result.counts["test_rows"] == len(ROWS)


def test_blocks_without_test_users_change_nothing():
    rows = random_ratings(6, 12, 0.7)
    metrics = ["rmse", "ndcg@3", "auc", "gini@3", "novelty@3", "diversity@3"]
    one, many = (evaluate([Baseline()], rows, blocks=blocks, metrics=metrics) for blocks in (1, 16))
    assert many["baseline"] == pytest.approx(one["baseline"])


def test_each_test_row_is_scored_in_its_context():
    class Weekly(Baseline):
        uses = frozenset({"context"})

        def scores(self, trained, users, items, contexts):
            stars = map_blocks(
                lambda days: np.array([5.0 if day == "Sun" else 1.0 for day in days.to_pylist()]), contexts
            )
            return map_blocks(lambda found: (found, found > 0), stars)

    def rows(pairs):
        days = [(*pair, stars, day) for pair in pairs for day, stars in (("Sun", 5.0), ("Sat", 4.0))]
        return pd.DataFrame(days, columns=["user", "item", "value", "day"])

    train, test = rows([(1, "a"), (2, "a"), (2, "b")]), rows([(1, "b")])
    result = evaluate([Weekly()], train, test, context=["day"], metrics=["mae", "recall@1"])
    assert result["baseline"] == {"mae": 1.5, "recall@1": 1}


def test_the_references_stand_beside_the_models():
    def columns(models, metrics):
        return [(label, list(values)) for label, values in evaluate(models, metrics=metrics).items()]

    assert columns([SMALL, ItemKNN()], ["rmse", "NDCG"]) == [
        ("ials", ["ndcg@10"]),
        ("item-knn", ["rmse", "ndcg@10"]),
        ("popular", ["ndcg@10"]),
        ("baseline", ["rmse"]),
    ]
    assert [label for label, _ in columns([SMALL], [])] == ["ials", "popular"]
    assert columns([ItemKNN()], [])[-1] == ("baseline", ["rmse", "mae"])
    with pytest.raises(ConfigError, match="predicts ratings"):
        plan_comparison([SMALL], ["rmse"])


def test_a_half_life_leaves_the_baseline_as_it_is():
    fading = evaluate([ItemKNN()], feedback=replace(STARS, half_life=100.0), metrics=["rmse"])
    assert fading["baseline"] == evaluate([Baseline()], metrics=["rmse"])["baseline"]


def test_one_user_has_no_interval_and_an_empty_list_no_novelty():
    rows = pd.DataFrame({"user": [1, 1], "item": ["a", "b"]})
    result = evaluate([Popular()], rows[:1], rows[1:], EVENTS, metrics=["ndcg", "novelty", "gini", "auc"])
    assert result == {"popular": {"ndcg@10": 0}}
    assert result.results["popular"].estimates["ndcg@10"].low is None


def test_too_little_to_measure_is_refused():
    with pytest.raises(DataError, match="too small"):
        evaluate([SMALL], ROWS[:1])
    with pytest.raises(DataError, match="No test row is a like"):
        evaluate([SMALL], TRAIN, TEST.assign(value=1.0))


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"split": "k-fold", "folds": 2}], ids=str)
def test_rounds_give_the_figures_of_one_process(spark, split):
    options = {"metrics": ["rmse", "ndcg@5", "auc", "gini@5", "diversity@5"], **split}
    ratings = spark.createDataFrame(ROWS.rename(columns={"value": "rating", "time": "timestamp"}))
    found = sr.evaluate(Baseline(iterations=1), ratings, engine={"mode": "rounds", "blocks": 2}, **options)
    expected = evaluate([Baseline(iterations=1)], **options)
    assert (found, found.split, found.differences) == (expected, expected.split, expected.differences)


def test_the_tables_name_the_split_and_show_intervals_and_tests(capsys):
    result = evaluate([SMALL], split="latest", metrics=["ndcg@5", "gini@5"])
    print_evaluation(result)
    text, estimate = capsys.readouterr().out, result.results["ials"].estimates["ndcg@5"]
    assert "Split: latest, holding out the latest 20% of each user's items" in text
    assert f"{estimate.value:.4f} ({estimate.low:.4f} to {estimate.high:.4f})" in text
    assert "<0.001" in text
    assert "5-19" in text
