"""The keys under `evaluate.` that say which rows to hold out."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from spark_rec.errors import ConfigError
from spark_rec.settings import Settings, duration, moment

Split = Literal["random", "per-user", "latest", "leave-last", "time", "users", "k-fold"]


class SplitSettings(Settings):
    section = "evaluate."

    split: Split | None = None
    """How to hold rows out: `random`, `per-user`, `latest`, `leave-last`, `time`, `users` or `k-fold`.
    Default: with timestamps, `time` if most test users then have a history, or else `latest`; without,
    `random`."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of the rows that a split holds out. For `users`, also the share of the users."""
    holdout: str | None = None
    """The cut of the `time` split: an ISO date or time, or a span before the latest row, such as `30 days`.
    Default: the cut that holds out `evaluate.test_share`."""
    last: int = Field(1, ge=1)
    """How many of each user's latest items `leave-last` holds out."""
    folds: int = Field(5, ge=2, le=100)
    """The number of folds of `k-fold`."""

    @field_validator("holdout", mode="before")
    @classmethod
    def _date_or_span(cls, value: Any) -> Any:
        text = value.isoformat() if isinstance(value, date) else value
        if text is not None and not duration(str(text)):
            try:
                moment(str(text))
            except ValueError:
                raise ValueError("Write an ISO date such as 2026-03-01, or a span such as 30 days") from None
        return text

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rivals = {
            f"evaluate.split={self.split}": self.split not in (None, "time"),
            "evaluate.test_share": self.test_share != type(self).model_fields["test_share"].default,
        }
        for key, given in rivals.items():
            if self.holdout and given:
                raise holdout_conflict(key)
        for key, split in (("last", "leave-last"), ("folds", "k-fold")):
            if key in self.model_fields_set and self.split is None:
                raise ConfigError(
                    f"evaluate.{key} belongs to evaluate.split={split}. Set that, or remove it."
                )
        return self

    @property
    def chosen_split(self) -> Split | None:
        """The key `split`, or `time` where `holdout` implies it."""
        return "time" if self.holdout else self.split

    @property
    def reads_times(self) -> bool:
        return self.split not in ("random", "per-user", "k-fold")


def holdout_conflict(key: str) -> ConfigError:
    return ConfigError(f"evaluate.holdout and {key} both say which rows to test on. Remove one of the two.")
