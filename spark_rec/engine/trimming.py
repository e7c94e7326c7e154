"""Which rows are trained on, and how much each counts: a window in time, a half-life and minimum counts."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from spark_rec.data.settings import InputSettings, duration, moment
from spark_rec.engine.blocks import NO_TIME, Block, Entries
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.routing import lookup, sum_by_id
from spark_rec.engine.splits import first_of_pair
from spark_rec.engine.tables import Table
from spark_rec.errors import DataError
from spark_rec.kernels.sparse import tally

_DAY = 86_400
_LAST_DAY = 100_000  # in the year 2243
_EARLIEST = 1e8  # epoch seconds, in the year 1973
_STRAYS = 0.001  # the share of rows that may be dated in the future without moving the present
_MOST_HALVINGS = 10  # so that a user with only old likes is still known


def _seconds(times: np.ndarray, as_dates: bool = False) -> np.ndarray:
    """Epoch seconds from seconds, milli-, micro- or nanoseconds, or from dates written as 20240403."""
    known = times != NO_TIME
    seconds = times.astype(np.float64)
    if as_dates:
        years, rest = np.divmod(seconds[known].astype(np.int64), 10_000)
        months = (12 * (years - 1970) + rest // 100 - 1).astype("datetime64[M]")
        seconds[known] = (months.astype("datetime64[D]").astype(np.int64) + rest % 100 - 1) * _DAY
    for _ in range(3):
        # 1e11 seconds is the year 5138.
        seconds[known & (np.abs(seconds) > 1e11)] /= 1000
    return seconds


@dataclass(frozen=True)
class Calendar:
    """How a table's times are spread."""

    days: Counter[int] = field(default_factory=Counter)
    """The rows of each day since the epoch."""
    ends: dict[int, float] = field(default_factory=dict)
    """The latest time in each of those days."""
    dated: int = 0
    """The rows whose times are numbers such as 20240403."""

    @classmethod
    def of(cls, times: np.ndarray | None) -> "Calendar":
        if times is None or not len(times := times[times != NO_TIME]):
            return cls()
        as_dates = bool(times.min() > 19e6 and times.max() < 21.1e6)
        seconds = _seconds(times, as_dates)
        days = np.clip(seconds // _DAY, 0, _LAST_DAY).astype(np.int32)
        counts, ends = tally(days, _LAST_DAY + 1), np.full(_LAST_DAY + 1, -np.inf)
        np.maximum.at(ends, days, seconds)
        used = np.flatnonzero(counts).tolist()
        return cls(
            Counter({day: int(counts[day]) for day in used}),
            {day: float(ends[day]) for day in used},
            len(times) * as_dates,
        )

    def __add__(self, other: "Calendar") -> "Calendar":
        ends = self.ends | {day: max(end, self.ends.get(day, end)) for day, end in other.ends.items()}
        return Calendar(self.days + other.days, ends, self.dated + other.dated)

    @property
    def rows(self) -> int:
        return self.days.total()

    @property
    def as_dates(self) -> bool:
        return self.dated == self.rows > 0

    def latest(self) -> float:
        """The latest time, in epoch seconds, passing over a few rows that lie far beyond the others."""
        days = sorted(self.days, reverse=True)
        later = np.cumsum([self.days[day] for day in days])
        usual = days[int(np.searchsorted(later, _STRAYS * self.rows, side="right"))]
        return self.ends[next(day for day in days if day <= usual + 30)]


@dataclass(frozen=True)
class Window:
    """Times are epoch seconds."""

    since: float = -np.inf
    until: float = np.inf
    half_life: float | None = None
    now: float = 0.0
    """Where ages are counted from."""
    as_dates: bool = False
    span: float | None = None
    """How far `since` lies before `now`, where it was given that way."""

    @classmethod
    def of(
        cls, settings: InputSettings, calendar: Calendar, rows: int, key: str, then: float | None = None
    ) -> "Window":
        """`then` is the present of the model that the rows go with, and time does not run back from it."""
        if not settings.time_keys:
            return cls(as_dates=calendar.as_dates)
        if rows - calendar.rows > settings.max_malformed * rows or not calendar.rows:
            raise DataError(
                f"{settings.time_keys[0]} needs the time of each row, but {rows - calendar.rows:,} of the "
                f"{rows:,} rows of {key} have none. Name the column with input.columns.timestamp."
            )
        if not _EARLIEST < calendar.latest() < _LAST_DAY * _DAY:
            raise DataError(
                f"{settings.time_keys[0]} needs dates or epoch times, but the times of {key} are other "
                "numbers, such as a spreadsheet's day counts. Export them as ISO dates."
            )
        until = moment(settings.until) if settings.until else np.inf
        now, span = min(until, max(calendar.latest(), then or 0)), duration(settings.since or "")
        since = now - span if span else moment(settings.since) if settings.since else -np.inf
        return cls(since, until, duration(settings.half_life or ""), now, calendar.as_dates, span)

    def at(self, now: float) -> "Window":
        """As a job would have had it at that time."""
        since = now - self.span if self.span else self.since
        return replace(self, since=since, until=np.nextafter(now, np.inf), now=now)

    @property
    def trims(self) -> bool:
        return self.since > -np.inf or self.until < np.inf

    def applied(self, chunk: Entries, timed: bool) -> Entries:
        """The rows inside, with their weights. A row with no time counts as older than any other."""
        if chunk.times is None or not (timed or self.trims or self.half_life):
            return chunk
        seconds = _seconds(chunk.times, self.as_dates)
        if timed:
            chunk = replace(chunk, times=seconds)
        if self.half_life:
            halvings = np.clip((self.now - seconds) / self.half_life, 0, _MOST_HALVINGS)
            chunk = replace(chunk, weights=np.exp2(-halvings).astype(np.float32))
        if self.trims:
            chunk = chunk.take(np.flatnonzero((seconds >= self.since) & (seconds < self.until)))
        return chunk

    def summary(self) -> dict[str, Any]:
        times = {
            "since": self.since,
            "until": self.until,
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
    if per_item > 1:
        totals = sum_by_id(each(_users_by_item, records))
        common = each(lambda table: Table(table.where(table["users"] >= per_item).ids), totals)
        kept = lookup(each(lambda block: block.column_ids, records), common)
        records = each(lambda block, items: block.columns(items.ids), records, kept)
    return each(_with_enough, records, per_user)


def _users_by_item(block: Block) -> Table:
    counts = tally(block.matrix.indices[first_of_pair(block)], block.matrix.width)
    return Table(block.column_ids, {"users": counts})


def _with_enough(block: Block, fewest: int) -> Block:
    enough = block.matrix.row_sums(first_of_pair(block)) >= fewest
    return block.where(np.repeat(enough, block.matrix.sizes)).trimmed()
