"""A reported figure is what the published table would have scored."""

import numpy as np
import pandas as pd
import pytest

import spark_rec as sr
from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import DataError
from spark_rec.evaluation.compare import compare, plan_comparison
from spark_rec.evaluation.settings import EvaluateSettings
from spark_rec.metrics.measure import Rules
from spark_rec.model_selection.folds import EvaluationInputs, folds_of
from spark_rec.model_selection.splitting import Splitter
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.settings import moment
from tests.local import EVENTS, STARS, Local, cells, extra_tables, history, situated
from tests.samples import random_ratings, shop_events

SHOP = shop_events()
PAIR = ["user", "item"]
DAY = "2024-02-01"
MODEL = sr.IALS(rank=3, iterations=2)
TRIMS = [{}, {"half_life": "10 days"}, {"since": "40 days"}, {"min_user_rows": 6, "min_item_rows": 12}]


def evaluate(given, model=MODEL, rules=None, test=None, context=(), **settings):
    settings = EvaluateSettings(**{"metrics": ["ndcg@10"]} | settings)
    inputs = EvaluationInputs(given, test, extra_tables(context=context), rules or Rules())
    return compare(ThreadEngine(2, 1 << 30), plan_comparison([model], settings.metrics), inputs, settings, 0)


def ndcg(table, likes):
    """The mean nDCG@10 over the users of `likes`."""
    likes, discounts = likes[PAIR].drop_duplicates(), 1 / np.log2(np.arange(10) + 2)
    hits = table[table["rank"] <= 10].merge(likes, on=PAIR)
    sizes = likes.groupby("user").size().clip(upper=10)
    ideal = pd.Series(discounts.cumsum()[sizes - 1], sizes.index)
    return (discounts[hits["rank"] - 1] / ideal.loc[hits["user"]].to_numpy()).sum() / len(sizes)


def without(rows, pairs):
    return rows[~pd.MultiIndex.from_frame(rows[PAIR]).isin(pd.MultiIndex.from_frame(pairs[PAIR]))]


def new_purchases(repeats=False):
    later = SHOP["time"] >= moment(DAY)
    likes = SHOP[later & (SHOP["value"] == 5)]
    return likes if repeats else without(likes, SHOP[~later & SHOP["seen"]])


@pytest.mark.parametrize("repeats", [False, True], ids=["new", "repeats"])
@pytest.mark.parametrize("trim", TRIMS, ids=str)
def test_the_time_split_scores_the_table_of_the_earlier_rows(trim, repeats):
    likes, rules = new_purchases(repeats), Rules(RecommendSettings(exclude_seen=not repeats))
    earlier = Local(MODEL, SHOP[SHOP["time"] < moment(DAY)], EVENTS, **trim)
    table = earlier.recommend(users=likes["user"].unique(), exclude_seen=not repeats)
    result = evaluate(history(SHOP, EVENTS, 3, **trim), rules=rules, holdout=DAY)
    assert result["ials"]["ndcg@10"] == pytest.approx(ndcg(table, likes), rel=1e-12)
    assert result.counts["test_users"] == likes["user"].nunique()
    assert result.history_sizes["0"] > 0


ITEMS = pd.DataFrame({"item": range(30), "brand": list("abc") * 10})


