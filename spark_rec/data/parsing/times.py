"""Times from a raw column of any type, as epoch seconds. A blank is NaN, and what cannot be read is infinity.

Two things cannot be told from one value: whether 03/04/2024 starts with the day, and whether 20240403 is a
date. A task reads its rows both ways and votes, and the driver chooses one `Reading` for the whole table.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.data.parsing.date_patterns import USUAL, ZONE, from_pattern
from spark_rec.data.parsing.values import distinct
from spark_rec.dataset.calendar import DAY

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"[+-]?0+([.,]0*)?([eE][+-]?0+)?")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MILLISECONDS_FROM = 1e11  # as seconds, the year 5138
# The numbers that may be yyyyMMdd, perhaps with hours, minutes and seconds, by how many of those they have.
_DIGIT_DATES = ((1e7, 1e8), (19e8, 21e8), (19e10, 21e10), (19e12, 21e12))
_ABBREVIATIONS = {"EST": "-5", "EDT": "-4", "CST": "-6", "CDT": "-5", "MST": "-7", "MDT": "-6", "PST": "-8"}
_ABBREVIATIONS |= {"PDT": "-7", "CEST": "+2", "EEST": "+3", "JST": "+9"}
_ZEROED = np.array([ord("0") if chr(byte) in "0123456789" else byte for byte in range(256)], np.uint8)


class Reading(NamedTuple):
    month_first: bool = False
    digit_dates: bool = False


READINGS = [Reading(*both) for both in product((False, True), repeat=2)]
Times = dict[Reading, np.ndarray]
"""Readings that agree share one array."""


def choose_reading(votes: Counter[str]) -> Reading | None:
    """Return the reading that the votes support, or None if the order of day and month is open."""
    day_first, month_first = votes["day first"] > 0, votes["month first"] > 0
    if (day_first and month_first) or (votes["either first"] and not (day_first or month_first)):
        return None
    return Reading(month_first, votes["digit dates"] > votes["digit counts"])


@dataclass(frozen=True)
class TimeParser:
    date_format: str | None = None
    zone: str = "UTC"
    """The zone of times that name none."""

    def parse(self, cells: pa.ChunkedArray) -> tuple[Times, Counter[str]]:
        """Return each row's time under every reading, and the votes for `choose_reading`."""
        votes: Counter[str] = Counter()
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("s"))
        if pa.types.is_timestamp(cells.type):
            seconds = _floats(cells.cast(pa.int64())) / _PER_SECOND[cells.type.unit]
            return dict.fromkeys(READINGS, seconds if cells.type.tz else _in_utc(seconds, self.zone)), votes
        if self.date_format:
            cells = pc.replace_substring_regex(cells.cast(pa.string()), r"^(\d+)\.0$", r"\1")
        else:
            with suppress(pa.ArrowInvalid):
                _floats(cells[:8])  # A cast that fails still goes through every value.
                counts, dates = self._from_numbers(_floats(cells), votes)
                return {reading: dates if reading.digit_dates else counts for reading in READINGS}, votes
        numbers, day_first, month_first = self._from_text(cells.combine_chunks(), votes)
        spelled = np.isnan(numbers)
        if spelled.all():
            return {reading: month_first if reading.month_first else day_first for reading in READINGS}, votes
        numeric = self._from_numbers(numbers, votes)
        return {
            reading: np.where(
                spelled, month_first if reading.month_first else day_first, numeric[reading.digit_dates]
            )
            for reading in READINGS
        }, votes

    def reading_of(self, texts: list[str]) -> Reading | None:
        """Return the reading that a few values support, for a column that must be read before any vote."""
        return choose_reading(self.parse(pa.chunked_array([texts], pa.string()))[1])

    def _from_numbers(self, numbers: np.ndarray, votes: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
        """Read numbers as epoch times or positions, and as dates. Exports that were joined may mix units."""
        low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
        counts = numbers
        for _ in range(3 * bool(max(high, -low) > _MILLISECONDS_FROM)):
            counts = np.where(np.abs(counts) > _MILLISECONDS_FROM, counts / 1000, counts)
        dates = counts
        for clock_parts, (first, last) in enumerate(_DIGIT_DATES):
            if (
                low < last
                and high >= first
                and len(rows := np.flatnonzero((numbers >= first) & (numbers < last)))
            ):
                digits = numbers[rows].astype(np.int64) * 100 ** (3 - clock_parts)
                parts = [digits // 100**place % 100 for place in (4, 3, 2, 1, 0)]
                dates = dates.copy()
                dates[rows] = _in_utc(_epoch_seconds(digits // 100**5, *parts), self.zone)
                valid = int(np.isfinite(dates[rows]).sum())
                votes.update({"digit dates": valid, "digit counts": len(rows) - valid})
        return counts, dates

    def _from_text(self, cells: pa.Array, votes: Counter[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the plain numbers, and the dates read with the day first and with the month first.

        Values of one shape, such as `00/00/0000 0:00`, have their parts in the same places. So a pattern is
        matched once for each shape, and NumPy picks the digits.
        """
        cells = pc.ascii_trim_whitespace(cells.fill_null("")).cast(pa.large_string())
        _, offsets, data = cells.buffers()
        starts, text = np.frombuffer(offsets, np.int64)[cells.offset :], np.frombuffer(data or b"", np.uint8)
        zeroed = [None, offsets, pa.py_buffer(_ZEROED[text])]
        shapes, codes = distinct(pa.Array.from_buffers(cells.type, len(cells), zeroed, offset=cells.offset))
        groups = np.split(
            np.argsort(codes.astype(np.min_scalar_type(len(shapes))), kind="stable"),
            np.bincount(codes).cumsum(),
        )
        declared = [from_pattern(self.date_format)] if self.date_format else []
        numbers, day_first = np.full(len(cells), np.nan), np.full(len(cells), np.nan)
        swapped = []
        for shape, rows in zip(shapes.to_pylist(), groups, strict=False):
            # The usual patterns are for the rows that a declared one does not fit.
            match = next(filter(None, (pattern.fullmatch(shape) for pattern in declared + USUAL)), None)
            if match and not (declared and "leading" in match.re.groupindex):
                day_first[rows], other = self._dates(match, text, starts[rows], votes)
                swapped += [] if other is None else [(rows, other)]
            elif not declared and _NUMBER.fullmatch(shape):
                numbers[rows] = _floats(pc.replace_substring(cells.take(rows), ",", "."))
            elif "0" in shape:
                day_first[rows] = np.inf
        month_first = day_first.copy() if swapped else day_first
        for rows, other in swapped:
            month_first[rows] = other
        return numbers, day_first, month_first

    def _dates(
        self, match: re.Match[str], text: np.ndarray, starts: np.ndarray, votes: Counter[str]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the times of the values of one shape and, where the order is open, those with the month
        first.
        """
        found = {name: part for name, part in match.groupdict().items() if part}

        def number(name: str, default: int = 0) -> np.ndarray:
            if name not in found:
                return np.array(default)
            first, value = len(match.string[: match.start(name)].encode()), np.zeros(len(starts), np.int32)
            for place in range(first, first + min(len(found[name]), 9)):
                value = value * 10 + (text[place:][starts] - ord("0"))
            return value

        year, hour, month = number("year"), number("hour"), number("month", 1)
        if len(found["year"]) == 2:
            year = year + np.where(year < 69, 2000, 1900)
        if "half" in found:
            hour = np.where(hour > 12, hour, hour % 12 + 12 * (found["half"].upper() == "PM"))
        if "month_name" in found:
            name = found["month_name"][:3].lower()
            month = np.array(_MONTHS.index(name) + 1 if name in _MONTHS else 0)
        clock = hour, number("minute"), number("second")
        shift = number("fraction") / 10 ** min(len(found.get("fraction", "")), 9) + DAY * (
            number("day_of_year", 1) - 1
        )
        offset = (3600 * number("zone_hour") + 60 * number("zone_minute")) * (
            -1 if found.get("sign") == "-" else 1
        )
        is_utc = "sign" in found or re.search(r"(?i)(Z|UTC?|GMT)$", match.string)
        zone = found.get("region") or ("UTC" if is_utc else self.zone)

        def seconds(month: np.ndarray, day: np.ndarray) -> np.ndarray:
            return _in_utc(_epoch_seconds(year, month, day, *clock) + shift, zone) - offset

        if "leading" not in found:
            return seconds(month, number("day", 1)), None
        one, other = number("leading"), number("trailing")
        day_first, month_first = seconds(other, one), seconds(one, other)
        fits_day, fits_month = np.isfinite(day_first), np.isfinite(month_first)
        votes["day first"] += int((fits_day & ~fits_month).sum())
        votes["month first"] += int((fits_month & ~fits_day).sum())
        # Dates with periods start with the day wherever they are written.
        votes["either first"] += int((fits_day & fits_month & (one != other)).sum()) * (found["mark"] != ".")
        return day_first, month_first


def _floats(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


# The days from 1970 to the first of each month of the years 0 to 9999, and to the day after them.
_FIRST_DAYS = (
    (np.arange(12 * 10_000 + 1) - 12 * 1970).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
)


def _epoch_seconds(
    year: np.ndarray,
    month: np.ndarray,
    day: np.ndarray,
    hour: np.ndarray,
    minute: np.ndarray,
    second: np.ndarray,
) -> np.ndarray:
    place = 12 * year + np.clip(month, 1, 12) - 1
    days = _FIRST_DAYS[place] + (day - 1)
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (days < _FIRST_DAYS[place + 1])
    valid &= (hour <= 24) & (minute < 60) & (second <= 60)
    return np.where(valid, days * DAY + (3600 * hour + 60 * minute + second), np.inf)


def _in_utc(local: np.ndarray, zone: str) -> np.ndarray:
    """Convert the times on a zone's clocks. An hour that the clocks repeat is taken as its first."""
    fixed = re.fullmatch(ZONE, _ABBREVIATIONS.get(zone.upper(), zone), re.IGNORECASE)
    if fixed and not fixed["region"]:
        minutes = 60 * int(fixed["zone_hour"] or 0) + int(fixed["zone_minute"] or 0)
        return local - minutes * (-60 if fixed["sign"] == "-" else 60) if minutes else local
    whole = np.where(np.isfinite(local), local, 0).astype(np.int64)
    try:
        clocks = pa.array(whole, pa.timestamp("s"))
        instants = pc.assume_timezone(clocks, zone, ambiguous="earliest", nonexistent="latest")
    except pa.ArrowInvalid:
        return np.where(np.isnan(local), np.nan, np.inf)
    return local + (instants.cast(pa.int64()).to_numpy() - whole)
