"""The popularity floor: how much popularity counts in a list, by the number of the user's likes.

Personal lists have to beat the popular items on the validation rows. One weight is chosen for all users, and
the range of lengths is then split wherever one side does clearly better with another. A length with few
users thus follows its neighbors. A user counts under the length of their whole history, although validation
hides some of it, so the evidence errs on the side of popularity.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spark_rec.auto.blending import TrialLists

Floor = dict[int, float]
"""Popularity's weight from each number of likes upward. Below the first number, it is 0."""

ONLY_POPULAR: Floor = {1: 1.0}

_WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.7, 1.0)
_PERSONAL, _POPULAR = 0, len(_WEIGHTS) - 1  # positions in _WEIGHTS
_TIE = 1e-4  # the weight that stands in for the fallback, which fills a short list with popular items
_CUTS = np.unique(np.round(2 ** (np.arange(3, 40) / 3))).astype(int)  # 2, 3, 4, 5, 6, 8, 10, 13, 16, ...
_STANDARD_ERRORS = 2.0  # standard errors by which a weight must beat another
_SPLIT_ERRORS = 2.5  # more, because many splits are tried
_SHORTEST = 30  # this many users with the shortest histories get popular items as soon as those score higher
_LARGE_EFFECT = 0.5  # a mean gain of this many deviations is significant in a table of very few users
_MIN_GAIN = 0.005
_MANY, _MANY_SHARE = 10, 0.1  # users with one like, who then need evidence of their own


@dataclass(frozen=True)
class PopularBaseline:
    """The lists of `popular` and their users, in the same rows as every trial's lists."""

    lists: TrialLists
    users: np.ndarray
    """The hashes of the user ids. A user has a row for each fold that holds out one of their likes."""
    likes: np.ndarray
    """The number of the user's likes, with those that are held out."""


def choose_floor(
    members: Sequence[tuple[float, TrialLists]], baseline: PopularBaseline
) -> tuple[Floor, np.ndarray]:
    """Return the floor for a blend of weighted trials, and the nDCG that each row has with that floor."""
    pool = TrialLists.pooled([*(lists for _, lists in members), baseline.lists])
    values = [
        pool.values(
            {index: (1 - share) * weight for index, (weight, _) in enumerate(members)}
            | {len(members): share or _TIE}
        )
        for share in _WEIGHTS[:_POPULAR]
    ]
    values.append(baseline.lists.values())
    # Holding out a user's only like leaves most models without a list, which is no evidence.
    listed = np.any([np.isfinite(lists.scores[:, 0]) for _, lists in members], axis=0)
    rows = np.where(listed, values, values[_POPULAR])
    _, first, users = np.unique(baseline.users, return_index=True, return_inverse=True)
    totals, likes = np.array([np.bincount(users, row) for row in rows]), baseline.likes[first]
    floor = by_length(totals, likes)
    return floor, rows[np.searchsorted(_WEIGHTS, weights_of(floor, baseline.likes)), np.arange(len(users))]


def by_length(values: np.ndarray, likes: np.ndarray) -> Floor:
    """Return the floor, given the nDCG of each candidate weight (rows) for each user (columns)."""
    choices = _split(values, likes, 1, _best(values))
    if np.count_nonzero(likes == 1) >= min(_MANY, _MANY_SHARE * len(likes)):
        # Only users with two likes tell what a history of one is worth. Users with more may differ.
        second = choices[max(start for start in choices if start <= 2)]
        choices |= {1: max(choices[1], _best(values[:, likes <= 2])), 2: second}
    floor, last = {}, _PERSONAL
    for start, choice in sorted(choices.items()):
        if choice != last:
            floor[start], last = _WEIGHTS[choice], choice
    return floor


def weights_of(floor: Mapping[int, float], likes: np.ndarray) -> np.ndarray:
    """Return popularity's weight for users with these numbers of likes."""
    starts = sorted(floor)
    return np.array([0.0, *(floor[start] for start in starts)])[np.searchsorted(starts, likes, side="right")]


def describe_floor(floor: Floor) -> str:
    """Return a sentence for the log and the report."""
    parts = []
    for start, end in zip(sorted(floor), [*sorted(floor)[1:], None], strict=False):
        if weight := floor[start]:
            span = f"{start} or more" if end is None else f"{start}" + f" to {end - 1}" * (end > start + 1)
            what = "only popular items" if weight == 1 else f"popularity with a weight of {weight:g}"
            parts.append(f"users with {span} like{'s' * (span != '1')} get {what}")
    return f"By the popularity floor, {'; '.join(parts)}." if parts else ""


def _best(values: np.ndarray) -> int:
    """Return the simplest choice that no other is shown to beat: popularity, and then none of it."""
    errors = min(_STANDARD_ERRORS, _LARGE_EFFECT * values.shape[1] ** 0.5)
    simple = _PERSONAL if _beats(values, _PERSONAL, _POPULAR, errors) else _POPULAR
    best = int(values.sum(axis=1).argmax())
    return best if _beats(values, best, simple, _STANDARD_ERRORS) else simple


def _beats(values: np.ndarray, new: int, old: int, errors: float) -> bool:
    """Return whether the weight `new` is significantly better than `old`.

    The error is taken around a gain of zero, so that a few users who agree by chance prove nothing.
    """
    gains = values[new] - values[old]
    return bool(gains.sum() > max(errors * np.linalg.norm(gains), _MIN_GAIN * values[old].sum()))


def _split(values: np.ndarray, likes: np.ndarray, start: int, current: int) -> dict[int, int]:
    """Return {first length: choice} for the users from the length `start` on, who have `current` so far."""
    best_gain, found = 0.0, None
    for cut in _CUTS[(likes.min(initial=_CUTS[-1]) < _CUTS) & (likes.max(initial=0) >= _CUTS)].tolist():
        sides = values[:, likes < cut], values[:, likes >= cut]
        choices = (
            _revised(sides[0], current, shortest=start == 1),
            _revised(sides[1], current, shortest=False),
        )
        gain = sum((side[choice] - side[current]).sum() for side, choice in zip(sides, choices, strict=True))
        if gain > best_gain:
            best_gain, found = gain, (cut, choices)
    if found is None:
        return {start: current}
    cut, (below, above) = found
    short = likes < cut
    choices_below = _split(values[:, short], likes[short], start, _rechecked(values[:, short], below))
    return choices_below | _split(values[:, ~short], likes[~short], cut, _rechecked(values[:, ~short], above))


def _rechecked(values: np.ndarray, choice: int) -> int:
    """Choose a weight between 0 and 1 again, as it may have been a compromise with users now split off."""
    return choice if choice in (_PERSONAL, _POPULAR) or (best := _best(values)) == _POPULAR else best


def _revised(values: np.ndarray, current: int, shortest: bool) -> int:
    doubted = shortest and values.shape[1] >= _SHORTEST and _beats(values, _POPULAR, current, 0)
    beaten = _beats(values, int(values.sum(axis=1).argmax()), current, _SPLIT_ERRORS)
    return _best(values) if doubted or beaten else current
