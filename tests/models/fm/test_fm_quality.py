"""The defaults on public data: beside myFM, and on films with no ratings."""

import pandas as pd
import pytest

from benchmarks.cold_items import figures
from benchmarks.suites.quality import DEPAUL_CONTEXT, FM_ROW, REFERENCES
from spark_rec import FM
from spark_rec.dataset.feedback import Feedback
from tests.local import Local

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("split", "peer"), REFERENCES["rmse"]["myFM"].items())
def test_the_error_is_within_half_a_percent_of_myfm_at_eight_blocks(real_data, split, peer):
    context = DEPAUL_CONTEXT if split == "depaul" else []
    train, test = (
        pd.read_parquet(
            real_data / "splits" / split / f"{part}.parquet", columns=["user", "item", "rating", *context]
        )
        for part in ("train", "test")
    )
    low, high = train["rating"].min(), train["rating"].max()
    fitted = Local(FM(), train, Feedback("ratings", (low, high), high), 8, threads=2, context=context)
    assert fitted.measure(test, "rmse")["rmse"] <= FM_ROW.target * peer


def test_genres_rank_withheld_films_and_noise_costs_under_a_percent(real_data):
    clean, noisy = (figures(real_data, FM(), noise) for noise in (False, True))
    assert clean["rated"] > 0.55
    assert noisy["rated"] > 0.99 * clean["rated"]
    assert noisy["rmse"] < 1.01 * clean["rmse"]
