"""What a scan saw: every row is either kept or counted under the reason for skipping it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_rec.data.table import TableSource
from spark_rec.dataset.calendar import Calendar

SAMPLES = 3
MOST_TYPES = 100
_FEW_VALUES = 20


class Reason(Enum):
    WHERE = "left out by input.where"
    UNTIL = "at or after input.until"
    BROKEN_LINE = "line does not fit the columns"
    NO_USER = "no user"
    NO_ITEM = "no item"
    FOREIGN_ID = "id of another type than the model's"
    BAD_VALUE = "value is not a finite number"
    OFF_SCALE = "rating outside the scale"
    NO_TYPE = "no event type"
    NO_WEIGHT = "event of weight 0"
    ZERO_COUNT = "count of 0"
    BAD_TIME = "unreadable timestamp"
    """Such a row is kept, as if it had no timestamp."""


class RowKind(NamedTuple):
    """All that decides what a row says, once the table's feedback and the weights of its events are known."""

    type: str
    is_blank: bool
    is_zero: bool


@dataclass(frozen=True)
class Profile:
    """A sum of profiles does not depend on how the rows were ordered or divided."""

    kinds: Counter[RowKind] = field(default_factory=Counter)
    """The rows kept, by kind."""
    skipped: Counter[Reason] = field(default_factory=Counter)
    samples: dict[Reason, list[tuple[int, int, int]]] = field(default_factory=dict)
    """The positions of the first rows of each reason."""
    low: float = np.inf
    high: float = -np.inf
    histogram: Counter[float] = field(default_factory=Counter)
    """The kept values, cut to 8 significant bits: exact for ratings, and bounded in size for anything."""
    calendar: Calendar = field(default_factory=Calendar)
    bad_times: int = 0

    def __add__(self, other: "Profile") -> "Profile":
        samples = {
            reason: sorted([*self.samples.get(reason, ()), *other.samples.get(reason, ())])[:SAMPLES]
            for reason in self.samples | other.samples
        }
        return Profile(
            self.kinds + other.kinds,
            self.skipped + other.skipped,
            samples,
            min(self.low, other.low),
            max(self.high, other.high),
            self.histogram + other.histogram,
            self.calendar + other.calendar,
            self.bad_times + other.bad_times,
        )

    @property
    def rows(self) -> int:
        return self.kinds.total()

    @property
    def rows_read(self) -> int:
        return self.rows + self.skipped.total()

    def places(self, reason: Reason, origin: TableSource) -> list[str]:
        return list(map(origin.place, self.samples.get(reason, ())))

    def summary(self, origin: TableSource) -> dict[str, Any]:
        skipped = {
            reason.value: {"rows": self.skipped[reason], "samples": self.places(reason, origin)}
            for reason in Reason
            if self.skipped[reason]
        }
        summary = {"rows_read": self.rows_read, "rows_kept": self.rows, "skipped": skipped}
        if blank := sum(rows for kind, rows in self.kinds.items() if kind.is_blank):
            summary["rows_without_value"] = blank
        if 1 < len(self.histogram) <= _FEW_VALUES:
            summary["values"] = {f"{value:.3g}": rows for value, rows in sorted(self.histogram.items())}
        return summary


def row_kinds(
    rows: int, values: np.ndarray | None, types: pa.DictionaryArray | None
) -> tuple[list[RowKind], np.ndarray]:
    """Return the kinds that these rows may have, and each row's position among them."""
    names = [""] if types is None else types.dictionary.to_pylist()
    kinds = [RowKind(name, state == 1, state == 2) for name in names for state in range(3)]
    codes = np.zeros(rows, np.int8) if types is None else 3 * types.indices.to_numpy()
    return kinds, codes if values is None else codes + np.isnan(values) + np.int8(2) * (values == 0)


def tally(rows: int, values: np.ndarray | None, types: pa.DictionaryArray | None) -> Profile:
    """Return the profile of some kept rows."""
    if values is None and types is None:
        return Profile(Counter({RowKind("", False, False): rows}))
    kinds, codes = row_kinds(rows, values, types)
    counts = np.bincount(codes)
    used = np.flatnonzero(counts)
    # So many types stop the job, and only the rows still have to add up.
    counts[used[3 * MOST_TYPES : 3 * MOST_TYPES + 1]] += counts[used[3 * MOST_TYPES + 1 :]].sum()
    by_kind = Counter({kinds[at]: int(counts[at]) for at in used[: 3 * MOST_TYPES + 1]})
    if values is not None and any(kind.is_blank for kind in by_kind):
        values = values[~np.isnan(values)]
    if values is None or not len(values):
        return Profile(by_kind)
    counts = np.bincount(values.view(np.uint32) >> 16)
    used = np.flatnonzero(counts)
    histogram: Counter[float] = Counter()
    for value, count in zip((used.astype(np.uint32) << 16).view(np.float32), counts[used], strict=True):
        histogram[float(value)] += int(count)
    # Going through text gives 0.1, not the 0.10000000149 that float32 holds.
    low, high = (float(str(end)) + 0.0 for end in (values.min(), values.max()))
    return Profile(by_kind, low=low, high=high, histogram=histogram)
