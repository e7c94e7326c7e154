"""The interactions that have been read, and the views of them as blocks of users.

There are three views. The events are the rows as they were read. The training records are the events that a
model learns from, with repeats aggregated. The pairs are everything that each user has interacted with,
including what training leaves out, and decide which items count as seen.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.trimming import Window, with_minimums
from spark_rec.engine.blocks import Block, Entries, by_pair
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.routing import column_counts
from spark_rec.engine.sizing import Size

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """A validated table of interactions that Spark holds, with the meaning of its values."""

    source: Source[Any]
    feedback: Feedback
    repeats: str
    types: dict[str, pa.DataType]
    size: Size
    summary: dict[str, Any]
    timed: bool = False
    """Whether most rows have a time."""
    window: Window = field(default_factory=Window)
    minimums: tuple[int, int] = (1, 1)
    """The fewest interactions that a user, and an item, must have to be trained on."""
    decode: Callable[[Any], Entries] = lambda chunk: chunk
    """This turns a stored chunk into events, and drops the rows that the job ignores, with their ids.

    The events' times are float64 epoch seconds or plain positions.
    """
    signals_only: bool = True
    """Whether every event has a value other than NaN, and counts as seen."""

    @property
    def trims(self) -> bool:
        """Whether the training records may differ from the pairs that users have seen."""
        return self.window.trims or self.minimums != (1, 1) or not self.signals_only

    def events(self, engine: Engine, timed: bool = False, baskets: bool = False) -> Blocked[Entries]:
        """Return each block's events, with repeats kept. Times and baskets are included only on request."""
        return map_blocks(Entries.merged, self._scatter(engine, timed, baskets))

    def training(self, events: Blocked[Entries]) -> Blocked[Block]:
        """Return the training records: the events in the window that have a value, aggregated by pair."""
        return with_minimums(map_blocks(signals, events, self.repeats, self.window), *self.minimums)

    def pairs(self, events: Blocked[Entries]) -> Blocked[Block]:
        """Return an entry for each pair. Its value is NaN if none of its events has a value."""
        return map_blocks(_pairs, events, self.repeats)

    def views(self, engine: Engine) -> tuple[Blocked[Block], Blocked[Block] | None]:
        """Return the training records, and the pairs if those may differ, from one shuffle."""
        if not self.trims:
            return self.records(engine), None
        events = self.events(engine)
        return self.training(events), self.pairs(events)

    def records(self, engine: Engine) -> Blocked[Block]:
        """Return the training records of all the events."""
        if self.trims or self.window.half_life:
            return self.training(self.events(engine))
        return map_blocks(Block.assemble, self._scatter(engine), self.repeats)

    def all_pairs(self, engine: Engine) -> Blocked[Block]:
        """Return the pairs of all the events."""
        return self.pairs(self.events(engine))

    def log_pairs(self, pairs: Blocked[Block]) -> None:
        """Count the users, items and repeats of the input, given its `pairs`, and log them."""
        sizes = map_blocks(
            lambda block, items: np.array([len(block.ids), len(items), len(block.matrix.indices)]),
            pairs,
            column_counts(pairs, "users"),
        )
        self.log_counts(*sizes.total().tolist())

    def log_counts(self, users: int, items: int, pairs: int) -> None:
        counts = (f"{count:,}" for count in (users, items, self.size.rows - pairs))
        log.info("The input has %s users, %s items and %s repeats of a user and item", *counts)

    def _scatter(self, engine: Engine, timed: bool = False, baskets: bool = False) -> Blocked[list[Entries]]:
        timed = timed or self.repeats == "latest" or self.window.trims or bool(self.window.half_life)
        decode, blocks = self.decode, engine.blocks
        wanted = {"types": False, "times": timed, "baskets": baskets}
        unused: dict[str, Any] = {name: None for name, needed in wanted.items() if not needed}
        return engine.scatter(self.source, lambda chunk: replace(decode(chunk), **unused).split(blocks))


def has_signal(events: Entries) -> np.ndarray:
    """Return whether each event has a value to learn from. One that is seen but not rated has NaN."""
    return np.ones(len(events.rows), bool) if events.values is None else ~np.isnan(events.values)


def signals(events: Entries, repeats: str, window: Window) -> Block:
    """Return the events inside `window` that have a value, with their repeats aggregated."""
    events = replace(events, seen=None, baskets=None).where(has_signal(events) & window.holds(events))
    return Block.assemble([window.weighted(events)], repeats)


def _pairs(events: Entries, repeats: str) -> Block:
    signal = has_signal(events)
    if signal.all() and events.seen is None:
        return by_pair(Block.assemble([events], repeats), repeats)
    pairs = Block.assemble([replace(events, values=None, times=None, contexts=None)], "max")
    valued = Block.assemble([replace(events, seen=None).take(np.flatnonzero(signal))], repeats)
    valued, values = by_pair(valued, repeats), np.full(len(pairs.matrix.indices), np.nan, np.float32)
    values[np.searchsorted(pairs.cells(), valued.cells())] = valued.matrix.data
    return pairs.with_values(values)
