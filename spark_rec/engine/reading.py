"""The one scan of a table of interactions, and what is decided from it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DataType

from spark_rec.data.failures import reading
from spark_rec.data.feedback import Feedback
from spark_rec.data.meaning import settle_feedback
from spark_rec.data.profile import Profile, screen
from spark_rec.data.ratings import prepare_ratings
from spark_rec.data.settings import InputSettings, duration, moment
from spark_rec.data.table import Table
from spark_rec.engine.blocks import NO_TIME, Entries
from spark_rec.engine.history import History
from spark_rec.engine.runner import Runner
from spark_rec.engine.sizing import Sketch
from spark_rec.engine.trimming import Window
from spark_rec.errors import DataError
from spark_rec.kernels.sparse import tally

_DAY = 86_400
_LAST_DAY = 100_000  # in the year 2243
_EARLIEST = 1e8  # epoch seconds, in the year 1973
_STRAYS = 0.001  # the share of rows that may be dated in the future without moving the present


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


def window_of(
    settings: InputSettings, calendar: Calendar, rows: int, key: str, then: float | None = None
) -> Window:
    """`then` is the present of the model that the rows go with, and time does not run back from it."""
    if not settings.time_keys:
        return Window()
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
    return Window(since, duration(settings.half_life or ""), now, span)


def read_history(
    runner: Runner,
    table: Table,
    settings: InputSettings,
    feedback: Feedback | None = None,
    types: Mapping[str, DataType] | None = None,
    timed: bool = False,
) -> History:
    """Scan `table`. Rows that go with a model, or test it, are given its `feedback` and id `types`."""
    if feedback:
        settings = settings.model_copy(update={"feedback": feedback.kind, "like_at": feedback.like_at})
    clocked = timed or bool(settings.time_keys)
    ratings = prepare_ratings(table, settings, clocked).cast(types or {})
    with reading(table.key):
        source, notes = runner.read(ratings.rows, partial(_screen, clocked), True, ratings.clean)
    profile = sum((profile for profile, _, _ in notes), Profile())
    found = settle_feedback(profile, ratings, settings, feedback)
    repeats = settings.duplicates or ("latest" if found.kind == "ratings" else "sum")
    size = sum((sketch for _, sketch, _ in notes), Sketch()).size()
    calendar = sum((calendar for _, _, calendar in notes), Calendar())
    window = window_of(settings, calendar, profile.rows, table.key, found.now)
    found = replace(found, half_life=settings.half_life, now=window.now if settings.time_keys else None)
    until = moment(settings.until) if settings.until else np.inf
    summary = {"columns": ratings.columns, **profile.summary(), **window.summary(until)}
    # Rows that go with a model are few, and every one of them counts.
    minimums = (1, 1) if feedback else (settings.min_user_rows, settings.min_item_rows)
    timed = timed and 2 * calendar.rows > profile.rows
    decode = partial(_decode, found.kind != "events", clocked and calendar.as_dates, until)
    return History(source, found, repeats, ratings.types, size, summary, timed, window, minimums, decode)


def _decode(valued: bool, as_dates: bool, until: float, chunk: Entries) -> Entries:
    times = None if chunk.times is None else _seconds(chunk.times, as_dates)
    chunk = replace(chunk, values=chunk.values if valued else None, times=times)
    if times is not None and until < np.inf:
        chunk = chunk.take(np.flatnonzero(times < until)).trimmed()
    return chunk


def _screen(clocked: bool, rows: pa.Table) -> tuple[Entries, tuple[Profile, Sketch, Calendar]]:
    good, profile = screen(rows)
    entries = Entries.of(good)
    return entries, (profile, Sketch.of(entries), Calendar.of(entries.times if clocked else None))
