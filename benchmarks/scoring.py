"""Held-out quality of an output table, computed in the same way for every contender."""

import numpy as np
import pandas as pd

from benchmarks.program import TOP_N

PAIR = ["user", "item"]


def ranking_quality(recommendations: pd.DataFrame, test: pd.DataFrame, n: int = TOP_N) -> dict[str, float]:
    """Precision and nDCG with binary gains, averaged over all test users; one with no list scores 0."""
    relevant = test[PAIR].drop_duplicates()
    listed = recommendations.loc[recommendations["rank"] <= n, [*PAIR, "rank"]]
    hits = listed.merge(relevant, on=PAIR, validate="one_to_one")
    discounts = 1 / np.log2(np.arange(n) + 2)
    wanted = relevant.groupby("user").size().clip(upper=n)
    ideal = pd.Series(discounts.cumsum()[wanted - 1], index=wanted.index)
    gains = discounts[hits["rank"] - 1] / ideal.loc[hits["user"]].to_numpy()
    return {f"precision@{n}": len(hits) / (n * len(wanted)), f"ndcg@{n}": float(gains.sum() / len(wanted))}


def rating_quality(predictions: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """RMSE over all test rows. `predictions` holds those rows, `rating` included, and `prediction`."""
    errors = (predictions["prediction"] - predictions["rating"]).dropna().to_numpy(np.float64)
    if len(errors) != len(test):
        raise ValueError(f"{len(errors):,} predictions for {len(test):,} test rows")
    return {"rmse": float(np.sqrt(np.mean(errors**2)))}


SCORERS = {"recommendations": ranking_quality, "predictions": rating_quality}
