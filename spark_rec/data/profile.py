"""Bad rows set aside and values tallied, on the Arrow batches of the scan."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FLAW = "flaw"
"""An optional column: null for a sound row, else a flaw's code and then the row's text."""

_SAMPLES, _FEW_VALUES = 3, 20


class Flaw(Enum):
    """What can be wrong with a row. A row with several flaws counts under the first."""

    BROKEN_LINE = "line does not fit the columns"
    FOREIGN_ID = "id of another type than the model's"
    NO_USER = "no user"
    NO_ITEM = "no item"
    BAD_VALUE = "value is not a finite number"
    OFF_SCALE = "rating outside the scale"
    BAD_TIME = "unreadable timestamp"
    """The row is kept, as if it had no timestamp."""

    @property
    def code(self) -> str:
        return str(list(Flaw).index(self))


@dataclass(frozen=True)
class Profile:
    """What a scan saw. A sum of profiles does not depend on how the rows were ordered or divided."""

    rows: int = 0
    """The rows kept."""
    flaws: Counter[Flaw] = field(default_factory=Counter)
    samples: dict[Flaw, list[str]] = field(default_factory=dict)
    low: float = np.inf
    high: float = -np.inf
    histogram: Counter[float] = field(default_factory=Counter)
    """The kept values, cut to 8 significant bits: exact for ratings, and bounded in size for anything."""

    def __add__(self, other: "Profile") -> "Profile":
        flaws = self.flaws + other.flaws
        samples = {
            flaw: sorted({*self.samples.get(flaw, ()), *other.samples.get(flaw, ())})[:_SAMPLES]
            for flaw in flaws
        }
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Profile(self.rows + other.rows, flaws, samples, low, high, self.histogram + other.histogram)

    @property
    def skipped(self) -> dict[Flaw, int]:
        return {flaw: self.flaws[flaw] for flaw in Flaw if self.flaws[flaw] and flaw is not Flaw.BAD_TIME}

    @property
    def rows_read(self) -> int:
        return self.rows + sum(self.skipped.values())

    def summary(self) -> dict[str, Any]:
        skipped = {f.value: {"rows": rows, "samples": self.samples[f]} for f, rows in self.skipped.items()}
        summary = {"rows_read": self.rows_read, "rows_kept": self.rows, "skipped": skipped}
        if 1 < len(self.histogram) <= _FEW_VALUES:
            summary["values"] = {f"{value:.3g}": rows for value, rows in sorted(self.histogram.items())}
        return summary


def screen(batch: pa.Table) -> tuple[pa.Table, Profile]:
    """The good rows of a batch of `Ratings.rows`, without the flaw column, and the batch's profile."""
    good = batch.select([name for name in batch.column_names if name != FLAW])
    flaws: Counter[Flaw] = Counter()
    samples = {}
    if marks := _marks(batch):
        keep = np.ones(len(batch), dtype=bool)
        for flaw in filter(marks.__contains__, Flaw):
            if (marked := marks[flaw] & keep).any():
                flaws[flaw] = int(marked.sum())
                samples[flaw] = _samples(batch.filter(marked), flaw)
                if flaw is not Flaw.BAD_TIME:
                    keep &= ~marked
        good = good.filter(keep)
    if "value" not in good.column_names or not len(good):
        return good, Profile(len(good), flaws, samples)
    values = good["value"].to_numpy()
    counts = np.bincount(values.view(np.uint32) >> 16)
    used = np.flatnonzero(counts)
    histogram: Counter[float] = Counter()
    for value, count in zip((used.astype(np.uint32) << 16).view(np.float32), counts[used], strict=True):
        histogram[float(value)] += int(count)
    # Going through text gives 0.1, not the 0.10000000149 that float32 holds.
    low, high = (float(str(end)) + 0.0 for end in (values.min(), values.max()))
    return good, Profile(len(good), flaws, samples, low, high, histogram)


def _marks(batch: pa.Table) -> dict[Flaw, np.ndarray]:
    """A mask for each flaw that occurs in the batch."""
    masks = {}
    if FLAW in batch.column_names and batch[FLAW].null_count < len(batch):
        codes = pc.utf8_slice_codeunits(batch[FLAW], 0, 1)
        masks = {flaw: pc.fill_null(pc.equal(codes, flaw.code), False) for flaw in Flaw}
    for role, flaw in (("user", Flaw.NO_USER), ("item", Flaw.NO_ITEM)):
        ids = batch[role]
        if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
            masks[flaw] = pc.fill_null(pc.equal(pc.binary_length(ids), 0), True)
        elif ids.null_count:
            masks[flaw] = pc.is_null(ids)
    if "value" in batch.column_names:
        masks[Flaw.BAD_VALUE] = pc.invert(pc.fill_null(pc.is_finite(batch["value"]), False))
    return {flaw: mask.to_numpy() for flaw, mask in masks.items() if pc.any(mask).as_py()}


def _samples(rows: pa.Table, flaw: Flaw) -> list[str]:
    """The rows that come first as text, which are the same however the input is divided."""
    cells = [_as_text(rows[name]) for name in ("user", "item", "value") if name in rows.column_names]
    texts = pc.binary_join_element_wise(*cells, ", ", null_handling="replace")
    if FLAW in rows.column_names:
        flagged = _as_text(rows[FLAW])
        own = pc.fill_null(pc.starts_with(flagged, flaw.code), False)
        texts = pc.if_else(own, pc.utf8_slice_codeunits(flagged, 1), texts)
    distinct = pc.unique(texts)
    return sorted(distinct.take(pc.bottom_k_unstable(distinct, _SAMPLES)).to_pylist())


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return pa.chunked_array([[each.hex() if each else None for each in cells.to_pylist()]], pa.string())
    return cells.cast(pa.string())
