"""Events that are seen but have no signal, and signals that do not count as seen."""

import numpy as np
import pandas as pd
import pytest

import spark_rec as sr
from spark_rec.engine.dataflow import Source
from spark_rec.engine.threads import ThreadEngine
from spark_rec.storage.saved import ModelFiles, describe, model_tables
from tests.local import EVENTS, Local, cells, history
from tests.samples import shop_events

PAIR = ["user", "item"]
DISLIKER = pd.DataFrame(
    {"user": [99], "item": 1, "value": np.nan, "time": 1.7e9, "seen": True, "basket": "x"}
)
SHOP = pd.concat([shop_events(), DISLIKER], ignore_index=True)
SEEN, SIGNALS = SHOP[SHOP["seen"]], SHOP.dropna(subset="value")
VIEWED = SHOP.groupby(PAIR)["seen"].any().loc[lambda seen: ~seen].reset_index()


@pytest.mark.parametrize(("blocks", "chunks"), [(1, 1), (5, 3)])
def test_only_signals_are_trained_on_and_their_weights_add_up(blocks, chunks):
    records, pairs = history(SHOP, EVENTS, chunks).views(ThreadEngine(blocks, 1 << 30))
    assert cells(records) == SIGNALS.groupby(PAIR)["value"].sum().to_dict()
    assert cells(pairs) == pytest.approx(SHOP.groupby(PAIR)["value"].sum(min_count=1).to_dict(), nan_ok=True)


def test_a_later_blank_does_not_replace_a_rating():
    rows = [(1, "a", 4.0, 1.0), (1, "a", np.nan, 2.0)]
    assert cells(history(rows).records(ThreadEngine(1, 1 << 30))) == {(1, "a"): 4}


@pytest.mark.parametrize("ratings", [None, SHOP], ids=["trained", "folded in"])
@pytest.mark.parametrize("model", [sr.IALS(rank=2, iterations=2), sr.ItemKNN()], ids=["dense", "sparse"])
def test_lists_leave_out_what_was_seen_and_may_hold_what_was_viewed(model, ratings):
    table = Local(model, SHOP, EVENTS).recommend(ratings=ratings, explain=True)
    assert table.merge(SEEN, on=PAIR).empty
    assert not table.merge(VIEWED, on=PAIR).empty
    assert list(table.loc[table["user"] == 99, "source"]) == ["popular"] * 10
    reasons = table[["user", "because"]].explode("because").dropna().set_axis(PAIR, axis=1).astype(int)
    assert len(reasons.merge(SIGNALS[PAIR].drop_duplicates())) == len(reasons)
    assert not reasons.merge(VIEWED, on=PAIR).empty


@pytest.mark.parametrize("model", [sr.IALS(rank=2, iterations=2), sr.ItemKNN()], ids=["dense", "sparse"])
def test_a_history_with_no_signal_at_all_gets_the_fallback(model):
    table = Local(model, SHOP, EVENTS).recommend(ratings=DISLIKER)
    assert set(table["source"]) == {"popular"}
    assert 1 not in set(table["item"])


def test_audiences_may_hold_those_who_only_viewed():
    local = Local(sr.IALS(rank=2, iterations=2), SHOP, EVENTS)
    table = local.ask("audiences")
    assert table.merge(SEEN, on=PAIR).empty
    assert not table.merge(VIEWED, on=PAIR).empty


@pytest.mark.parametrize("marked", [True, False], ids=["with views", "without the column seen"])
def test_a_saved_history_gives_the_same_lists(marked):
    local = Local(sr.IALS(rank=2, iterations=2), SHOP if marked else SEEN, EVENTS)
    trained, before = local.trained, local.recommend(explain=True)
    outputs = model_tables(trained, local.seen, 0)
    chunks = {
        name: [rows for part in output.parts.collect() for rows in output.as_rows(part)]
        for name, output in outputs.items()
    }
    if not marked:
        chunks["history"] = [rows.drop_columns("seen") for rows in chunks["history"]]
    summaries = {name: output.summary for name, output in outputs.items()}
    description = describe(trained) | {"shared": trained.shared, "tables": summaries}
    sources = {name: Source(own) for name, own in chunks.items()}
    saved = ModelFiles(
        trained.model,
        trained.feedback,
        trained.shape,
        trained.types,
        description,
        sources,
        trained.side_schema,
    )
    local.trained, local.seen = saved.restore(local.engine)
    pd.testing.assert_frame_equal(local.recommend(explain=True), before)
