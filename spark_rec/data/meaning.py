"""Whether the values of a scanned table are ratings, counts or events."""

import logging

import numpy as np

from spark_rec.data.feedback import Feedback, Kind, above_middle
from spark_rec.data.flaws import check_rows, check_times, warn_of_skipped
from spark_rec.data.names import feedback_hint
from spark_rec.data.profile import Flaw, Profile
from spark_rec.data.ratings import Ratings
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError

log = logging.getLogger(__name__)

_MIN_LIKES = 0.05


def settle_feedback(
    profile: Profile, ratings: Ratings, settings: InputSettings, known: Feedback | None = None
) -> Feedback:
    """The feedback of a scanned table, which is `known` for rows that go with a model.

    Raises DataError if the table is empty, malformed or unclear.
    """
    check_rows(profile, ratings.key, settings)
    name = ratings.columns.get("rating")
    if known:
        feedback = known
        _check_known_scale(profile, known, ratings.key, settings)
    elif name is None:
        feedback = Feedback("events")
    else:
        where = f"The values in the column {name!r} of {ratings.key}"
        kind = settings.declared_feedback or _infer_kind(profile, feedback_hint(name), where)
        feedback = _rating_scale(profile, settings, where) if kind == "ratings" else Feedback(kind)
    if profile.flaws[Flaw.BAD_TIME] and (
        feedback.kind == "ratings" or settings.duplicates == "latest" or settings.time_keys
    ):
        check_times(profile, ratings, settings)
    warn_of_skipped(profile)
    columns = ", ".join(f"{role}: {name}" for role, name in ratings.columns.items())
    source = "" if ratings.key == "input.path" else f" of {ratings.key}"
    log.info("Read %s rows%s as %s (%s)", f"{profile.rows:,}", source, _wording(feedback), columns)
    return feedback


def _wording(feedback: Feedback) -> str:
    if feedback.scale is None:
        return feedback.kind
    low, high = feedback.scale
    return f"ratings from {low:g} to {high:g}, with likes {feedback.likes}"


def _distribution(profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in rising order, and the share of the rows that has each."""
    values, counts = np.array(sorted(profile.histogram.items())).T
    return values, counts / counts.sum()


def _has_strays(values: np.ndarray, shares: np.ndarray) -> bool:
    """Whether a few values, such as 99 or -99 for "no answer", lie far from all the others."""
    if len(values) < 4 or values[-1] - values[0] <= 10:
        return False
    cut = int(np.diff(values).argmax()) + 1
    bulk = slice(cut) if shares[:cut].sum() > 0.5 else slice(cut, None)
    return bool(shares[bulk].sum() >= 0.8 and values[cut] - values[cut - 1] > 2 * np.ptp(values[bulk]) > 0)


def _infer_kind(profile: Profile, hint: Kind | None, where: str) -> Kind:
    if profile.low == profile.high:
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
    """Whether many values lie beyond the usual scales, or they fall off steeply from 1, as no ratings do."""
    beyond = values > 10
    if beyond.sum() >= 5 and shares[beyond].sum() >= 0.05:
        return True
    strays = len(values) <= 12 and _has_strays(values, shares)
    return bool(shares[values <= 1].sum() >= 0.4 and len(values) > 5 and not strays)


def _rating_scale(profile: Profile, settings: InputSettings, where: str) -> Feedback:
    low, high = settings.scale or (profile.low, profile.high)
    like_at = above_middle(low, high) if settings.like_at is None else settings.like_at
    if settings.scale is None:
        values, shares = _distribution(profile)
        span = f"{where} run from {low:g} to {high:g}"
        if _has_strays(values, shares):
            raise _unclear(f"{span}, but a few lie far from the rest.")
        if like_at > high:
            raise DataError(f"{span}, so none reaches input.like_at, {like_at:g}. Lower it.")
        likes = shares[values >= np.float32(like_at)].sum()
        if settings.like_at is None and low < high and likes < _MIN_LIKES:
            raise _unclear(f"{span}, which as a scale leaves only {likes:.1%} of the rows as likes.")
    return Feedback("ratings", (low, high), like_at)


def _check_known_scale(profile: Profile, known: Feedback, key: str, settings: InputSettings) -> None:
    """A few ratings past the training range are real, and stay. Many mean that the scale has changed."""
    if known.scale is None:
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
        "Otherwise set input.feedback to counts, or to events to ignore them."
    )
