"""Small seeded tables whose right answers are plain to see."""

import numpy as np
import pandas as pd

from spark_rec.kernels.sparse import Csr


def random_ratings(users=40, items=30, density=0.3, seed=0):
    """Whole stars from planted tastes. Every user and every item has a rating."""
    rng = np.random.default_rng(seed)
    scores = 3.2 + rng.normal(size=(users, 3)) @ rng.normal(size=(3, items)) * 0.7
    scores += rng.normal(0, 0.4, items) + rng.normal(0, 0.3, (users, items))
    seen = rng.random((users, items)) < density
    diagonal = np.arange(max(users, items))
    seen[diagonal % users, diagonal % items] = True
    user, item = np.nonzero(seen)
    return pd.DataFrame({"user": user, "item": item, "value": np.clip(scores[seen].round(), 1, 5)})


def two_tastes(users=60, items=40, seed=0):
    """Users love the items of their own parity and rate the others low. Each has seen about half of both."""
    rng = np.random.default_rng(seed)
    user, item = np.nonzero(rng.random((users, items)) < 0.5)
    step = rng.integers(2, size=len(user))
    return pd.DataFrame(
        {"user": user, "item": item, "value": np.where(user % 2 == item % 2, 5.0 - step, 1.0 + step)}
    )


def as_dense(rows, fill=0.0):
    """The users x items matrix of a table whose ids count from 0."""
    matrix = np.full((rows["user"].max() + 1, rows["item"].max() + 1), fill)
    matrix[rows["user"], rows["item"]] = rows.get("value", 1.0)
    return matrix


def csr(dense):
    rows, columns = np.nonzero(dense)
    indptr = np.searchsorted(rows, np.arange(len(dense) + 1))
    return Csr(indptr, columns.astype(np.int32), dense[rows, columns].astype(np.float32), dense.shape[1])


def dense_of(matrix):
    dense = np.zeros((len(matrix), matrix.width))
    dense[matrix.entry_rows(), matrix.indices] = matrix.data
    return dense


def shop_events(seed=0, users=60, items=30, baskets=400):
    """Baskets of purchases, with many repeats. Some events are views, and some are dislikes with no value."""
    rng = np.random.default_rng(seed)
    basket = np.repeat(np.arange(baskets), rng.integers(1, 6, baskets))
    # Later baskets bring new customers.
    user = (rng.random(baskets) * np.linspace(users / 2, users, baskets)).astype(int)[basket]
    kind = rng.choice(3, len(basket), p=[0.65, 0.3, 0.05])
    return pd.DataFrame(
        {
            "user": user,
            "item": (rng.geometric(0.15, len(basket)) + 10 * (user % 2)) % items,
            "value": np.array([5, 1, np.nan])[kind],
            "time": 1.7e9 + 6 * 3600 * basket,
            "seen": kind != 1,
            "basket": basket.astype(str),
        }
    )
