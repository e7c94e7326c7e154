"""The data that a job collects for its report: plain values of a bounded size."""

from dataclasses import dataclass
from typing import Any

from spark_rec.dataset.feedback import Feedback
from spark_rec.ranking.scorers.protocols import Role


@dataclass(frozen=True)
class SeenItem:
    title: str
    value: float | None
    """The rating or the count, or None for an event."""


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
    """The user's items with the highest values."""
    listed: list[ListedItem]
    reasons: Role
    """Whether `because` names the user's own items, or other users."""


@dataclass(frozen=True)
class ReportSample:
    """The sample users and histograms of one trained model."""

    feedback: Feedback
    side_tables: dict[str, Any]
    """The counts of each side table, by its setting."""
    user_sizes: list[int]
    """How many users have 0, 1, 2 to 3, 4 to 7, ... interactions."""
    item_sizes: list[int]
    users: list[SampleUser]
