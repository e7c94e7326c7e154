"""What `tune` may try for a setting, declared on its field: `reg: Annotated[float, Around(10)] = ...`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel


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

    def __str__(self) -> str:
        return f"within {self.factor:g}x"


@dataclass(frozen=True)
class Between(Range):
    """A fixed range, searched on a log scale if `low` is positive."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Among(Range):
    choices: tuple[Any, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.choices))


def ranges_of(settings: type[BaseModel]) -> dict[str, Range]:
    fields = settings.model_fields.items()
    return {key: marker for key, own in fields for marker in own.metadata if isinstance(marker, Range)}
