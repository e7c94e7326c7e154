"""Write a synthetic ratings table with the skew of a real one, for timing and scale runs.

    python -m benchmarks.make_ratings SHAPE OUT_DIR [--seed N]

OUT_DIR/train and OUT_DIR/test are Parquet folders (90% / 10% at random) with columns
user, item (int32), rating (float32, half stars) and timestamp (int64 seconds).
Activity is log-normal and popularity long-tailed. Who rates what follows planted topics and
ratings follow planted factors, so a model that trains badly scores measurably worse.
Quality on this data compares two programs; it says nothing about quality on real data.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# users, items, mean draws per user
SHAPES = {
    "tiny": (1_200, 600, 60),
    "1m": (6_000, 3_700, 253),
    "10m": (70_000, 10_700, 191),
    "20m": (138_000, 27_000, 185),
    "100m": (690_000, 27_000, 185),
    "wide": (1_000_000, 300_000, 10),
}
TOPICS, RANK, DRAWS_PER_FILE = 64, 12, 3_000_000


def write_ratings(shape: str, out: Path, seed: int) -> int:
    n_users, n_items, mean_draws = SHAPES[shape]
    rng = np.random.default_rng(seed)
    popularity = (rng.permutation(n_items) + 60.0) ** -1.25
    topic_items = popularity * rng.gamma(0.15, size=(TOPICS, n_items))
    topic_cdf = np.cumsum(topic_items / topic_items.sum(1, keepdims=True))
    spectrum = 0.55 / np.sqrt(np.arange(1, RANK + 1))
    item_factors = rng.normal(size=(n_items, RANK)) * spectrum
    item_bias = rng.normal(0, 0.45, n_items)

    for part in ("train", "test"):
        (out / part).mkdir(parents=True, exist_ok=True)
    total, step = 0, DRAWS_PER_FILE // mean_draws
    for first in range(0, n_users, step):
        n = min(step, n_users - first)
        draws = np.ceil(rng.lognormal(np.log(mean_draws) - 0.5, 1.0, n)).astype(np.int64)
        user = np.repeat(np.arange(n), draws)
        tastes = rng.integers(TOPICS, size=(n, 8))
        topic = tastes[user, np.minimum(rng.geometric(0.3, user.size) - 1, 7)]
        item = np.searchsorted(topic_cdf, topic + rng.random(user.size)) % n_items
        user, item = np.divmod(rng.permutation(np.unique(user * n_items + item)), n_items)

        user_factors = rng.normal(0, 0.55, (n, RANK))
        score = 3.5 + rng.normal(0, 0.4, n)[user] + item_bias[item]
        score += np.einsum("ij,ij->i", user_factors[user], item_factors[item])
        score += rng.normal(0, 0.7, user.size)
        table = pa.table(
            {
                "user": (user + first).astype(np.int32),
                "item": item.astype(np.int32),
                "rating": np.clip(np.round(score * 2) / 2, 0.5, 5).astype(np.float32),
                "timestamp": rng.integers(1_600_000_000, 1_700_000_000, user.size),
            }
        )
        held_out = rng.random(user.size) < 0.1
        for part, rows in (("train", ~held_out), ("test", held_out)):
            pq.write_table(table.filter(rows), out / part / f"part-{first:08d}.parquet")
        total += user.size
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"{write_ratings(args.shape, args.out, args.seed):,} ratings in {args.out}")
