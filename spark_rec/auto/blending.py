"""Greedy ensemble selection from the trials' predictions for the validation rows. It runs in one task."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spark_rec.metrics.definitions import RANKING
from spark_rec.model_selection.coordinate import improves
from spark_rec.ranking.ranked import RankedLists

DEPTH = 100
"""The length of a trial's lists, over which a member's spread is measured too."""
_CUTOFF = 10
_POOLED = 20  # how many of a trial's top items may enter a blend's list
_SHARES = (0.15, 0.3, 0.45, 0.6, 0.75)
_MAX_MEMBERS = 4
_STANDARD_ERRORS = 0.5  # a member added by chance does less harm than a setting changed by chance

Weights = dict[int, float]
"""The weight of each member, by the position of its trial."""


def spread_sums(ranked: RankedLists) -> np.ndarray:
    """Return the sum of the lists' standard deviations, and their number."""
    varied = ranked.lengths > 1
    deviations = np.ma.masked_invalid(ranked.scores[varied].astype(float)).std(axis=1)
    return np.array([np.sum(deviations.data), varied.sum()])


def spread_of(sums: np.ndarray) -> float:
    """Return the mean standard deviation of a model's lists, the unit that makes scores comparable."""
    return float(sums[0] / sums[1]) if sums[0] > 0 else 1.0


@dataclass(frozen=True)
class TrialLists:
    """A trial's lists, with a row for each validation user."""

    metric: ClassVar[str] = f"ndcg@{_CUTOFF}"

    items: np.ndarray
    """The hashes of the item ids, cut to 32 bits."""
    scores: np.ndarray
    """The scores above that of an unlisted item, in units of the spread. An unfilled position has NaN."""
    hits: np.ndarray
    relevant: np.ndarray

    @classmethod
    def of(
        cls, ranked: RankedLists, keys: np.ndarray, hits: np.ndarray, relevant: np.ndarray
    ) -> "TrialLists":
        """Convert ranked lists, given the hashes of their candidates in `keys`."""
        filled = ranked.indices >= 0
        # A list that runs out early is a sparse model's, whose other items score 0.
        floor = np.where(filled[:, -1:], ranked.scores[:, -1:], 0)
        scores = np.where(filled, (ranked.scores - floor) / spread_of(spread_sums(ranked)), np.nan)
        items = np.append(keys, np.uint64(0)).astype(np.uint32)[ranked.indices]
        padding = (0, 0), (0, DEPTH - filled.shape[1])
        return cls(
            np.pad(items, padding),
            np.pad(scores.astype(np.float32), padding, constant_values=np.nan),
            np.pad(hits & filled, padding),
            relevant,
        )

    def values(self) -> np.ndarray:
        return _ndcg(self.hits, self.relevant)

    @staticmethod
    def score_of(values: np.ndarray) -> float:
        return float(values.mean())

    @staticmethod
    def pooled(trials: Sequence["TrialLists"]) -> "Pool":
        """Return every trial's scores for the same `DEPTH` items of each user, which some trial favors."""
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
        for trial_scores, trial in zip(scores, trials, strict=True):
            at = np.searchsorted(cells, users | trial.items)
            found = (cells[at] == users | trial.items) & np.isfinite(trial.scores)
            trial_scores[slots[at[found]]] = trial.scores[found]
            hits[slots[at[found]]] = trial.hits[found]

        def evaluate(blend: np.ndarray) -> np.ndarray:
            best = np.argsort(-blend.reshape(count, DEPTH), axis=1)[:, :_CUTOFF]
            return _ndcg(np.take_along_axis(hits.reshape(count, DEPTH), best, 1), trials[0].relevant)

        return Pool(scores, evaluate)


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
    """The predictions for the same cells, with a row for each trial."""
    evaluate: Callable[[np.ndarray], np.ndarray]
    """Turns a weighted mean of those rows into a value for each user or rating, where higher is better."""

    def values(self, weights: Weights) -> np.ndarray:
        return self.evaluate(
            np.sum([np.float32(weight) * self.scores[trial] for trial, weight in weights.items()], axis=0)
        )

    def best_blend(self, models: Sequence[Hashable], start: int) -> Weights:
        """Start with one trial, and keep adding or replacing the member that improves the blend most.

        `models` names the model of each trial, and each model gives at most one member. A member is picked
        for what it adds to the others, so it may be a trial that does badly alone.
        """
        weights = {start: 1.0}
        for _ in range(_MAX_MEMBERS):
            changes: list[Weights] = []
            for trial, model in enumerate(models):
                others = {member: weight for member, weight in weights.items() if models[member] != model}
                if 0 < len(others) < _MAX_MEMBERS:
                    changes += [_with_member(others, trial, share) for share in _SHARES]
            best = max(changes, key=lambda change: self.values(change).mean(), default=weights)
            if not improves(self.values(best), self.values(weights), _STANDARD_ERRORS):
                break
            weights = best
        return weights


def _with_member(weights: Weights, trial: int, share: float) -> Weights:
    total = sum(weights.values())
    return {member: (1 - share) * weight / total for member, weight in weights.items()} | {trial: share}
