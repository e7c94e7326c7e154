"""Choosing a blend from what the trials said about the validation rows. Plain arrays, in one task."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spark_rec.metrics.definitions import RANKING
from spark_rec.ranking.ranked import RankedLists

DEPTH = 100
"""The length of a trial's lists, over which a member's spread is measured too."""
_CUTOFF = 10
_POOLED = 20  # places of each trial's lists that may enter a blend's
_SHARES = (0.15, 0.3, 0.45, 0.6, 0.75)
_MOST_MEMBERS = 4
_LEAST_GAIN = 0.001
_BLEND_ERRORS = 0.5  # a member that is added by chance does less harm than a setting that is moved by chance

Weights = dict[int, float]
"""By the trial's place."""


def spread_sums(ranked: RankedLists) -> np.ndarray:
    """The sum of the lists' standard deviations, and their number."""
    varied = ranked.lengths > 1
    deviations = np.ma.masked_invalid(ranked.scores[varied].astype(float)).std(axis=1)
    return np.array([np.sum(deviations.data), varied.sum()])


def spread_of(sums: np.ndarray) -> float:
    """A model's unit of score, which makes its scores comparable with another's."""
    return float(sums[0] / sums[1]) if sums[0] > 0 else 1.0


def improves(new: np.ndarray, old: np.ndarray, errors: float = 1) -> bool:
    """Whether the gain is worth having, and more than so many standard errors. Higher is better."""
    gains = new - old
    return bool(gains.mean() > max(errors * gains.std() / len(gains) ** 0.5, _LEAST_GAIN * abs(old.mean())))


@dataclass(frozen=True)
class TrialLists:
    """A trial's lists, with a row for each validation user."""

    metric: ClassVar[str] = f"ndcg@{_CUTOFF}"

    items: np.ndarray
    """32-bit keys."""
    scores: np.ndarray
    """In units of the spread, above what an unlisted item gets. NaN in an unfilled place."""
    hits: np.ndarray
    relevant: np.ndarray

    @classmethod
    def of(
        cls, ranked: RankedLists, keys: np.ndarray, hits: np.ndarray, relevant: np.ndarray
    ) -> "TrialLists":
        """`keys` are those of the candidates."""
        filled = ranked.indices >= 0
        # A list that runs out early is a sparse model's, whose other items score 0.
        floor = np.where(filled[:, -1:], ranked.scores[:, -1:], 0)
        scores = np.where(filled, (ranked.scores - floor) / spread_of(spread_sums(ranked)), np.nan)
        items, spare = (
            np.append(keys, np.uint64(0)).astype(np.uint32)[ranked.indices],
            DEPTH - filled.shape[1],
        )
        return cls(
            np.pad(items, ((0, 0), (0, spare))),
            np.pad(scores.astype(np.float32), ((0, 0), (0, spare)), constant_values=np.nan),
            np.pad(hits & filled, ((0, 0), (0, spare))),
            relevant,
        )

    def values(self) -> np.ndarray:
        return _ndcg(self.hits, self.relevant)

    @staticmethod
    def score_of(values: np.ndarray) -> float:
        return float(values.mean())

    @staticmethod
    def pooled(trials: Sequence["TrialLists"]) -> "Pool":
        """Every trial's scores for the same `DEPTH` items of each user: those that some trial puts first."""
        count = len(trials[0].items)
        users = np.arange(count, dtype=np.uint64)[:, None] << np.uint64(32)
        by_place = np.stack([(users | trial.items[:, :_POOLED]).T for trial in trials], axis=1)
        filled = np.stack([np.isfinite(trial.scores[:, :_POOLED]).T for trial in trials], axis=1)
        cells, first = np.unique(by_place[filled], return_index=True)
        rows = (cells >> np.uint64(32)).astype(np.int64)
        places = np.empty(len(cells), np.int64)
        places[np.lexsort((first, rows))] = np.arange(len(cells)) - np.searchsorted(rows, rows)
        kept = places < DEPTH
        cells, slots = np.append(cells[kept], np.iinfo(np.uint64).max), (rows * DEPTH + places)[kept]
        scores, hits = np.full((len(trials), count * DEPTH), -1, np.float32), np.zeros(count * DEPTH, bool)
        scores[:, slots] = 0
        for own, trial in zip(scores, trials, strict=True):
            at = np.searchsorted(cells, users | trial.items)
            found = (cells[at] == users | trial.items) & np.isfinite(trial.scores)
            own[slots[at[found]]], hits[slots[at[found]]] = trial.scores[found], trial.hits[found]

        def judge(blend: np.ndarray) -> np.ndarray:
            best = np.argsort(-blend.reshape(count, DEPTH), axis=1)[:, :_CUTOFF]
            return _ndcg(np.take_along_axis(hits.reshape(count, DEPTH), best, 1), trials[0].relevant)

        return Pool(scores, judge)


def _ndcg(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    return RANKING["ndcg"](hits[:, :_CUTOFF], relevant, _CUTOFF)


@dataclass(frozen=True)
class TrialErrors:
    """A trial's error on each validation rating."""

    metric: ClassVar[str] = "rmse"

    errors: np.ndarray

    def values(self) -> np.ndarray:
        return -np.square(self.errors, dtype=float)

    @staticmethod
    def score_of(values: np.ndarray) -> float:
        return float(np.sqrt(-values.mean()))

    @staticmethod
    def pooled(trials: Sequence["TrialErrors"]) -> "Pool":
        return Pool(np.stack([trial.errors for trial in trials]), lambda blend: TrialErrors(blend).values())


@dataclass(frozen=True)
class Pool:
    scores: np.ndarray
    """A row for each trial."""
    judge: Callable[[np.ndarray], np.ndarray]
    """From a weighted mean of those rows to a value for each user or rating, where higher is better."""

    def values(self, weights: Weights) -> np.ndarray:
        return self.judge(
            np.sum([np.float32(w) * self.scores[trial] for trial, w in weights.items()], axis=0)
        )

    def best_blend(self, families: Sequence[Hashable], start: int) -> Weights:
        """From one trial, keep adding or replacing whichever member gains most. A family gives one at most.

        A member is picked for what it adds to the others, which may be a trial that does badly alone.
        """
        weights = {start: 1.0}
        for _ in range(_MOST_MEMBERS):
            changes = [
                {other: (1 - share) * w / sum(rest.values()) for other, w in rest.items()} | {trial: share}
                for trial, family in enumerate(families)
                if 0
                < len(rest := {t: w for t, w in weights.items() if families[t] != family})
                < _MOST_MEMBERS
                for share in _SHARES
            ]
            best = max(changes, key=lambda change: self.values(change).mean(), default=weights)
            if not improves(self.values(best), self.values(weights), _BLEND_ERRORS):
                break
            weights = best
        return weights
