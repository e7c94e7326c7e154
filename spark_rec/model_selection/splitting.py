"""Splitting events into training and test events, and choosing the kind of split that suits the data."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spark_rec.dataset.calendar import Calendar
from spark_rec.dataset.history import History
from spark_rec.dataset.splits import Holdout, Masks, at_time, gap_in_time, is_target, times_of
from spark_rec.dataset.trimming import Window
from spark_rec.engine.blocks import NO_TIME, Entries
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.errors import DataError
from spark_rec.model_selection.settings import Split, SplitSettings
from spark_rec.settings import duration, moment

_DATES = (1e8, 1e11)  # the epoch seconds that are shown as dates; others may only order the rows


class EventSplit(NamedTuple):
    history: History
    """The history as a job on the events of `train` alone would have read it."""
    train: Blocked[Entries]
    test: Blocked[Entries]
    newcomers: Blocked[Entries] | None = None
    """The other events of users who are held out of training."""


@dataclass(frozen=True)
class Splitter:
    kind: Split
    history: History
    events: Blocked[Entries]
    settings: SplitSettings
    holdout: Holdout
    cut: float = 0.0
    """The `time` split holds out the events from this time on."""
    baskets: bool = False
    reason: str = ""
    """Why the default is not the cut in time."""

    @classmethod
    def of(
        cls, engine: Engine, history: History, settings: SplitSettings, seed: int, repeats: bool = False
    ) -> "Splitter":
        """Choose the split of `history`. `repeats` says that lists may hold items that the user has seen."""
        kind = settings.chosen_split
        if kind in ("latest", "leave-last", "time") and not history.timed:
            key = "evaluate.holdout" if settings.holdout else f"evaluate.split={kind}"
            raise DataError(
                f"{key} needs the time of the rows, and most have none. Name the column "
                "with input.columns.timestamp, or choose a split such as per-user."
            )
        events = history.events(engine, settings.reads_times or repeats, kind != "time")
        history.log_pairs(history.pairs(events))
        baskets = kind != "time" and any(map_blocks(lambda part: part.baskets is not None, events).collect())
        holdout = Holdout(repeats, history.window.since, seed)
        chosen = cls(kind or "random", history, events, settings, holdout, baskets=baskets)
        if settings.holdout:
            return replace(chosen, cut=_given_cut(events, settings.holdout))
        if not history.timed or kind not in (None, "time"):
            return chosen
        cut = chosen._cut(settings.test_share, required=bool(kind))
        if cut is None:
            return replace(chosen, reason="all rows have the same time")
        if kind is None:
            users = map_blocks(_users_after, events, history.window, cut).total()
            if 2 * users["known"] <= users["all"]:
                few = f"{users['known']:,} of {users['all']:,}"
                reason = f"after a cut in time only {few} test users have a history"
                return replace(chosen, kind="latest", reason=reason)
        return replace(chosen, kind="time", cut=cut)

    def inner(self, seed: int) -> "Splitter":
        """Return the same kind of split, of the events that this one trains on."""
        history, events, *_ = self._single_split()
        holdout = replace(self.holdout, since=history.window.since, seed=seed)
        inner = replace(self, history=history, events=events, holdout=holdout, reason="")
        if self.kind != "time":
            return inner
        cut = inner._cut(0.5 if self.settings.holdout else self.settings.test_share, required=True)
        assert cut is not None
        if self.settings.holdout:
            # It validates on as long a period as the test has, but on at most half of the rows.
            length = _latest(self.events) - self.cut
            cut = max(cut, math.floor(min(self.cut - length, _latest(events))))
        return replace(inner, cut=cut)

    def __str__(self) -> str:
        share, last = f"{self.settings.test_share * 100:g}%", self.settings.last
        which = f"the latest {share}" if self.history.timed else f"a random {share}"
        unit = "basket" if self.baskets else "event" if self.holdout.repeats else "item"
        units = "(user, item) pairs" if unit == "item" else f"{unit}s"
        held = {
            "random": f"a random {share} of the {units}",
            "per-user": f"a random {share} of each user's {unit}s",
            "latest": f"the latest {share} of each user's {unit}s",
            "leave-last": "each user's latest " + (f"{last} {unit}s" if last > 1 else unit),
            "time": f"the rows from {_format_time(self.cut)} on",
            "users": f"{share} of the users, who are folded in without {which} of their {unit}s",
            "k-fold": f"each of {self.settings.folds} random folds of the {units} in turn",
        }
        return f"{self.kind}, holding out {held[self.kind]}" + f" ({self.reason})" * bool(self.reason)

    @property
    def until(self) -> str | None:
        """The value of `input.until` that gives a job the training rows of this split."""
        return _format_time(self.cut) if self.kind == "time" and _is_date(self.cut) else None

    def splits(self) -> Iterator[EventSplit]:
        """Return the training and test events of each fold."""
        if self.kind != "k-fold":
            return iter([self._single_split()])
        edges = pairwise(np.linspace(0, 1, self.settings.folds + 1))
        masks = (map_blocks(self.holdout.at_random, self.events, low, high) for low, high in edges)
        return (EventSplit(self.history, *_divide(self.events, held)) for held in masks)

    def _single_split(self) -> EventSplit:
        history, events, holdout, share = self.history, self.events, self.holdout, self.settings.test_share
        if self.kind == "users":
            train, others = _divide(events, map_blocks(holdout.of_users, events, share))
            known, test = _divide(others, map_blocks(holdout.per_user, others, share, None, history.timed))
            return EventSplit(history, train, test, known)
        if self.kind == "time":
            train, test = _divide(events, map_blocks(at_time, events, self.cut))
            return EventSplit(_as_of(history, train), train, test)
        if self.kind == "random":
            masks = map_blocks(holdout.at_random, events, 0, share)
        else:
            most = self.settings.last if self.kind == "leave-last" else None
            masks = map_blocks(holdout.per_user, events, share, most, self.kind != "per-user")
        return EventSplit(history, *_divide(events, masks))

    def _cut(self, share: float, required: bool) -> float | None:
        """Return the cut that holds out `share` of the target events, at a time that can be written down."""
        gap = gap_in_time(map_blocks(_target_times, self.events, self.history.window), share)
        if gap is None:
            if required:
                raise DataError(
                    "All rows have the same time, so there is no cut. Choose another evaluate.split."
                )
            return None
        before, after = gap
        if not _is_date(after):
            return after
        return float(math.floor(after)) if math.floor(after) > before else moment(_format_time(sum(gap) / 2))


def _divide(events: Blocked[Entries], masks: Blocked[Masks]) -> tuple[Blocked[Entries], Blocked[Entries]]:
    return (
        map_blocks(lambda part, both: part.where(both[0]), events, masks),
        map_blocks(lambda part, both: part.where(both[1]), events, masks),
    )


def _as_of(history: History, earlier: Blocked[Entries]) -> History:
    """Return the history with ages counted from the last `earlier` event, so that test rows change none."""
    if not (history.window.half_life or history.window.span):
        return history
    now = _latest(earlier)
    return replace(history, window=history.window.at(now), feedback=replace(history.feedback, now=now))


def _latest(events: Blocked[Entries]) -> float:
    """Return the time that a job on these events takes as its present, or 0 if none has a time."""
    calendar = map_blocks(lambda part: Calendar.of(times_of(part)[times_of(part) != NO_TIME]), events).total()
    return calendar.latest() if calendar.rows else 0.0


def _given_cut(events: Blocked[Entries], holdout: str) -> float:
    latest, span = _latest(events), duration(holdout)
    if not _is_date(latest):
        raise DataError(
            "evaluate.holdout needs dates or epoch times, but the input's times are other numbers. "
            "Use evaluate.split=time with evaluate.test_share."
        )
    cut = float(math.floor(latest - span)) if span else moment(holdout)
    sizes = map_blocks(lambda part: np.sum(at_time(part, cut), axis=1), events).total()
    if not sizes.all():
        raise DataError(
            f"evaluate.holdout={holdout} leaves no row to {'test' if sizes[0] else 'train'} on. The latest "
            f"row is from {_format_time(latest)}. Choose a date or a span inside the input's range of times."
        )
    return cut


def _target_times(events: Entries, window: Window) -> np.ndarray:
    return times_of(events)[is_target(events) & window.holds(events)]


def _users_after(events: Entries, window: Window, cut: float) -> Counter[str]:
    earlier, later = at_time(events, cut)
    known, tested = (
        np.bincount(events.rows[mask], minlength=len(events.row_ids)) > 0
        for mask in (earlier & window.holds(events), later & is_target(events))
    )
    return Counter(all=int(tested.sum()), known=int((tested & known).sum()))


def _is_date(time: float) -> bool:
    return _DATES[0] < time < _DATES[1]


def _format_time(time: float) -> str:
    if _is_date(time):
        return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")
    return f"time {time:.15g}"
