import numpy as np
import pytest
from pyspark.ml.evaluation import RankingEvaluator

from spark_rec import IALS, Baseline, Popular
from spark_rec.errors import ConfigError
from spark_rec.metrics import ranking_metrics
from spark_rec.metrics.definitions import Metric
from tests.local import EVENTS, Local
from tests.samples import as_dense, random_ratings

# Popularity falls from a to e, so a new user's list is (a, b, c, d, e).
LADDER = [(user, item) for count, item in enumerate("edcba", 1) for user in range(count)]


def test_a_hand_computed_list():
    test = [(99, item) for item in "acde"]
    names = [f"{name}@3" for name in ("precision", "recall", "map", "ndcg", "mrr", "hit_rate")]
    expected = [2 / 3, 1 / 2, 5 / 9, 1.5 / (1.5 + 1 / np.log2(3)), 1, 1]
    assert list(Local(Popular(), LADDER, EVENTS).measure(test, *names).values()) == pytest.approx(expected)


def test_a_hit_just_past_the_cutoff_counts_for_nothing():
    values = Local(Popular(), LADDER, EVENTS).measure([(99, "c")], "ndcg@2", "mrr@2", "mrr@3", "precision@10")
    assert values == pytest.approx({"ndcg@2": 0, "mrr@2": 0, "mrr@3": 1 / 3, "precision@10": 0.1})


def test_a_user_who_gets_no_list_counts_as_zero():
    """User 0 has seen the whole catalog."""
    assert Local(Popular(), LADDER, EVENTS).measure([(99, "a"), (0, "new")], "ndcg@3") == {"ndcg@3": 0.5}


def test_only_likes_are_relevant():
    fitted = Local(Popular(), [(*row, 5.0) for row in LADDER])
    test = [(98, "a", 1.0), (98, "b", 5.0), (99, "a", 2.0)]
    assert fitted.measure(test, "mrr@5", "recall@2") == {"mrr@5": 0.5, "recall@2": 1}


def test_errors_are_pooled_over_all_rows_with_the_cold_ones():
    fitted = Local(Baseline(reg=0), [(1, "a", 2.0), (1, "b", 4.0), (2, "c", 3.0)])
    test = [(2, "a", 2.0), (2, "b", 5.0), (1, "c", 3.0), (7, "b", 1.0)]
    assert fitted.measure(test, "rmse", "mae") == pytest.approx({"rmse": (10 / 4) ** 0.5, "mae": 1})


def test_hand_computed_variety():
    """Users 4 and 99 get (b, c) and (a, b). Of 5 users, 5 have seen a, 4 b and 3 c."""
    values = Local(Popular(), LADDER, EVENTS).measure(
        [(4, "e"), (99, "e")], "coverage@2", "gini@2", "novelty@2", "diversity@2"
    )
    assert values == pytest.approx(
        {
            "coverage@2": 3 / 5,
            # The items are listed 0, 0, 1, 1 and 2 times, which differ by 20 over all 25 ordered pairs.
            "gini@2": 20 / (2 * 25 * 0.8),
            "novelty@2": (0 + 2 * np.log2(5 / 4) + np.log2(5 / 3)) / 4,
            "diversity@2": 1 - (3 / np.sqrt(4 * 3) + 4 / np.sqrt(5 * 4)) / 2,
        }
    )


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ([(99, "a", 5.0), (99, "c", 5.0)], (4 + 3) / 8),
        ([(99, "e", 5.0)], 0.5 / 5),  # level with f
        ([(99, "a", 5.0), (99, "new", 5.0)], 0.5),
        ([(99, "b", 5.0), (99, "a", 1.0)], 1),  # a is neither liked nor unseen
        ([(3, "d", 5.0), (99, "a", 5.0)], (2 / 3 + 1) / 2),  # user 3 has seen a and b
    ],
)
def test_hand_computed_auc(test, expected):
    rows = [(*row, 5.0) for row in [*LADDER, (0, "f")]]
    assert Local(Popular(), rows).measure(test, "auc") == pytest.approx({"auc": expected})


def halves(users=60, items=40):
    rows = random_ratings(users, items)[["user", "item"]]
    held = np.random.default_rng(1).random(len(rows)) < 0.25
    return rows[~held], rows[held]


@pytest.mark.parametrize(("blocks", "memory"), [(1, 1 << 30), (3, 20_000)])
def test_auc_and_variety_equal_their_plain_formulas(blocks, memory):
    train, test = halves()
    fitted = Local(IALS(rank=4, iterations=3), train, EVENTS, blocks, task_memory=memory)
    seen, held = as_dense(train) > 0, test.groupby("user")["item"].agg(list)
    scores = fitted.users["factors"] @ fitted.items["factors"].T
    cosines = (seen.T * 1.0 @ seen) / np.sqrt(np.outer(seen.sum(0), seen.sum(0)))
    aucs, tops = [], np.argsort(np.where(seen, np.inf, -scores)[held.index])[:, :5]
    for user, items in held.items():
        others = np.setdiff1d(np.flatnonzero(~seen[user]), items)
        aucs.append((scores[user, items][:, None] > scores[user, others]).mean())
    times = np.bincount(tops.ravel(), minlength=40)
    expected = {
        "auc": np.mean(aucs),
        "coverage@5": (times > 0).mean(),
        "gini@5": np.abs(times[:, None] - times).mean() / (2 * times.mean()),
        "novelty@5": -np.log2(seen.mean(0))[tops].mean(),
        "diversity@5": 1 - np.mean([(cosines[np.ix_(top, top)].sum() - 5) / 20 for top in tops]),
    }
    # A longer list for another metric changes none of them.
    found = fitted.measure(test, *expected, "ndcg@8")
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_sampled_users_and_audiences_stay_close_to_the_exact_figures(monkeypatch):
    train, test = halves(1500, 30)
    fitted = Local(IALS(rank=4, iterations=2), train, EVENTS)
    monkeypatch.setattr(ranking_metrics, "_AUDIENCE", 1500)
    exact = fitted.measure(test, "auc", "diversity@5")
    monkeypatch.setattr(ranking_metrics, "_AUDIENCE", 200)
    monkeypatch.setattr(ranking_metrics, "_AUC_CELLS", 1)
    sampled = fitted.measure(test, "auc", "diversity@5")
    assert all(0 < abs(sampled[name] - exact[name]) < 0.02 for name in exact)


def test_spark_s_ranking_evaluator_agrees(spark):
    train, test = halves()
    fitted = Local(IALS(rank=4, iterations=3), train, EVENTS)
    lists, held = fitted.lists(5), test.groupby("user")["item"].agg(list)
    rows = [([float(i) for i in lists[user]], [float(i) for i in items]) for user, items in held.items()]
    table = spark.createDataFrame(rows, "prediction array<double>, label array<double>").coalesce(1)
    names = {
        "precision@5": "precisionAtK",
        "recall@5": "recallAtK",
        "ndcg@5": "ndcgAtK",
        "map@5": "meanAveragePrecisionAtK",
    }
    theirs = {ours: RankingEvaluator(metricName=name, k=5).evaluate(table) for ours, name in names.items()}
    assert fitted.measure(test, *names) == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("ncdg@10", "Did you mean ndcg"),
        ("ndcg@0", "from 1"),
        ("rmse@5", "no cutoff"),
        ("auc@5", "whole catalog"),
        ("diversity@1", "from 2"),
    ],
)
def test_a_bad_metric_is_refused(text, hint):
    with pytest.raises(ConfigError, match=hint):
        Metric.parse(text)
