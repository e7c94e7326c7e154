"""The values that a search may try for a setting, declared on its field.

With `reg: Annotated[float, Around(10, step=2)] = 5.0`, `tune` samples from 0.5 to 50, and `auto` starts at 5
and tries 10, 20, ... or 2.5, 1.25, ...
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Range:
    _: KW_ONLY
    when: Callable[[Any], bool] | None = None
    """Takes a model with its defaults filled in, and returns whether the setting matters. None is always."""
    step: float | None = None
    """One step of `auto`'s coordinate search: a factor on a log scale, and otherwise a difference."""

    @property
    def log_scale(self) -> bool:
        return True

    def stepped(self, default: float, steps: int) -> float:
        """Return the value that lies a number of steps from `default`, rounded for the job file."""
        assert self.step is not None
        value = default * self.step**steps if self.log_scale else default + self.step * steps
        return round(value) if isinstance(default, int) else float(f"{value:.3g}")


@dataclass(frozen=True)
class Around(Range):
    """The range from `default / factor` to `default * factor`, within the field's own bounds.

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

    @property
    def log_scale(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Among(Range):
    choices: tuple[Any, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.choices))


def ranges_of(settings: type[BaseModel]) -> dict[str, Range]:
    fields = settings.model_fields.items()
    return {key: marker for key, field in fields for marker in field.metadata if isinstance(marker, Range)}
