"""What the values of a ratings table mean."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from spark_rec.errors import DataError

Kind = Literal["ratings", "counts", "events"]


@dataclass(frozen=True)
class Feedback:
    """The kind of feedback in the input, and how its values turn into likes.

    `scale` and `like_at`, the lowest rating that is a like, are set for ratings only. A stored study
    identifies its data by this class's `repr`, so the fields that only affect how rows are read are left out
    of it.
    """

    kind: Kind
    scale: tuple[float, float] | None = None
    like_at: float | None = None
    half_life: str | None = None
    """The setting `input.half_life`. When it is set, blocks have `weights`."""
    now: float | None = None
    """The epoch seconds that ages are counted from."""
    unrated: list[float] = field(default_factory=list, repr=False)
    """The values that mean "seen but not rated", from `input.unrated`."""
    events: dict[str, float] = field(default_factory=dict, repr=False)
    """The weight of each event type, if the table has types."""
    target: list[str] = field(default_factory=list, repr=False)
    """The event types to predict."""
    unclear_zero: bool = field(default=False, repr=False)
    """Whether a rating of 0 might mean "not rated". This matters only to a model that predicts ratings."""

    @property
    def likes(self) -> str:
        """Describe which ratings are likes, as in `above 3` or `from 4`."""
        assert self.scale is not None and self.like_at is not None
        low, high = self.scale
        above = low < high and self.like_at == above_middle(low, high)
        return f"above {(low + high) / 2:g}" if above else f"from {self.like_at:g}"

    def strength(self, values: np.ndarray) -> np.ndarray:
        """Return each value's strength as implicit feedback: 1 or 0 for a rating, and otherwise the count."""
        if self.like_at is not None:
            return (values >= np.float32(self.like_at)).astype(np.float32)
        return np.maximum(values, 0)


def above_middle(low: float, high: float) -> float:
    """Return the first float32 above the middle of a scale, because values are compared as float32."""
    return float(min(np.nextafter(np.float32((low + high) / 2), np.float32(np.inf)), high))


def unclear_marker(cause: str, marker: float, high: float) -> DataError:
    return DataError(
        f"{cause} If {marker:g} means that the item was seen and not rated, add "
        f"--set 'input.unrated=[{marker:g}]'. If it is a rating, add "
        f"--set 'input.scale=[{marker:g}, {high:g}]'."
    )
