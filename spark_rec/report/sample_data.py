"""What a job's program hands to its report: plain values of a bounded size."""

from dataclasses import dataclass
from typing import Any

from spark_rec.dataset.feedback import Feedback
from spark_rec.ranking.scorers.protocols import Role


@dataclass(frozen=True)
class SeenItem:
    title: str
    value: float | None
    """The rating or the count. None for an event."""


@dataclass(frozen=True)
class ListedItem:
    title: str
    because: list[str]
    fallback: bool
    hit: bool
    """Whether the item is among the user's held-out likes."""


@dataclass(frozen=True)
class SampleUser:
    name: str
    interactions: int
    held_out: int
    history: list[SeenItem]
    """The highest values."""
    listed: list[ListedItem]
    reasons: Role
    """Whether `because` names the user's own items, or other users."""


@dataclass(frozen=True)
class ReportSample:
    """A look at one trained model and its data."""

    feedback: Feedback
    extras: dict[str, Any]
    """Counts of the side tables."""
    user_sizes: list[int]
    """How many users have 0, 1, 2 to 3, 4 to 7, ... interactions."""
    item_sizes: list[int]
    users: list[SampleUser]
