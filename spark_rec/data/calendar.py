"""How a table's times are spread, and which of them is the present."""

import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np

from spark_rec.data.times import DAY

_FIRST_DAY, _LAST_DAY = 1158, 100_000  # in the years 1973 and 2243; other numbers are no dates
_STRAYS = 0.001  # the share of rows that may lie far beyond the others without moving the present


@dataclass(frozen=True)
class Calendar:
    days: Counter[int] = field(default_factory=Counter)
    """The rows of each day since the epoch."""
    starts: dict[int, float] = field(default_factory=dict)
    """The earliest time in each of those days."""
    ends: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, times: np.ndarray) -> "Calendar":
        if not (known := np.isfinite(times)).all():
            times = times[known]
        days = np.clip(times / DAY, 0, _LAST_DAY).astype(np.intp)
        counts = np.bincount(days)
        starts, ends = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(starts, days, times)
        np.maximum.at(ends, days, times)
        used = np.flatnonzero(counts)
        rows, first, last = (
            dict(zip(used.tolist(), each[used].tolist(), strict=True)) for each in (counts, starts, ends)
        )
        return cls(Counter(rows), first, last)

    def __add__(self, other: "Calendar") -> "Calendar":
        starts = self.starts | {day: min(at, self.starts.get(day, at)) for day, at in other.starts.items()}
        ends = self.ends | {day: max(at, self.ends.get(day, at)) for day, at in other.ends.items()}
        return Calendar(self.days + other.days, starts, ends)

    @property
    def rows(self) -> int:
        return self.days.total()

    @property
    def has_dates(self) -> bool:
        """Whether most times are dates, and not other numbers, such as positions or durations."""
        return 2 * sum(rows for day, rows in self.days.items() if _FIRST_DAY <= day < _LAST_DAY) > self.rows

    def earliest(self) -> float:
        """The earliest time. Among dates, a number such as 0 only stands for a missing one."""
        first_day = _FIRST_DAY if self.has_dates else 0
        return self.starts[min(day for day in self.days if day >= first_day)]

    def latest(self) -> float:
        """The latest time, passing over rows dated after today and a few that lie far beyond the others."""
        # Somewhere it is tomorrow already.
        tomorrow = time.time() // DAY + 1
        past = [day for day in self.days if _FIRST_DAY <= day <= tomorrow] if self.has_dates else []
        days = sorted(past or self.days, reverse=True)
        later = np.cumsum([self.days[day] for day in days])
        usual = days[int(np.searchsorted(later, _STRAYS * later[-1], side="right"))]
        return self.ends[next(day for day in days if day <= usual + 30)]

    def summary(self) -> dict[str, dict[str, str]]:
        if not self.has_dates:
            return {}
        return {"times": {"first": iso_time(self.earliest()), "last": iso_time(self.latest())}}


def iso_time(seconds: float) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