@pytest.mark.parametrize(
    "options",
    [
        {"top_n": 3},
        {"top_n": 20},
        {"fallback": False},
        {"users": list(range(0, 60, 2))},
        {"allow": list(range(5, 20))},
        {"deny": [1, 12, *((user, 2 + user % 3) for user in range(60))]},
        {"max_per": {"brand": 1}, "items": ITEMS},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_keys_under_recommend_apply(options):
    likes, earlier = new_purchases(), Local(MODEL, SHOP, EVENTS, until=DAY)
    likes = likes[likes["user"].isin(options.get("users", likes["user"]))]
    table = earlier.recommend(**{"users": likes["user"].unique()} | options)
    found = evaluate(history(SHOP, EVENTS), rules=earlier.rules(**options), holdout=DAY)["ials"]["ndcg@10"]
    assert found == pytest.approx(ndcg(table, likes), rel=1e-12)
    plain = evaluate(history(SHOP, EVENTS), holdout=DAY)["ials"]["ndcg@10"]
    assert (found == plain) == (options == {"top_n": 20})


def test_lists_are_measured_in_the_context_of_the_job():
    rows = random_ratings(30, 20, 0.6).assign(place=lambda rows: np.where(rows["value"] > 3, "in", "out"))
    train, test, model = rows[rows.index % 4 > 0], rows[::4], sr.Tucker(iterations=10)
    local, figures = Local(model, train, context=["place"]), set()
    given, held = (history(situated(part, ["place"])) for part in (train, test))
    for place in ("in", "out"):
        found = evaluate(given, model, local.rules(context={"place": place}), held, ["place"])["tucker"]
        expected = ndcg(local.recommend(context={"place": place}), test[test["value"] > 3.5])
        assert found["ndcg@10"] == pytest.approx(expected)
        figures.add(expected)
    assert len(figures) == 2


def test_the_default_length_does_not_cut_a_longer_metric():
    found = evaluate(history(SHOP, EVENTS), holdout=DAY, metrics=["recall@10", "recall@20"])["ials"]
    assert found["recall@20"] > found["recall@10"]


def test_filters_that_leave_nothing_to_measure_are_refused():
    local = Local(sr.Popular(), SHOP, EVENTS)
    for options, message in (({"users": [999]}, "No user of recommend.users"), ({"allow": [999]}, "no item")):
        with pytest.raises(DataError, match=message):
            evaluate(history(SHOP, EVENTS), rules=local.rules(**options))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("trim", TRIMS, ids=str)
def test_the_rows_after_the_cut_change_nothing_that_is_trained_on(trim, seed):
    def views(later):
        earlier = shop_events(seed).loc[lambda rows: rows["time"] < moment(DAY)]
        given = history(pd.concat([earlier, later[later["time"] >= moment(DAY)]]), EVENTS, 2, **trim)
        splitter = Splitter.of(ThreadEngine(2, 1 << 30), given, EvaluateSettings(holdout=DAY), 0)
        [fold] = folds_of(splitter, EvaluationInputs(given, None, extra_tables()), True)
        seen = [(block.ids, block.column_ids, block.seen.tolist()) for block in fold.seen.collect()]
        return cells(fold.data.likes()), fold.data.shape, fold.data.feedback, seen

    assert views(shop_events(seed)) == views(shop_events(seed + 9, 90, 50, 900))


def test_trimmed_rows_count_as_seen_and_are_not_tested():
    rows = random_ratings(60, 40).assign(time=lambda rows: 1e9 + 3600 * (rows.index * 7 % 240))
    given = history(rows, since="4 days")
    splitter = Splitter.of(ThreadEngine(2, 1 << 30), given, EvaluateSettings(split="random"), 0)
    [fold] = folds_of(splitter, EvaluationInputs(given, None, extra_tables()), True)
    times, test = rows.set_index(PAIR)["time"], cells(fold.test).keys()
    assert fold.data.shape.interactions < len(rows) / 2
    assert cells(fold.seen).keys() == set(times.index) - test
    assert times[list(test)].min() >= given.window.since


def test_repeats_alone_leave_nothing_new_to_test():
    first = random_ratings(30, 40).assign(time=1.7e9)
    given = history(pd.concat([first, first.assign(time=1.8e9)]), EVENTS)
    with pytest.raises(DataError, match=r"Nothing new .* recommend\.exclude_seen=false"):
        evaluate(given, split="time")
    repeated = evaluate(given, rules=Rules(RecommendSettings(exclude_seen=False)), split="time")
    assert repeated.counts["test_rows"] == len(first)


def test_a_test_table_that_overlaps_the_input():
    rows = random_ratings(40, 30).assign(value=5.0)
    train, test = history(rows[rows.index % 4 > 0], STARS), rows[rows.index % 4 == 0]
    overlapping = history(pd.concat([test, rows[1:4]]))
    with pytest.raises(DataError, match=f"3 of the {len(test) + 3} test rows"):
        evaluate(train, sr.Baseline(), test=overlapping, metrics=["rmse"])
    assert evaluate(train, test=overlapping) == evaluate(train, test=history(test))
    repeats = Rules(RecommendSettings(exclude_seen=False))
    assert evaluate(train, rules=repeats, test=overlapping).counts["test_rows"] == len(test) + 3


def test_errors_leave_out_ratings_that_were_trained_on_but_not_items_that_were_only_seen():
    rows = random_ratings(30, 20, 0.5).assign(time=1.7e9)
    rows.loc[:4, "value"] = np.nan
    given = history(pd.concat([rows, rows[:20].assign(value=4.0, time=1.8e9)]))
    assert evaluate(given, sr.Baseline(), split="time", metrics=["rmse"]).counts["test_rows"] == 5


def shop_export(folder):
    path = folder / "online-retail/online_retail.csv.gz"
    rows = pd.read_csv(path, dtype={"StockCode": str, "InvoiceNo": str}, parse_dates=["InvoiceDate"])
    rows = rows.dropna(subset="CustomerID").astype({"CustomerID": int})
    times = (rows["InvoiceDate"] - pd.Timestamp(0)).dt.total_seconds()
    names = {"CustomerID": "user", "StockCode": "item"}
    return path, rows.rename(columns=names).assign(time=times), "Quantity", "sum", 0


def movie_export(folder):
    path = folder / "movietweetings/ratings.dat"
    rows = pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 4, 6], dtype={2: str})
    return path, rows.set_axis([*PAIR, "rating", "time"], axis=1), "rating", "last", 5


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [False, True], ids=["new", "repeats"])
@pytest.mark.parametrize("export", [shop_export, movie_export])
def test_a_real_export_scores_as_its_backfill_does(spark, real_data, tmp_path, export, repeats):
    path, rows, value, rule, threshold = export(real_data / "exports")
    rows = rows.astype(dict.fromkeys(PAIR, str)).sort_values("time")
    keys = ["model.name=ials", "model.rank=8", "model.iterations=3", "report.enabled=false"]
    keys += ["engine.blocks=2", f"recommend.exclude_seen={not repeats}"]
    job = load_job(None, [*keys, f"input.path={path}", "evaluate.split=time", "evaluate.metrics=['ndcg@10']"])
    result = pipeline.evaluate(spark, job)

    cut = result.split.split()[-2]
    earlier, later = rows[rows["time"] < moment(cut)], rows[rows["time"] >= moment(cut)]
    likes = later.groupby(PAIR)[value].agg(rule).loc[lambda values: values > threshold].reset_index()
    likes = likes if repeats else without(likes, earlier)
    likes[["user"]].drop_duplicates().to_csv(tmp_path / "users.csv", index=False)
    earlier[[*PAIR, value]].to_csv(tmp_path / "earlier.csv", index=False)

    def published(name, *source):
        own = [f"output.path={tmp_path / name}", f"recommend.users={tmp_path / 'users.csv'}"]
        pipeline.recommend(spark, load_job(None, [*keys, *source, *own]))
        table = pd.read_parquet(tmp_path / name / "recommendations").astype(dict.fromkeys(PAIR, str))
        return table.sort_values(["user", "rank"], ignore_index=True)

    table = published("alone", f"input.path={tmp_path / 'earlier.csv'}")
    assert result["ials"]["ndcg@10"] == pytest.approx(ndcg(table, likes), rel=1e-9)
    assert table.equals(published("until", f"input.path={path}", f"input.until={cut}"))
