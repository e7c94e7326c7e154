"""Splitting the data into training and test sets.

Evaluation splits events, before repeats are aggregated, with `Holdout` and `at_time`. A model that validates
itself splits its aggregated pairs, with `hash_split`. Every split depends only on the data and the seed, and
not on the number of blocks or the order of the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spark_rec.dataset.history import has_signal
from spark_rec.engine.blocks import NO_TIME, Block, Entries
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, hash_uniform, keys_of
from spark_rec.kernels.hashing import mix, uniform

_BINS = 1024  # in each histogram of the search for a cutoff time

Masks = tuple[np.ndarray, np.ndarray]
"""Which events are kept for training, and which are held out. An event may be in neither."""


def is_target(events: Entries) -> np.ndarray:
    """Return whether each event is one to predict, which means that it has a value and counts as seen."""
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

    A unit is a basket. Outside of baskets, it is an item with all its events, or with `repeats`, each visit
    of the user to the item. Only units that start at `since` or later are held out.
    """

    repeats: bool
    since: float
    seed: int

    def at_random(self, events: Entries, low: float, high: float) -> Masks:
        """Hold out the units whose random draw is at least `low` and below `high`."""
        units = self._units(events)
        held = (units.testable & (low <= units.draws) & (units.draws < high))[units.of_event]
        return ~held, held

    def per_user(self, events: Entries, share: float, most: int | None, latest: bool) -> Masks:
        """Hold out `most` of each user's units if that is given, and otherwise a `share` of them.

        At least one unit is held out, and at least one is kept, so a user with a single unit is not tested.
        The units are the `latest` ones, with ties broken at random, or else a random sample.
        """
        units = self._units(events)
        testable = np.flatnonzero(units.testable)
        testable = testable[
            np.lexsort(
                (units.draws[testable], *([units.starts[testable]] if latest else []), units.users[testable])
            )
        ]
        sizes = np.bincount(units.users[testable], minlength=len(events.row_ids))
        counts = np.minimum(most or np.maximum(np.floor(share * sizes + 0.5), 1), sizes - 1)
        chosen = np.zeros(len(units.users), bool)
        chosen[testable] = np.arange(len(testable)) >= np.repeat(sizes.cumsum() - counts, sizes)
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
        held = (hash_uniform(events.row_ids, self.seed) < share)[events.rows]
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
        users, testable = np.empty(len(keys), np.int32), np.zeros(len(keys), bool)
        starts = np.full(len(keys), np.inf)
        users[of_event], testable[of_event[target]] = events.rows, True
        np.minimum.at(starts, of_event[dated], times_of(events)[dated])
        return _Units(of_event, users, uniform(keys), starts, testable & (starts >= self.since))


def _in_basket(events: Entries) -> np.ndarray:
    assert events.baskets is not None
    return events.baskets.is_valid().to_numpy(zero_copy_only=False)


def _visit_numbers(events: Entries, target: np.ndarray) -> np.ndarray:
    """Number each pair's target events from 0, in order of time. Those at one time share a number."""
    targets = np.flatnonzero(target)
    pairs = events.rows[targets] * np.int64(len(events.column_ids)) + events.columns[targets]
    times = times_of(events)[targets]
    contexts = None if events.contexts is None else events.contexts.indices.to_numpy()
    order = np.lexsort(
        (*(ties[targets] for ties in (contexts, events.values) if ties is not None), times, pairs)
    )
    times, new_pair = times[order], np.diff(pairs[order], prepend=-1) != 0
    visits = np.cumsum(new_pair | (np.diff(times, prepend=0) != 0) | (times == NO_TIME))
    numbers = np.zeros(len(target), np.uint64)
    numbers[targets[order]] = visits - np.maximum.accumulate(np.where(new_pair, visits, 0))
    return numbers


def at_time(events: Entries, cut: float) -> Masks:
    """Hold out the events from `cut` on."""
    held = times_of(events) >= cut
    return ~held, held


def gap_in_time(times: Blocked[np.ndarray], share: float) -> tuple[float, float] | None:
    """Find the cutoff after which the share of all times is closest to `share`, by narrowing histograms.

    Returns the last time before the cutoff and the first time after it, or None if all times are equal.
    """
    spans = np.array(map_blocks(_histogram, times, -np.inf, np.inf, 1).collect())
    later, low, high = 0, spans[:, 1].min(), spans[:, 2].max()
    if not low < high:
        return None
    wanted, before, following = share * spans[:, 0].sum(), -np.inf, np.inf
    while low < high:
        parts = np.array(map_blocks(_histogram, times, low, high, _BINS).collect())
        counts, lows, highs = parts[:, 0].sum(axis=0), parts[:, 1].min(axis=0), parts[:, 2].max(axis=0)
        after = later + counts.sum() - counts.cumsum()
        found = np.flatnonzero((after <= wanted) & (counts > 0))[0]
        before, following = highs[:found].max(initial=before), lows[found + 1 :].min(initial=following)
        later, tied, low, high = after[found], counts[found], lows[found], highs[found]
    # Events at one time stay together. They are tested if that comes closer to the share, or nothing else is.
    if before > -np.inf and (not later or later + tied - wanted < wanted - later):
        return float(before), float(low)
    return float(low), float(following)


def _histogram(times: np.ndarray, low: float, high: float, bins: int) -> np.ndarray:
    """Cut the range into equal bins, and return each bin's count, earliest time and latest time."""
    times = times[(times != NO_TIME) & (low <= times) & (times <= high)]
    bin_numbers = np.zeros(len(times), int)
    if bins > 1:
        bin_numbers = np.minimum(((times - low) / (high - low) * bins).astype(int), bins - 1)
    earliest, latest = np.full(bins, np.inf), np.full(bins, -np.inf)
    np.minimum.at(earliest, bin_numbers, times)
    np.maximum.at(latest, bin_numbers, times)
    return np.array([np.bincount(bin_numbers, minlength=bins), earliest, latest])


def hash_split(history: Blocked[Block], share: float, seed: int) -> tuple[Blocked[Block], Blocked[Block]]:
    """Return training and test blocks. A pair's entries, one for each context, are on the same side."""
    test_mask = map_blocks(_pair_test_mask, history, share, seed)
    return (
        map_blocks(lambda block, held: block.where(~held).trimmed(), history, test_mask),
        map_blocks(lambda block, held: block.where(held).trimmed(), history, test_mask),
    )


def _pair_test_mask(block: Block, share: float, seed: int) -> np.ndarray:
    users, items = mix(keys_of(block.ids), seed), keys_of(block.column_ids)
    return uniform(mix(np.repeat(users, block.matrix.sizes) ^ items[block.matrix.indices])) < share


def user_sample_mask(block: Block, share: float, seed: int) -> np.ndarray:
    """Return whether each entry belongs to a seeded sample of `share` of the users."""
    return np.repeat(hash_uniform(block.ids, seed) < share, block.matrix.sizes)


def also_in(block: Block, others: Block) -> np.ndarray:
    """Return whether each entry's pair is also in `others`, and in the same context if both have contexts."""
    aligned = others.rows(block.ids).columns(block.column_ids)
    cells, other_cells = block.cells(), aligned.cells()
    if block.contexts is not None and aligned.contexts is not None:
        names = block.contexts.dictionary
        codes = find(aligned.contexts.dictionary, names)[aligned.contexts.indices.to_numpy()]
        cells = cells * len(names) + block.contexts.indices.to_numpy()
        other_cells = (other_cells * len(names) + codes)[codes >= 0]
    return np.append(other_cells, -1)[np.searchsorted(other_cells, cells)] == cells
