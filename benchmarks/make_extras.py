"""Write links, context columns and feature tables for a synthetic ratings table.

The new folder gets

    links.parquet    user, friend
    users.parquet    user, age (numeric), region
    items.parquet    item, year (numeric), genres (as in `g3|g17`)
    train/, test/    the same ratings with the context columns daytime, device and company

All of it is drawn apart from the ratings: it costs what real side information would, and teaches nothing.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CONTEXT = {
    "daytime": ["morning", "noon", "evening", "night"],
    "device": ["phone", "laptop", "tv"],
    "company": ["alone", "partner", "family", "friends"],
}
MEAN_FRIENDS, REGIONS, GENRES, MISSING = 15, 200, 20, 0.1


def write_extras(table: Path, out: Path) -> None:
    rng, users, items = np.random.default_rng(0), [], []
    for part in ("train", "test"):
        (out / part).mkdir(parents=True, exist_ok=True)
        for file in sorted((table / part).glob("*.parquet")):
            rows = pq.read_table(file)
            users.append(rows["user"].unique().to_numpy())
            items.append(rows["item"].unique().to_numpy())
            pq.write_table(_with_context(rows, rng), out / part / file.name)
    user, item = (np.unique(np.concatenate(parts)) for parts in (users, items))
    pq.write_table(_links(user, rng), out / "links.parquet")
    pq.write_table(_user_features(user, rng), out / "users.parquet")
    pq.write_table(_item_features(item, rng), out / "items.parquet")


def _with_context(rows: pa.Table, rng: np.random.Generator) -> pa.Table:
    for name, values in CONTEXT.items():
        drawn = pa.array(rng.integers(len(values), size=len(rows)), mask=rng.random(len(rows)) < MISSING)
        rows = rows.append_column(name, pa.array(values).take(drawn))
    return rows


def _links(user: np.ndarray, rng: np.random.Generator) -> pa.Table:
    """Both degrees are long-tailed. The few repeats and self-links stay, as they do in real tables."""
    degrees = rng.lognormal(np.log(MEAN_FRIENDS) - 0.5, 1.0, len(user)).round().astype(np.int64)
    fame = 1 / (rng.permutation(len(user)) + 50.0)
    friends = rng.choice(user, degrees.sum(), p=fame / fame.sum())
    return pa.table({"user": np.repeat(user, degrees), "friend": friends})


def _user_features(user: np.ndarray, rng: np.random.Generator) -> pa.Table:
    regions = [f"r{region}" for region in rng.integers(REGIONS, size=len(user))]
    return pa.table({"user": user, "age": rng.normal(38, 12, len(user)).clip(14, 90), "region": regions})


def _item_features(item: np.ndarray, rng: np.random.Generator) -> pa.Table:
    drawn = rng.integers(GENRES, size=(len(item), 4))
    counts = rng.integers(1, 5, size=len(item))
    genres = [
        "|".join(f"g{genre}" for genre in sorted(set(row[:count])))
        for row, count in zip(drawn.tolist(), counts, strict=True)
    ]
    return pa.table({"item": item, "year": 2020 - rng.exponential(15, len(item)), "genres": genres})
