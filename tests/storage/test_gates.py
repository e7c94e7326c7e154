import math

import pyarrow as pa
import pytest

from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, GateError
from spark_rec.recommend.output import Output
from spark_rec.storage.gates import Gates, inspected
from spark_rec.storage.settings import GateSettings
from tests.storage.tiny import fill, start

LISTS = "recommendations"


def lists(*rows):
    table = pa.table(list(zip(*rows, strict=True)), names=["user", "item", "rank", "score"])
    return Output(ThreadEngine(2, 1 << 20, 1).index(), lambda block: [table] * block, None, {})


def test_lists_are_counted_and_nan_and_repeats_are_refused():
    assert inspected(LISTS, lists((1, "a", 1, 0.5), (1, "b", 2, 0.4), (2, "a", 1, 0.1))).summary["lists"] == 2
    with pytest.raises(GateError, match="1 rows of recommendations repeat"):
        inspected(LISTS, lists((1, "a", 1, 0.5), (1, "a", 2, 0.4)))
    for score in (math.nan, math.inf, None):
        with pytest.raises(GateError, match="not finite"):
            inspected(LISTS, lists((1, "a", 1, 0.5), (1, "b", 2, score)))


def manifest(known, served=None, users=None, new=0, fallback=True, asked=None):
    served = known if served is None else served
    summary = {"rows": served, "lists": served, "new_users": new, "recommend.users": asked}
    request = {"users": users, "fallback": fallback}
    return {"settings": {"recommend": request}, "model": {"shape": {"users": known}}, LISTS: summary}


@pytest.mark.parametrize(
    ("facts", "settings", "passes"),
    [
        (manifest(5, 0), {}, False),
        (manifest(5, 0), {"min_rows": 0}, True),
        (manifest(5), {"min_rows": 6}, False),
        (manifest(5, 0, "nobody.csv", fallback=False, asked=0), {}, True),
        (manifest(5, 0, "seen-all.csv", asked=1), {}, True),
        (manifest(5, 0, "strangers.csv", fallback=False, asked=3), {}, False),
    ],
)
def test_no_rows_pass_only_where_the_request_explains_them(facts, settings, passes):
    gates = Gates(GateSettings(**settings))
    if passes:
        gates.check_rows(LISTS, facts)
        assert gates.passed == [{"gate": "rows", "value": 0, "limit": ">= 0"}]
    else:
        with pytest.raises(GateError, match=r"gates\.min_rows"):
            gates.check_rows(LISTS, facts)


def test_a_collapse_is_judged_against_a_run_with_the_same_request(spark, tmp_path):
    def attempt(facts, **settings):
        with start(spark, tmp_path, [LISTS]) as run:
            Gates(GateSettings(**settings)).check_users([LISTS], facts, run.ledger)
            fill(run, "")
            run.publish(facts)

    attempt(manifest(100))
    attempt(manifest(100, 2, "strangers.csv", new=2))
    attempt(manifest(100, 10, "few.csv"))
    for facts, fall in [
        (manifest(49, 10, "others.csv"), "in the model fell from 100"),
        (manifest(100, 49), "served fell from 100"),
        (manifest(100, 4, "few.csv"), "served fell from 10 "),
        (manifest(100, 10, "few.csv", new=6), "served fell from 10 "),
    ]:
        with pytest.raises(GateError, match=fall):
            attempt(facts)
    attempt(manifest(50))
    attempt(manifest(1), max_drop=1)
    (tmp_path / LISTS / "_manifest.json").write_text("damaged")
    attempt(manifest(50))


def gated(spark, folder, facts, names=(LISTS,)):
    with start(spark, folder, names) as run:
        Gates(GateSettings()).check_users(names, facts, run.ledger)
        fill(run, "")
        run.publish(facts)


def test_unknown_users_count_for_nothing_without_a_fallback(spark, tmp_path):
    gated(spark, tmp_path, manifest(100, 60, "some.csv", fallback=False, new=70))
    gated(spark, tmp_path, manifest(100, 60, "some.csv", fallback=False, new=90))
    with pytest.raises(GateError, match="served fell from 60"):
        gated(spark, tmp_path, manifest(100, 3, "some.csv", fallback=False, new=127))


def test_small_audiences_do_not_lower_the_bar_once_the_full_run_is_pruned(spark, tmp_path):
    gated(spark, tmp_path, manifest(100))
    for day in range(4):
        gated(spark, tmp_path, manifest(100, 5, f"{day}.csv"))
    with pytest.raises(GateError, match="served fell from 100"):
        gated(spark, tmp_path, manifest(100, 5))


def test_a_model_is_judged_against_one_that_another_command_published(spark, tmp_path):
    gated(spark, tmp_path, manifest(100), ["model"])
    with pytest.raises(GateError, match="in the model fell from 100"):
        gated(spark, tmp_path, manifest(5), [LISTS, "model"])


def test_bounds_on_metrics():
    gates = Gates(GateSettings(metrics=["NDCG>=.2", "rmse <= 0.9"]))
    gates.check_metrics({"ndcg@10": 0.2, "rmse": 0.9})
    for values in [(0.19, 0.5), (0.5, 0.91), (math.nan, 0.5)]:
        with pytest.raises(GateError, match=r"gates\.metrics asks for"):
            gates.check_metrics(dict(zip(["ndcg@10", "rmse"], values, strict=True)))
    for text, message in [("rmse >= 1", "a ceiling"), ("ndcg@10", "a floor"), ("ncdg >= 0.1", "mean ndcg")]:
        with pytest.raises(ConfigError, match=message):
            GateSettings(metrics=[text])
