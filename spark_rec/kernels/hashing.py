"""64-bit keys, and random numbers that are a pure function of a key."""

import numpy as np

from spark_rec.kernels.compile import kernel

_GOLDEN = 0x9E3779B97F4A7C15


def mix(keys: np.ndarray, *salts: int) -> np.ndarray:
    """SplitMix64's output function, applied once and then again for each salt."""
    for salt in (0, *salts):
        keys = keys + np.uint64((salt + 1) * _GOLDEN % 2**64)
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys ^= keys >> np.uint64(31)
    return keys


def uniform(keys: np.ndarray) -> np.ndarray:
    """Mixed keys as numbers in [0, 1)."""
    return (keys >> np.uint64(11)) * 2.0**-53


def random_rows(keys: np.ndarray, width: int, deviation: float, *salts: int) -> np.ndarray:
    """Return a float32 row for each key, uniform around 0, that does not depend on the other keys."""
    rows = np.empty((len(keys), width), np.float32)
    _fill_rows(mix(keys, *salts), deviation * 12**0.5, rows)
    return rows


@kernel
def _fill_rows(states: np.ndarray, span: float, rows: np.ndarray) -> None:
    for row in range(len(states)):
        state = states[row]
        for column in range(rows.shape[1]):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            rows[row, column] = ((state >> np.uint64(40)) / 2**24 - 0.5) * span


@kernel
def hash_bytes(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """FNV-1a of each slice of `data`."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        key = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            key = (key ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        keys[row] = key
    return keys
