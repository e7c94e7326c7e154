import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_rec.config import load_job
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError, GateError
from spark_rec.ranking.output import Output
from spark_rec.storage.gates import Gates, inspected
from spark_rec.storage.settings import GateSettings
from tests.storage.tiny import fill, start

LISTS = "recommendations"


def lists(*rows):
    table = pa.table(list(zip(*rows, strict=True)), names=["user", "item", "rank", "score"])
    blocks = ThreadEngine(2, 1 << 20, 1).index()
    return Output(blocks, lambda block: [table] * block, table.schema, {})


def test_lists_are_counted_and_nan_and_repeats_are_refused():
    assert inspected(LISTS, lists((1, "a", 1, 0.5), (1, "b", 2, 0.4), (2, "a", 1, 0.1))).summary["lists"] == 2
    with pytest.raises(GateError, match="1 rows of recommendations repeat"):
        inspected(LISTS, lists((1, "a", 1, 0.5), (1, "a", 2, 0.4)))
    for score in (math.nan, math.inf, None):
        with pytest.raises(GateError, match="not finite"):
            inspected(LISTS, lists((1, "a", 1, 0.5), (1, "b", 2, score)))


@pytest.mark.parametrize(("name", "role"), [(LISTS, "item"), ("audiences", "user")])
@pytest.mark.parametrize("users", [0, 2, 200])
def test_the_concentration_of_lists_is_added_up_over_batches_and_blocks(name, role, users):
    random = np.random.default_rng(0)
    entries = [
        {"owner": user, "listed": f"id{item}", "rank": rank, "score": 1.0}
        for user in range(users)
        for rank, item in enumerate(np.unique(random.zipf(1.5, 5)), 1)
    ]
    schema = pa.schema(
        {"owner": pa.int64(), "listed": pa.string(), "rank": pa.int32(), "score": pa.float32()}
    )
    frame = pa.Table.from_pylist(entries, schema).to_pandas()

    def batches(block):
        rows = frame[frame["owner"] % 3 == block]
        return [pa.Table.from_pandas(batch, schema) for _, batch in rows.groupby(rows["owner"] // 50)]

    output = Output(ThreadEngine(3, 1 << 20, 1).index(), batches, schema, {})
    counts = pd.Series(frame["listed"]).value_counts()
    assert inspected(name, output).summary == {
        "lists": users,
        f"distinct_{role}s": len(counts),
        f"top_{role}_share": counts.max() / users if users else 0,
    }


def manifest(known, served=None, users=None, new=0, fallback=True, asked=None, keys=None, **figures):
    """`keys` are further settings, and `figures` replace those of an ordinary night."""
    served = known if served is None else served
    figures = {"rows": 1000, "items": 80, "distinct": 60, "model": "ials"} | figures
    summary = {"rows": served, "lists": served, "new_users": new, "recommend.users": asked}
    flags = {"recommend.users": users, "recommend.fallback": fallback} | (keys or {})
    return {
        "settings": load_job(None, flags=flags).model_dump(mode="json"),
        "model": {"name": figures["model"], "shape": {"users": known, "items": figures["items"]}},
        "input": {"rows_read": 1000, "rows_kept": figures["rows"], "estimated_items": figures["items"]},
        LISTS: summary | {"distinct_items": figures["distinct"]},
    }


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
            Gates(GateSettings(**settings)).check_drops([LISTS], facts, run.ledger)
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
        Gates(GateSettings()).check_drops(names, facts, run.ledger)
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


SAVED = {"model.path": "out/model"}


@pytest.mark.parametrize(
    ("change", "fall"),
    [
        ({"rows": 500, "items": 40, "distinct": 30}, None),
        ({"rows": 499}, "rows in the input fell from 1,000"),
        ({"rows": 499, "users": "few.csv"}, "rows in the input fell from 1,000"),
        ({"items": 39}, r"items in the input \(estimated\) fell from 80"),
        ({"distinct": 29}, "distinct items in the lists fell from 60"),
        ({"distinct": 29, "model": "popular"}, "distinct items"),
        ({"distinct": 29, "keys": {"recommend.explain": True}}, "distinct items"),
        ({"distinct": 29, "keys": {"model.name": "ials", "model.reg": 5}}, "distinct items"),
        ({"distinct": 29, "keys": SAVED}, "distinct items"),
        ({"rows": 499, "keys": SAVED}, "rows in the input"),
        ({"rows": 499, "keys": {"input.path": "another-day.csv"}}, "rows in the input"),
        ({"rows": 9, "keys": {"input.feedback": "events"}}, None),
        ({"items": 9, "keys": {"input.columns.item": "brand"}}, None),
        ({"distinct": 9, "users": "few.csv"}, None),
        ({"distinct": 9, "keys": {"recommend.allow": "sale.csv"}}, None),
        ({"distinct": 9, "keys": {"recommend.top_n": 1}}, None),
        ({"distinct": 9, "keys": {"input.min_item_rows": 50}}, None),
        ({"distinct": 9, "model": "popular", "keys": {"model.name": "popular"}}, None),
        ({"rows": 9, "items": 9, "distinct": 9, "users": "few.csv", "keys": SAVED}, None),
    ],
)
def test_a_loss_stops_the_same_job_and_a_meant_change_passes(spark, tmp_path, change, fall):
    gated(spark, tmp_path, manifest(100))
    if fall:
        with pytest.raises(GateError, match=fall):
            gated(spark, tmp_path, manifest(100, **change))
    else:
        gated(spark, tmp_path, manifest(100, **change))


def test_other_jobs_in_the_folder_do_not_lower_the_bar_of_the_nightly_one(spark, tmp_path):
    names = [LISTS, "model"]
    gated(spark, tmp_path, manifest(100), names)
    for _ in range(4):
        gated(spark, tmp_path, manifest(100, 5, "few.csv", keys=SAVED, rows=50, items=9, distinct=9))
    with pytest.raises(GateError, match="rows in the input fell from 50 "):
        gated(spark, tmp_path, manifest(100, 5, "few.csv", keys=SAVED, rows=9, items=9, distinct=9))
    with pytest.raises(GateError, match="rows in the input fell from 1,000"):
        gated(spark, tmp_path, manifest(100, rows=50), names)
    with pytest.raises(GateError, match="in the lists fell from 60"):
        gated(spark, tmp_path, manifest(100, distinct=9), names)


@pytest.mark.parametrize("until", [None, "2026-01-01"])
def test_a_run_of_the_first_release_is_compared_on_the_figures_that_it_has(spark, tmp_path, until):
    keys = {"input.until": until}
    old = manifest(100, 5, "few.csv", keys=keys)
    del old["input"]["estimated_items"], old[LISTS]["distinct_items"]
    old[LISTS]["last_full_run"] = {"run_id": "full", "served": 100}
    with start(spark, tmp_path, [LISTS]) as run:
        fill(run, "")
        run.publish(old)
    short = manifest(100, rows=400, keys=keys)
    short["input"]["rows_read"] = 400
    for facts, fall in [
        (short, "rows in the input fell from 1,000"),
        (manifest(100, items=2), "items in the model fell from 80"),
        (manifest(100, 49), "served fell from 100 in the run full"),
    ]:
        with pytest.raises(GateError, match=fall):
            gated(spark, tmp_path, facts)
    gated(spark, tmp_path, manifest(100, rows=400 if until else 1000, distinct=1, keys=keys))


def test_the_newest_row_is_held_against_the_date_of_the_run_or_else_the_present():
    def check(last, as_of=None):
        gates = Gates(GateSettings(max_input_age="3 days"))
        gates.check_input_age({"times": {"first": "2020-01-01T00:00:00+00:00", "last": last}}, as_of)
        return gates.passed

    last = "2026-01-01T00:00:00+00:00"
    assert check(last, "2026-01-04") == [{"gate": "input age in days", "value": 3, "limit": "<= 3"}]
    assert check(last, "20251201")[0]["value"] == 0
    assert check((datetime.now(UTC) - timedelta(2)).isoformat())[0]["value"] == pytest.approx(2, abs=0.1)
    with pytest.raises(GateError, match=r"3\.25 days before the run's date, 2026-01-04T06:00"):
        check(last, "2026-01-04T06:00")
    with pytest.raises(GateError, match="days before now"):
        check((datetime.now(UTC) - timedelta(4)).isoformat())


def test_a_limit_on_the_age_is_refused_where_it_cannot_be_applied():
    gates = Gates(GateSettings(max_input_age="12h"))
    with pytest.raises(DataError, match=r"input\.columns\.timestamp"):
        gates.check_input_age({"rows_kept": 5}, None)
    with pytest.raises(ConfigError, match="reads no input"):
        gates.check_input_age(None, None)
    with pytest.raises(ConfigError, match="such as 3 days"):
        GateSettings(max_input_age="3")
    Gates(GateSettings()).check_input_age({"rows_kept": 5}, None)


def test_bounds_on_metrics():
    gates = Gates(GateSettings(metrics=["NDCG>=.2", "rmse <= 0.9"]))
    gates.check_metrics({"ndcg@10": 0.2, "rmse": 0.9})
    for values in [(0.19, 0.5), (0.5, 0.91), (math.nan, 0.5)]:
        with pytest.raises(GateError, match=r"gates\.metrics asks for"):
            gates.check_metrics(dict(zip(["ndcg@10", "rmse"], values, strict=True)))
    for text, message in [("rmse >= 1", "a ceiling"), ("ndcg@10", "a floor"), ("ncdg >= 0.1", "mean ndcg")]:
        with pytest.raises(ConfigError, match=message):
            GateSettings(metrics=[text])
