"""`recommend.max_per` against a walk down each user's whole ranking."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import spark_rec as sr
from spark_rec.errors import DataError
from tests.local import Local
from tests.samples import random_ratings

RATINGS = random_ratings(30, 120, 0.1)


def items_with(seed, brands, skew):
    rng = np.random.default_rng(seed)
    brand = np.where(rng.random(120) < skew, 0, rng.integers(brands, size=120))
    genres = ["|".join(rng.choice(list("abcdefgh"), rng.integers(1, 3), replace=False)) for _ in range(120)]
    return pd.DataFrame({"item": range(120), "brand": brand.astype(str), "genres": genres})


def walked(ranking, items, limits, size):
    groups = {
        row.item: [(name, value) for name in limits for value in getattr(row, name).split("|")]
        for row in items.itertuples()
    }
    kept, taken = [], Counter()
    for at, item in ranking.items():
        if len(kept) < size and all(taken[group] < limits[group[0]] for group in groups.get(item, ())):
            kept.append(at)
            taken.update(groups.get(item, ()))
    return kept


@pytest.mark.parametrize("model", [sr.IALS(rank=3), sr.ItemKNN(neighbors=3)], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "brands, skew, limits, memory, listed",
    [
        pytest.param(30, 0.0, {"brand": 1}, 1 << 30, 120, id="many brands"),
        pytest.param(8, 0.9, {"brand": 2}, 20_000, 120, id="one huge brand, in slices"),
        pytest.param(2, 0.0, {"brand": 2}, 1 << 30, 120, id="too few brands for a full list"),
        pytest.param(
            6, 0.5, {"brand": 2, "genres": 1}, 1 << 30, 110, id="two columns, and items with no row"
        ),
    ],
)
def test_lists_are_the_whole_ranking_without_what_breaks_a_cap(model, brands, skew, limits, memory, listed):
    fitted, items = Local(model, RATINGS, blocks=3), items_with(1, brands, skew)[:listed]
    users = [*range(30), 777]
    whole = fitted.recommend(120, users=users)
    fitted.engine.task_memory = memory
    table = fitted.recommend(6, users=users, items=items, max_per=limits)
    kept = [at for _, rows in whole.groupby("user") for at in walked(rows["item"], items, limits, 6)]
    columns = ["user", "item", "source"]
    assert table[columns].values.tolist() == whole.loc[kept, columns].values.tolist()
    assert (table["rank"] == table.groupby("user").cumcount() + 1).all()


def test_a_table_of_other_items_is_an_error():
    items = pd.DataFrame({"item": [999], "brand": ["x"]})
    with pytest.raises(DataError, match=r"No item of input\.items"):
        Local(sr.Popular(), RATINGS).recommend(items=items, max_per={"brand": 1})
