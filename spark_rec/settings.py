"""The base of every section of the job file, and the wording of its refusals."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from spark_rec.errors import ConfigError

_UNITS = {"hour": 3600, "day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "year": 365 * 86_400}


class Settings(BaseModel):
    """Validated, immutable settings. The docstring under a field is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    section: ClassVar[str] = ""
    """The prefix of this class's keys in the job file, such as `input.`."""

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ConfigError("\n".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        context = problem.get("ctx", {})
        if isinstance(context.get("error"), ConfigError):
            return str(context["error"])
        name = str(problem["loc"][0]) if problem["loc"] else ""
        key = cls.section + name
        if problem["type"] == "extra_forbidden":
            return f"Unknown key {key}. {nearest(name, cls.model_fields, cls.section)}"
        if problem["type"] == "literal_error":
            choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{key} cannot be {problem['input']!r}. {nearest(str(problem['input']), choices)}"
        return f"{key} cannot be {problem['input']!r}. {problem['msg'].removeprefix('Value error, ')}."


def nearest(name: str, valid: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that offers the valid name closest to `name`, or else all of them."""
    valid = list(valid)
    if close := get_close_matches(name.lower(), valid, n=1):
        return f"Did you mean {prefix}{close[0]}?"
    return f"Choose from: {', '.join(prefix + each for each in valid)}."


def duration(text: str) -> float | None:
    """Return the seconds in `30 days`, `12h` or `1.5 years`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([hdwy]|hour|day|week|month|year)s?", text.strip().lower())
    if match is None:
        return None
    return float(match[1]) * next(size for unit, size in _UNITS.items() if unit.startswith(match[2]))


def moment(text: str) -> float:
    """Return the epoch seconds of an ISO date or time, which is in UTC unless it names a zone."""
    parsed = datetime.fromisoformat(text.strip())
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
