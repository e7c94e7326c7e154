"""The time window, the time decay and the minimum counts, which decide what a model is trained on."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from spark_rec.engine.blocks import Block, Entries, first_of_pair
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import filter_columns, sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import tally

_MOST_HALVINGS = 10  # so that a user with only old likes is still known


@dataclass(frozen=True)
class Window:
    """The period that a model is trained on, and the decay inside it. Times are in epoch seconds."""

    since: float = -np.inf
    half_life: float | None = None
    now: float = 0.0
    """The time that ages are counted from."""
    span: float | None = None
    """The seconds from `since` to `now`, if the window was given as a duration."""

    def at(self, now: float) -> "Window":
        """Return the window of a job whose latest row had this time."""
        return replace(self, since=now - self.span if self.span else self.since, now=now)

    @property
    def trims(self) -> bool:
        return self.since > -np.inf

    def holds(self, events: Entries) -> np.ndarray:
        """Return whether each event is inside the window. An event with no time counts as the oldest."""
        return np.ones(len(events.rows), bool) if events.times is None else events.times >= self.since

    def weighted(self, events: Entries) -> Entries:
        """Return the events with their time-decay weights."""
        if events.times is None or not self.half_life:
            return events
        halvings = np.clip((self.now - events.times) / self.half_life, 0, _MOST_HALVINGS)
        return replace(events, weights=np.exp2(-halvings).astype(np.float32))

    def summary(self, until: float = np.inf) -> dict[str, Any]:
        times = {
            "since": self.since,
            "until": until,
            "ages_from": self.now if self.half_life else np.inf,
        }
        epoch = datetime.fromtimestamp(0, UTC)
        return {
            name: (epoch + timedelta(seconds=time)).isoformat(timespec="seconds")
            for name, time in times.items()
            if abs(time) < 6e10
        }


def with_minimums(records: Blocked[Block], per_user: int, per_item: int) -> Blocked[Block]:
    """Drop the items with too few users, and then the users with too few of the remaining items."""
    if per_user == per_item == 1:
        return records
    if per_item > 1:
        totals = sum_by_id(map_blocks(_users_by_item, records))
        common = map_blocks(lambda table: table.ids.filter(table["users"] >= per_item), totals)
        records = filter_columns(records, common)
    return map_blocks(_with_enough, records, per_user)


def _users_by_item(block: Block) -> Table:
    counts = tally(block.matrix.indices[first_of_pair(block)], block.matrix.width)
    return Table(block.column_ids, {"users": counts})


def _with_enough(block: Block, fewest: int) -> Block:
    enough = block.matrix.row_sums(first_of_pair(block)) >= fewest
    return block.where(np.repeat(enough, block.matrix.sizes)).trimmed()
