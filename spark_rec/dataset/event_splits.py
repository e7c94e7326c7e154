"""Holding events out of the training data, before any repeat is settled.

Each function looks at one block of users. Its result depends only on the events and the seed, not on the
blocks or on the order of the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spark_rec.dataset.history import has_signal
from spark_rec.engine.blocks import NO_TIME, Entries
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.kernels.hashing import mix, uniform

_BINS = 1024  # into which each query cuts the times that may still hold the wanted one

Masks = tuple[np.ndarray, np.ndarray]
"""Which events are kept for training, and which are held out. An event may be in neither."""


def is_target(events: Entries) -> np.ndarray:
    """Return whether each event is one to predict: it has a signal, and it counts as seen."""
    return has_signal(events) if events.seen is None else has_signal(events) & events.seen


def times_of(events: Entries) -> np.ndarray:
    """Return each event's time. An event with none counts as the earliest."""
    return np.full(len(events.rows), float(NO_TIME)) if events.times is None else events.times


class _Units(NamedTuple):
    of_event: np.ndarray
    """The position of each event's unit in the other arrays."""
    users: np.ndarray
    draws: np.ndarray
    """A number from 0 to 1, from a hash of the unit and the seed."""
    starts: np.ndarray
    testable: np.ndarray
    """Whether the unit has a target event, and starts inside the window."""


@dataclass(frozen=True)
class Holdout:
    """The splits that hold out whole units of a user's events.

    A unit is a basket. Outside of baskets it is an item with all its events, or with `repeats`, each time
    that the user came to the item.
    """

    repeats: bool
    since: float
    seed: int

    def at_random(self, events: Entries, low: float, high: float) -> Masks:
        """Hold out the units whose draw falls in this range."""
        units = self._units(events)
        held = (units.testable & (low <= units.draws) & (units.draws < high))[units.of_event]
        return ~held, held

    def per_user(self, events: Entries, share: float, most: int | None, latest: bool) -> Masks:
        """Hold out a share of each user's units, or `most`: at least one, but never the only one left.

        They are the `latest`, or else drawn at random. Draws also order equal times.
        """
        units = self._units(events)
        own = np.flatnonzero(units.testable)
        own = own[np.lexsort((units.draws[own], *([units.starts[own]] if latest else []), units.users[own]))]
        sizes = np.bincount(units.users[own], minlength=len(events.row_ids))
        counts = np.minimum(most or np.maximum(np.floor(share * sizes + 0.5), 1), sizes - 1)
        chosen = np.zeros(len(units.users), bool)
        chosen[own] = np.arange(len(own)) >= np.repeat(sizes.cumsum() - counts, sizes)
        held = chosen[units.of_event]
        if not latest:
            return ~held, held

        # Each user has a cut in time. Earlier views of a held-out item are trained on, and nothing later is.
        times, cuts = times_of(events), np.full(len(sizes), np.inf)
        np.minimum.at(cuts, units.users[chosen], units.starts[chosen])
        held &= times >= cuts[events.rows]
        later = times > cuts[events.rows]
        if events.baskets is not None:
            later |= _in_basket(events) & np.isin(units.of_event, units.of_event[later])
        return ~held & ~later, held

    def of_users(self, events: Entries, share: float) -> Masks:
        """Hold out every event of a share of the users."""
        held = (uniform(mix(keys_of(events.row_ids), self.seed)) < share)[events.rows]
        return ~held, held

    def _units(self, events: Entries) -> _Units:
        target, names = is_target(events), keys_of(events.column_ids)[events.columns]
        if self.repeats:
            visits = _visit_numbers(events, target)
            names = np.where(visits > 0, mix(names ^ mix(visits)), names)
        dated = target
        if events.baskets is not None:
            inside = _in_basket(events)
            names[inside] = mix(keys_of(events.baskets.dictionary))[events.baskets.indices.drop_null()]
            dated = target | inside
        keys = mix(mix(keys_of(events.row_ids), self.seed)[events.rows] ^ names)
        keys, of_event = np.unique(keys, return_inverse=True)
        users, starts, testable = (
            np.empty(len(keys), np.int32),
            np.full(len(keys), np.inf),
            np.zeros(len(keys), bool),
        )
        users[of_event], testable[of_event[target]] = events.rows, True
        np.minimum.at(starts, of_event[dated], times_of(events)[dated])
        return _Units(of_event, users, uniform(keys), starts, testable & (starts >= self.since))


def _in_basket(events: Entries) -> np.ndarray:
    assert events.baskets is not None
    return events.baskets.is_valid().to_numpy(zero_copy_only=False)


def _visit_numbers(events: Entries, target: np.ndarray) -> np.ndarray:
    """Number each pair's target events from 0, in order of time. Those at one time share a number."""
    own = np.flatnonzero(target)
    pairs = events.rows[own] * np.int64(len(events.column_ids)) + events.columns[own]
    times = times_of(events)[own]
    contexts = None if events.contexts is None else events.contexts.indices.to_numpy()
    order = np.lexsort((*(ties[own] for ties in (contexts, events.values) if ties is not None), times, pairs))
    times, new_pair = times[order], np.diff(pairs[order], prepend=-1) != 0
    visits = np.cumsum(new_pair | (np.diff(times, prepend=0) != 0) | (times == NO_TIME))
    numbers = np.zeros(len(target), np.uint64)
    numbers[own[order]] = visits - np.maximum.accumulate(np.where(new_pair, visits, 0))
    return numbers


def at_time(events: Entries, cut: float) -> Masks:
    """Hold out the events from `cut` on."""
    held = times_of(events) >= cut
    return ~held, held


def gap_in_time(times: Blocked[np.ndarray], share: float) -> tuple[float, float] | None:
    """Return two successive times, such that those from the second on come closest to `share` of all.

    Returns None if there are no two different times.
    """
    spans = np.array(map_blocks(_bins, times, -np.inf, np.inf, 1).collect())
    later, low, high = 0, spans[:, 1].min(), spans[:, 2].max()
    if not low < high:
        return None
    wanted, before, following = share * spans[:, 0].sum(), -np.inf, np.inf
    while low < high:
        parts = np.array(map_blocks(_bins, times, low, high, _BINS).collect())
        counts, lows, highs = parts[:, 0].sum(axis=0), parts[:, 1].min(axis=0), parts[:, 2].max(axis=0)
        after = later + counts.sum() - counts.cumsum()
        found = np.flatnonzero((after <= wanted) & (counts > 0))[0]
        before, following = highs[:found].max(initial=before), lows[found + 1 :].min(initial=following)
        later, tied, low, high = after[found], counts[found], lows[found], highs[found]
    # Events at one time stay together: before the cut, unless after it is closer or leaves the only test.
    if before > -np.inf and (not later or later + tied - wanted < wanted - later):
        return float(before), float(low)
    return float(low), float(following)


def _bins(times: np.ndarray, low: float, high: float, bins: int) -> np.ndarray:
    """For each equal part of the range: the number of times in it, the earliest and the latest."""
    times = times[(times != NO_TIME) & (low <= times) & (times <= high)]
    places = np.zeros(len(times), int)
    if bins > 1:
        places = np.minimum(((times - low) / (high - low) * bins).astype(int), bins - 1)
    earliest, latest = np.full(bins, np.inf), np.full(bins, -np.inf)
    np.minimum.at(earliest, places, times)
    np.maximum.at(latest, places, times)
    return np.array([np.bincount(places, minlength=bins), earliest, latest])
