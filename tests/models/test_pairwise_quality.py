"""Floors on nDCG@10 with the defaults: shares of the figures of tuned peers on the same splits."""

import pandas as pd
import pytest

from benchmarks.suites.quality import PAIRWISE, REFERENCES
from spark_rec.models import model_class
from tests.local import EVENTS, Local

pytestmark = pytest.mark.slow

ROWS = {row.model: row for row in PAIRWISE}


def ndcg(folder, name, split, blocks):
    train, test = (
        pd.read_parquet(folder / "splits" / split / f"{part}.parquet", columns=["user", "item"])
        for part in ("train", "test")
    )
    return Local(model_class(name)(), train, EVENTS, blocks, threads=2).measure(test, "ndcg@10")["ndcg@10"]


@pytest.mark.parametrize("split", ["movielens-likes", "lastfm", "amazon-toys", "gowalla"])
@pytest.mark.parametrize("name", ROWS)
def test_defaults_reach_the_peer_at_eight_blocks(real_data, name, split):
    [peer] = ROWS[name].rivals
    assert ndcg(real_data, name, split, 8) >= ROWS[name].target * REFERENCES["ndcg@10"][peer][split]


@pytest.mark.parametrize("split", ["movielens-likes", "lastfm"])
@pytest.mark.parametrize("name", ROWS)
def test_eight_blocks_are_within_three_percent_of_one(real_data, name, split):
    assert ndcg(real_data, name, split, 8) >= 0.97 * ndcg(real_data, name, split, 1)
