"""How a table's times are spread, and which of them is the present."""

import time
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np

DAY = 86_400
_FIRST_DAY, _LAST_DAY = 1158, 100_000  # in the years 1973 and 2243; other numbers are no dates
_STRAYS = 0.001  # the share of rows that may lie far beyond the others without moving the present


def _no_days() -> np.ndarray:
    return np.empty(0, np.intp)


@dataclass(frozen=True)
class Calendar:
    """The days since the epoch that have rows, in rising order, with each one's rows and range of times."""

    days: np.ndarray = field(default_factory=_no_days)
    counts: np.ndarray = field(default_factory=_no_days)
    starts: np.ndarray = field(default_factory=_no_days)
    ends: np.ndarray = field(default_factory=_no_days)

    @classmethod
    def of(cls, times: np.ndarray) -> "Calendar":
        if not (known := np.isfinite(times)).all():
            times = times[known]
        return cls._by_day(np.clip(times / DAY, 0, _LAST_DAY).astype(np.intp), None, times, times)

    @classmethod
    def _by_day(
        cls, days: np.ndarray, rows: np.ndarray | None, starts: np.ndarray, ends: np.ndarray
    ) -> "Calendar":
        counts = np.bincount(days, rows).astype(np.int64)
        first, last = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(first, days, starts)
        np.maximum.at(last, days, ends)
        used = np.flatnonzero(counts)
        return cls(used, counts[used], first[used], last[used])

    def __add__(self, other: "Calendar") -> "Calendar":
        return self._by_day(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def has_dates(self) -> bool:
        """Whether most times are dates, and not other numbers, such as positions or durations."""
        return bool(2 * self.counts[(self.days >= _FIRST_DAY) & (self.days < _LAST_DAY)].sum() > self.rows)

    def earliest(self) -> float:
        """Return the earliest date. Among dates, a number such as 0 only stands for a missing one."""
        return float(self.starts[self.days >= _FIRST_DAY][0])

    def latest(self) -> float:
        """Return the latest date, but for those after today and a few that lie far beyond the others."""
        # Somewhere it is tomorrow already.
        past = (self.days >= _FIRST_DAY) & (self.days <= time.time() // DAY + 1)
        days, counts = (each[past][::-1] if past.any() else each[::-1] for each in (self.days, self.counts))
        usual = days[np.searchsorted(counts.cumsum(), _STRAYS * counts.sum(), side="right")]
        return float(self.ends[self.days == days[days <= usual + 30][0]][0])

    def summary(self) -> dict[str, dict[str, str]]:
        if not self.has_dates:
            return {}
        return {"times": {"first": iso_time(self.earliest()), "last": iso_time(self.latest())}}


def iso_time(seconds: float) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
