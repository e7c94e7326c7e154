"""Which rows are trained on, and how much each counts: a window in time, a half-life and minimum counts."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from spark_rec.dataset.pair_splits import first_of_pair
from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import lookup, sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import tally

_MOST_HALVINGS = 10  # so that a user with only old likes is still known


@dataclass(frozen=True)
class Window:
    """Times are epoch seconds."""

    since: float = -np.inf
    half_life: float | None = None
    now: float = 0.0
    """Where ages are counted from."""
    span: float | None = None
    """How far `since` lies before `now`, where it was given that way."""

    def at(self, now: float) -> "Window":
        """Return the window of a job whose latest row had this time."""
        return replace(self, since=now - self.span if self.span else self.since, now=now)

    @property
    def trims(self) -> bool:
        return self.since > -np.inf

    def holds(self, events: Entries) -> np.ndarray:
        """Return whether each event is inside. One with no time counts as older than any other."""
        return np.ones(len(events.rows), bool) if events.times is None else events.times >= self.since

    def weighted(self, events: Entries) -> Entries:
        """Return the events with the weight that the half-life leaves to each."""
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
    """Without the rare items, and then without the users who have too few of the others."""
    if per_user == per_item == 1:
        return records
    if per_item > 1:
        totals = sum_by_id(map_blocks(_users_by_item, records))
        common = map_blocks(lambda table: Table(table.where(table["users"] >= per_item).ids), totals)
        kept = lookup(map_blocks(lambda block: block.column_ids, records), common)
        records = map_blocks(lambda block, items: block.columns(items.ids), records, kept)
    return map_blocks(_with_enough, records, per_user)


def _users_by_item(block: Block) -> Table:
    counts = tally(block.matrix.indices[first_of_pair(block)], block.matrix.width)
    return Table(block.column_ids, {"users": counts})


def _with_enough(block: Block, fewest: int) -> Block:
    enough = block.matrix.row_sums(first_of_pair(block)) >= fewest
    return block.where(np.repeat(enough, block.matrix.sizes)).trimmed()
