"""The names of the metrics, and the formulas of those that follow from hits or from a histogram."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from spark_rec.errors import ConfigError
from spark_rec.settings import nearest


def _positions(hits: np.ndarray) -> np.ndarray:
    return np.arange(1, hits.shape[1] + 1)


def _ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    gains = 1 / np.log2(np.arange(2, k + 2))
    return hits @ gains[: hits.shape[1]] / np.cumsum(gains)[np.minimum(relevant, k) - 1]


def _average_precision(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    return (hits * hits.cumsum(axis=1) / _positions(hits)).sum(axis=1) / np.minimum(relevant, k)


def _coverage(items: Mapping[int, int]) -> float:
    return 1 - items.get(0, 0) / sum(items.values())


def _gini(items: Mapping[int, int]) -> float:
    """Return the Gini index, which is one minus twice the area under the Lorenz curve."""
    times, counts = np.array(sorted(items.items()), float).T
    shares = times * counts / (times @ counts)
    return float(1 - counts @ (2 * shares.cumsum() - shares) / counts.sum())


# Each takes a users x positions array of hits, cut at k, and each user's number of relevant items.
RANKING: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "precision": lambda hits, relevant, k: hits.sum(axis=1) / k,
    "recall": lambda hits, relevant, k: hits.sum(axis=1) / relevant,
    "ndcg": _ndcg,
    "map": _average_precision,
    "mrr": lambda hits, relevant, k: (hits / _positions(hits)).max(axis=1, initial=0),
    "hit_rate": lambda hits, relevant, k: hits.sum(axis=1) > 0,
}
# Each takes a histogram of the catalog: how many items are in exactly so many lists.
EXPOSURE: dict[str, Callable[[Mapping[int, int]], float]] = {"coverage": _coverage, "gini": _gini}
# Each is the p-th root of the mean absolute error to the power p, with this p.
RATING = {"rmse": 2, "mae": 1}

USUAL = (*RATING, *RANKING, "novelty", "diversity", *EXPOSURE)
"""Every metric except `auc`, which has to sort the whole catalog for each user."""
_NAMES = (*USUAL, "auc")
_CUTOFF, _LONGEST = 10, 10_000


@dataclass(frozen=True)
class Metric:
    name: str
    k: int = 0
    """The length of the lists, or 0 for a metric with no cutoff."""

    def __str__(self) -> str:
        return f"{self.name}@{self.k}" if self.k else self.name

    @classmethod
    def parse(cls, text: str) -> "Metric":
        name, at, k = text.strip().lower().replace("-", "_").partition("@")
        if name not in _NAMES:
            raise ConfigError(f"There is no metric {name!r}. {nearest(name, _NAMES)}")
        if name in RATING or name == "auc":
            if at:
                whole = "all test ratings" if name in RATING else "the whole catalog"
                raise ConfigError(f"{name} covers {whole} and takes no cutoff. Write {name}.")
            return cls(name)
        least = 2 if name == "diversity" else 1
        if at and not (k.isdecimal() and least <= int(k) <= _LONGEST):
            raise ConfigError(
                f"The cutoff in {text!r} must be from {least} to {_LONGEST:,}, as in {name}@10."
            )
        return cls(name, int(k or _CUTOFF))

    @property
    def of_ratings(self) -> bool:
        """Whether this metric measures predicted ratings, and not lists."""
        return self.name in RATING

    @property
    def lower_is_better(self) -> bool:
        return self.of_ratings or self.name == "gini"

    @property
    def power(self) -> int:
        """The root that turns the mean into the metric, which is 2 for RMSE and otherwise 1."""
        return RATING.get(self.name, 1)

    def of_sums(self, total: float, weight: float) -> float:
        """Return the metric from the sums of its terms and their weights, or NaN if nothing was measured."""
        return float((total / weight) ** (1 / self.power)) if weight else np.nan
