"""The mean of many samples' predictions, as one factor model of bounded rank.

Factors cannot be averaged, because samples drift by rotations. Their products can: the sum of P_s Q_s' is
[P_1 P_2 ...] [Q_1 Q_2 ...]'. As the samples arrive, a map from the tables' Gram matrices cuts that back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.kernels.least_squares.normal_equations import gram


def truncation(grams: np.ndarray, rank: int) -> np.ndarray:
    """Given P'P and Q'Q, return F and G such that (P F) (Q G)' best approximates P Q' at this rank."""
    values, vectors = np.linalg.eigh(grams)
    left, right = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
    x, singular, y = np.linalg.svd(left.T @ right)
    kept = min(rank, int((singular > 1e-7 * singular[0]).sum()))
    return np.array([right @ y[:kept].T, left @ x[:, :kept]]) / np.sqrt(singular[:kept])


def principal(grams: np.ndarray, rank: int) -> np.ndarray:
    """Return one projection for all tables, which keeps the products between any two of them."""
    return np.linalg.eigh(grams.sum(axis=0))[1][None, :, ::-1][:, :, :rank]


class _Sum(NamedTuple):
    """One table's share of a sum of models."""

    factors: tuple[np.ndarray, ...]
    bias: np.ndarray


@dataclass(frozen=True)
class SampleAverage:
    """A sample has a table of rows for each of `sizes`. A row is `sample_rank` factors and a bias."""

    sizes: Sequence[Blocked[np.ndarray]]
    """The weight of each row, which keeps the noise of rarely rated rows from using up the rank."""
    sample_rank: int
    rank: int
    maps: Callable[[np.ndarray, int], np.ndarray]
    sums: Blocked[list[_Sum]] | None = None
    count: int = 0
    width: int = 0

    def emptied(self) -> "SampleAverage":
        return replace(self, sums=None, count=0, width=0)

    def plus(self, *sample: Blocked[np.ndarray]) -> "SampleAverage":
        sums = map_blocks(_plus, self.sums, *sample)
        more = replace(self, sums=sums, count=self.count + 1, width=self.width + self.sample_rank)
        return more._truncated() if more.width >= 2 * self.rank else more

    def rows(self) -> list[Blocked[np.ndarray]]:
        sums = self._truncated().sums
        return [map_blocks(_mean, sums, table, self.count) for table in range(len(self.sizes))]

    def _truncated(self) -> "SampleAverage":
        grams = all_reduce(map_blocks(_grams, self.sums, *self.sizes))
        return replace(
            self, sums=map_blocks(_mapped, self.sums, grams, self.maps, self.rank), width=self.rank
        )


def _plus(sums: list[_Sum] | None, *sample: np.ndarray) -> list[_Sum]:
    if sums is None:
        return [_Sum((rows[:, :-1],), rows[:, -1]) for rows in sample]
    return [
        _Sum((*factors, rows[:, :-1]), bias + rows[:, -1])
        for (factors, bias), rows in zip(sums, sample, strict=True)
    ]


def _mean(sums: list[_Sum], table: int, count: int) -> np.ndarray:
    factors, bias = sums[table]
    return np.column_stack([np.hstack(factors) / np.float32(count**0.5), bias / np.float32(count)])


def _grams(sums: list[_Sum], *sizes: np.ndarray) -> np.ndarray:
    roots = (np.sqrt(size, dtype=np.float32)[:, None] for size in sizes)
    return np.array([gram(np.hstack(part.factors) * root) for part, root in zip(sums, roots, strict=True)])


def _mapped(
    sums: list[_Sum], grams: np.ndarray, find: Callable[[np.ndarray, int], np.ndarray], rank: int
) -> list[_Sum]:
    maps = np.zeros((*grams.shape[:2], rank), np.float32)
    if np.isfinite(grams).all():
        found = find(grams, rank)
        maps[:, :, : found.shape[2]] = found
    else:  # The loop reports divergence, which LAPACK would raise in a task.
        maps[:] = np.nan
    return [_Sum((np.hstack(part.factors) @ own,), part.bias) for part, own in zip(sums, maps, strict=True)]
