"""What the input's rows mean, from the file to the published table."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.errors import GateError


def shop():
    """Everyone dislikes `bad`, views `lamp` twice and buys a few items, and the last day is after the cut."""
    rng, rows = np.random.default_rng(0), []
    for user in map("u{}".format, range(20)):
        rows += [(user, "bad", "dislike", 1), (user, "lamp", "view", 1), (user, "lamp", "view", 2)]
        rows += [(user, f"i{item}", "purchase", 2) for item in rng.choice(8, 3, replace=False)]
    rows += [("u0", "POST", "purchase", 2), ("u1", "lamp", "purchase", 9), ("late", "new", "purchase", 9)]
    frame = pd.DataFrame(rows, columns=["user", "item", "event_type", "date"])
    return frame.assign(date="2024-05-0" + frame["date"].astype(str))


def recommend(spark, folder, *settings):
    job = load_job(None, [f"input.path={folder}/shop.csv", f"output.path={folder}/out", *settings])
    pipeline.recommend(spark, job)
    return pd.read_parquet(folder / "out/recommendations").sort_values(["user", "rank"], ignore_index=True)


def test_events_a_condition_and_a_cut_shape_the_table_and_the_saved_model(spark, tmp_path, caplog):
    (rows := shop()).to_csv(tmp_path / "shop.csv", index=False)
    keys = ["input.until=2024-05-09", "input.where=item != 'POST'"]
    with caplog.at_level(logging.INFO):
        table = recommend(spark, tmp_path, *keys, "model.name=popular")
    assert set(table["user"]) == {f"u{user}" for user in range(20)}
    assert set(table["item"]) == {"lamp", *(f"i{item}" for item in range(8))}
    assert set(table[table["rank"] == 1]["item"]) == {"lamp"}
    assert table.merge(rows[(rows["event_type"] == "purchase") & (rows["date"] < "2024-05-09")]).empty
    assert "20 users, 10 items and 20 repeats" in caplog.text and "from 2024-05-01" in caplog.text
    summary = json.loads((tmp_path / "out/recommendations/_manifest.json").read_text())["input"]
    assert (summary["rows_read"], summary["rows_kept"]) == (len(rows), len(rows) - 3)
    pd.testing.assert_frame_equal(
        recommend(spark, tmp_path, *keys, f"model.path={tmp_path}/out/model"), table
    )


def test_a_stale_input_is_stopped_at_the_gate(spark, tmp_path):
    shop().to_csv(tmp_path / "shop.csv", index=False)
    with pytest.raises(GateError, match=r"gates\.max_input_age"):
        recommend(spark, tmp_path, "gates.max_input_age=3 days", "output.as_of=2024-05-20")
