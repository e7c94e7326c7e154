"""The `output` and `gates` sections of the job file."""

import re
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from spark_rec.recommend.metrics import Metric
from spark_rec.settings import Settings


class OutputSettings(Settings):
    section = "output."

    path: str | None = Field(None, min_length=1)
    """The folder that gets the tables."""
    table: str | None = Field(None, min_length=1)
    """A table that also gets the rows: `db.name` in a Spark catalog, or
    `jdbc:postgresql://host/db#schema.name`. `{name}` stands for recommendations, predictions and so on."""
    format: Literal["parquet", "iceberg", "delta"] | None = None
    """The kind of catalog table that `output.table` is. Default: parquet."""
    password_env: str | None = None
    """The environment variable that holds the password for a JDBC `output.table`."""
    run_id: str | None = Field(None, min_length=1, max_length=250)
    """The scheduler's name for this run. A run that has finished is not repeated."""
    as_of: datetime | None = None
    """The date or time that the run stands for, in ISO form. A run never displaces a table of a later one.
    Default: the date in the run id, or else `input.until`."""
    backfill: bool | None = None
    """true: keep the run and switch no name. false: switch, whatever the dates. Default: by `output.as_of`."""
    keep: int = Field(3, ge=1)
    """How many runs of each table to keep, the published one included."""

    @field_validator("run_id")
    @classmethod
    def _printable(cls, run_id: str | None) -> str | None:
        if run_id is not None and not (run_id.isprintable() and run_id.strip()):
            raise ValueError("Give one line of visible text")
        return run_id

    @field_validator("as_of", mode="before")
    @classmethod
    def _moment(cls, value: Any) -> datetime | None:
        return None if value is None else moment(value)


def moment(value: str | date) -> datetime:
    """A date or time in ISO form. With no zone, it is in UTC."""
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("Give a date or time such as 2026-01-31 or 2026-01-31T03:00:00Z") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class Bound(NamedTuple):
    """A floor under a metric of lists, or a ceiling over an error."""

    metric: Metric
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.limit}"

    @property
    def sign(self) -> str:
        return ">=" if self.metric.k else "<="

    def admits(self, value: float) -> bool:
        return value >= self.limit if self.metric.k else value <= self.limit

    @classmethod
    def parse(cls, text: str) -> "Bound":
        match = re.fullmatch(r"([^<>]+)([<>]=)\s*(\d*\.?\d+(?:e-?\d+)?)\s*", text)
        if not match or (bound := cls(Metric.parse(match[1]), float(match[3]))).sign != match[2]:
            raise ValueError("Write a floor as 'ndcg@10 >= 0.1', and a ceiling on an error as 'rmse <= 0.9'")
        return bound


class GateSettings(Settings):
    section = "gates."

    min_rows: int | None = Field(None, ge=0)
    """The fewest rows that a table may have. Default: 1, or 0 if the job's own request leaves nothing to list."""
    max_drop: float = Field(0.5, ge=0, le=1)
    """The largest share of the last run's users that a run may lose. 1 turns this gate off."""
    metrics: list[str] = []
    """Bounds such as "ndcg@10 >= 0.1" or "rmse <= 0.9". They cost a second training, on the split that the keys
    under `evaluate.` describe."""

    @field_validator("metrics")
    @classmethod
    def _well_formed(cls, bounds: list[str]) -> list[str]:
        return [str(Bound.parse(text)) for text in bounds]

    @property
    def bounds(self) -> list[Bound]:
        return [Bound.parse(text) for text in self.metrics]
