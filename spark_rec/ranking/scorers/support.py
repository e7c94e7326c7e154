"""The minimum support that an item needs to be listed by its predicted rating.

A prediction that rests on one or two ratings is mostly noise, and the top of a list selects for lucky noise.
Such items are left to the fallback, so that every listed score is still the model's prediction.
"""

import numpy as np
import pyarrow as pa

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.tables import Table

MIN_RATINGS = 5


def supported(items: Blocked[Table], min_ratings: int) -> Blocked[pa.Array]:
    """Return the ids of the items that have enough ratings, and of those known only by their features.

    Enough is `min_ratings`, or in very sparse data, half as many as the item of an average rating has.
    """
    return map_blocks(_supported, items, all_reduce(map_blocks(_moments, items)), min_ratings)


def _moments(items: Table) -> np.ndarray:
    counts = items["interactions"].astype(np.float64)
    return np.array([counts.sum(), np.square(counts).sum()])


def _supported(items: Table, moments: np.ndarray, min_ratings: int) -> pa.Array:
    counts, typical = items["interactions"], moments[1] / max(moments[0], 1)
    return items.ids.filter((counts >= min(min_ratings, typical / 2)) | (counts == 0))
