"""Whether the values of a scanned table are ratings, counts or events."""

from dataclasses import replace

import numpy as np

from spark_rec.data.names import feedback_hint
from spark_rec.data.profile import Profile
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.feedback import Feedback, Kind, above_middle, unclear_marker
from spark_rec.errors import DataError

_MIN_LIKES = 0.05
_RARE = 0.01  # the share of the rows at either end that may be strays
_MOST_STEPS = 21  # of a scale with steps
_USUAL_SCALES = {(1, 5), (0.5, 5), (1, 10), (0, 10)}


def settle_feedback(
    profile: Profile, name: str | None, key: str, settings: InputSettings, known: Feedback | None = None
) -> Feedback:
    """Return the feedback of a table whose values are in the column `name`, or raise if that is unclear.

    The feedback is `known` for rows that go with a model.
    """
    if known:
        _check_known_scale(profile, known, key, settings)
        return known
    if name is None:
        return Feedback("events")
    where = f"The values in the column {name!r} of {key}"
    if not profile.histogram:
        raise DataError(
            f"{where} are all blank or in input.unrated. To ignore them, set input.feedback=events."
        )
    kind = settings.declared_feedback or _infer_kind(profile, feedback_hint(name), where)
    feedback = _rating_scale(profile, settings, where) if kind == "ratings" else Feedback(kind)
    return replace(feedback, unrated=settings.unrated)


def _distribution(profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in rising order, and the share of the rows that has each."""
    values, counts = np.array(sorted(profile.histogram.items())).T
    return values, counts / counts.sum()


def _has_strays(values: np.ndarray, shares: np.ndarray) -> bool:
    """Return whether a few values, such as 99 or -99 for "no answer", lie far from all the others."""
    if len(values) < 4 or values[-1] - values[0] <= 10:
        return False
    cut = int(np.diff(values).argmax()) + 1
    bulk = slice(cut) if shares[:cut].sum() > 0.5 else slice(cut, None)
    return bool(shares[bulk].sum() >= 0.8 and values[cut] - values[cut - 1] > 2 * np.ptp(values[bulk]) > 0)


def _infer_kind(profile: Profile, hint: Kind | None, where: str) -> Kind:
    if profile.low == profile.high and (profile.low > 0 or hint != "counts"):
        return "events"
    if hint:
        return hint
    values, shares = _distribution(profile)
    if _median(values, shares) >= 1e8 or 1.9e7 < profile.low <= profile.high < 2.11e7:
        # Epoch times, or dates written as 20240403.
        return "events"
    bounded = profile.high <= 100
    if len(values) == 2 or shares[values < 0].sum() >= 0.1 or profile.high <= 0:
        if bounded:
            return "ratings"
    else:
        # Zeros tell nothing of the shape: they often stand for "seen, not rated".
        values, shares = values[values > 0], shares[values > 0] / shares[values > 0].sum()
        median = _median(values, shares)
        if bounded and median > max(profile.high / 5, values[0]):
            return "ratings"
        if median <= profile.high / 5 and _is_long_tailed(values, shares):
            return "counts"
    raise _unclear(f"{where} run from {profile.low:g} to {profile.high:g}, and may be ratings or counts.")


def _median(values: np.ndarray, shares: np.ndarray) -> float:
    return float(values[np.searchsorted(shares.cumsum(), 0.5)])


def _is_long_tailed(values: np.ndarray, shares: np.ndarray) -> bool:
    """Return whether many values lie beyond the usual scales, or they fall off steeply from 1, as no ratings
    do.
    """
    beyond = values > 10
    if beyond.sum() >= 5 and shares[beyond].sum() >= 0.05:
        return True
    strays = len(values) <= 12 and _has_strays(values, shares)
    return bool(shares[values <= 1].sum() >= 0.4 and len(values) > 5 and not strays)


def _rating_scale(profile: Profile, settings: InputSettings, where: str) -> Feedback:
    low, high = settings.scale or (profile.low, profile.high)
    like_at = above_middle(low, high) if settings.like_at is None else settings.like_at
    feedback = Feedback("ratings", (low, high), like_at)
    if settings.scale:
        return feedback
    values, shares = _distribution(profile)
    span = f"{where} run from {low:g} to {high:g}"

    def likes(lowest: float, highest: float) -> float:
        """Return the share of the rows that would be likes on that scale."""
        least = above_middle(lowest, highest) if settings.like_at is None else like_at
        return float(shares[values >= np.float32(least)].sum())

    if np.count_nonzero(values < 0) == 1 and high >= 3:
        raise unclear_marker(f"{span}, and {low:g} is the only one below zero.", low, high)
    core = np.flatnonzero((shares.cumsum() > _RARE) & (shares[::-1].cumsum()[::-1] > _RARE))
    bottom, top = values[core[0]], values[core[-1]]
    far = 0 < top - bottom < min(bottom - low, high - top) or _has_strays(values, shares)
    in_steps = len(core) <= _MOST_STEPS and (low, high) not in _USUAL_SCALES
    if far or (in_steps and bottom < top and abs(likes(bottom, top) - likes(low, high)) > 2 * _RARE):
        raise _unclear(f"{span}, but a few lie far from the rest.")
    if like_at > high:
        raise DataError(f"{span}, so none reaches input.like_at, {like_at:g}. Lower it.")
    if settings.like_at is None and low < high and likes(low, high) < _MIN_LIKES:
        raise _unclear(f"{span}, which as a scale leaves only {likes(low, high):.1%} of the rows as likes.")
    if (
        low == 0
        and 4 < len(values) <= _MOST_STEPS
        and _stands_out(*(profile.histogram[at] for at in values[:2]))
    ):
        if likes(values[1], high) != likes(low, high):
            raise unclear_marker(f"{span}, and {shares[0]:.0%} of them are 0.", 0, high)
        return replace(feedback, unclear_zero=True)
    return feedback


def _stands_out(rows: int, next_rows: int) -> bool:
    """Return whether the lowest value is so much more common than the next that it can hardly be a rating."""
    return bool(rows > 1.5 * next_rows + 3 * (rows + next_rows) ** 0.5)


def _check_known_scale(profile: Profile, known: Feedback, key: str, settings: InputSettings) -> None:
    """A few ratings past the training range are real, and stay. Many mean that the scale has changed."""
    if known.scale is None or not profile.histogram:
        return
    (low, high), (values, shares) = known.scale, _distribution(profile)
    margin = max(high - low, 1) / 4
    if shares[(values < low - margin) | (values > high + margin)].sum() > settings.max_malformed:
        raise DataError(
            f"The ratings of {key} run from {profile.low:g} to {profile.high:g}, but the model's scale is "
            f"{low:g} to {high:g}. Check input.columns.rating, or train on this scale (input.scale)."
        )


def _unclear(cause: str) -> DataError:
    return DataError(
        f"{cause} If they are ratings, set input.scale, such as [1, 5]; values outside it are skipped. "
        "List those that mean "
        '"not rated" in input.unrated. Otherwise set input.feedback to counts, or to events to ignore them.'
    )
