"""Standard normal numbers that are a pure function of a key."""

from functools import cache
from statistics import NormalDist

import numpy as np

from spark_rec.kernels.hashing import random_rows
from spark_rec.kernels.sparse import recode

_LEVELS = 4096


@cache
def _quantiles() -> np.ndarray:
    values = np.array([NormalDist().inv_cdf((level + 0.5) / _LEVELS) for level in range(_LEVELS)])
    return (values / values.std()).astype(np.float32)


def normal_rows(keys: np.ndarray, width: int, *salts: int) -> np.ndarray:
    """Return a row for each key, from equally likely quantiles, which cost less than a logarithm."""
    uniform = random_rows(keys, width, _LEVELS / 12**0.5, *salts)
    levels = np.minimum((uniform + np.float32(_LEVELS / 2)).astype(np.int32), _LEVELS - 1)
    return recode(levels.ravel(), _quantiles()).reshape(levels.shape)
