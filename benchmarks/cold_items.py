"""How well `fm` ranks films that it has never seen rated, and what columns of noise cost it.

    python -m benchmarks.cold_items DATA_DIR

A tenth of the MovieLens films lose all their ratings. For each user, the AUC is the share of pairs of a liked
withheld film and another withheld film that the model puts in that order. Chance is 0.5.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from spark_rec.dataset.feedback import Feedback
from spark_rec.models.fm.model import FM
from tests.local import Local

STARS = Feedback("ratings", (0.5, 5.0), 4.0)


def with_noise(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Two numeric columns, and categories with 10 and with 1,000 values."""
    rng, count = np.random.default_rng(seed), len(table)
    numbers = {f"number{at}": rng.normal(size=count) for at in range(2)}
    return table.assign(**numbers, **{f"of{n}": rng.integers(n, size=count).astype(str) for n in (10, 1000)})


def mean_auc(pairs: pd.DataFrame) -> float:
    """Over the users who have both kinds of pair. Ties count half."""
    ranked = pairs.assign(rank=pairs.groupby("user")["prediction"].rank() * pairs["liked"])
    sums = ranked.groupby("user").agg(ranks=("rank", "sum"), n=("liked", "sum"), all=("liked", "size"))
    sums = sums[sums["n"].between(1, sums["all"] - 1)]
    return float(
        ((sums["ranks"] - sums["n"] * (sums["n"] + 1) / 2) / sums["n"] / (sums["all"] - sums["n"])).mean()
    )


def figures(data: Path, model: FM, noise: bool) -> dict[str, float]:
    """The AUC among `all` withheld films and among those that the user has `rated`, and the test metric."""
    train, test = (
        pd.read_parquet(data / "splits" / "movielens" / f"{part}.parquet", columns=["user", "item", "rating"])
        for part in ("train", "test")
    )
    films = pd.read_csv(data / "exports" / "movielens" / "movies.csv", usecols=["movieId", "genres"])
    films = films.rename(columns={"movieId": "item"}).astype({"item": train["item"].dtype})
    withheld = films["item"].sample(frac=0.1, random_state=0)
    held = pd.concat([train, test]).query("item in @withheld")
    train, test = (rows[~rows["item"].isin(withheld)] for rows in (train, test))
    fitted = Local(model, train, STARS, items=with_noise(films, 1) if noise else films)
    pairs = held[["user"]].drop_duplicates().merge(withheld, how="cross").merge(held, how="left")
    pairs = pairs.assign(
        liked=pairs["rating"] >= 4, prediction=fitted.predict(pairs[["user", "item"]])["prediction"]
    )
    usual = fitted.measure(test, "rmse" if fitted.trained.model.learns == "ratings" else "ndcg@10")
    return {"all": mean_auc(pairs), "rated": mean_auc(pairs.dropna()), **usual}


if __name__ == "__main__":
    for target in ("ratings", "likes"):
        for noise in (False, True):
            found = figures(Path(sys.argv[1]), FM(target=target), noise)
            print(target, "with noise" if noise else "genres", {key: round(x, 4) for key, x in found.items()})
