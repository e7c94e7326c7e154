"""What `tune` may try for a setting, declared on its field: `reg: Annotated[float, Around(10)] = ...`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Range:
    when: Callable[[Any], bool] | None = field(default=None, kw_only=True)
    """Whether the setting matters to a model, which has its defaults filled in. None: always."""


@dataclass(frozen=True)
class Around(Range):
    """From the default over `factor` to the default times `factor`, within the field's own bounds.

    The default is the one that the data gives. A setting whose default stays None, or is 0, is not tuned.
    """

    factor: float


@dataclass(frozen=True)
class Between(Range):
    """A fixed range, searched on a log scale if `low` is positive."""

    low: float
    high: float


@dataclass(frozen=True)
class Among(Range):
    choices: tuple[Any, ...]
