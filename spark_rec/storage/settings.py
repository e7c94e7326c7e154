"""The `output` and `gates` sections of the job file."""

import re
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from spark_rec.metrics.definitions import Metric
from spark_rec.settings import Settings, duration, moment


class OutputSettings(Settings):
    section = "output."

    path: str | None = Field(None, min_length=1)
    """The folder that gets the tables."""
    table: str | None = Field(None, min_length=1)
    """A table that also gets the rows: `db.name` in a Spark catalog, or
    `jdbc:postgresql://host/db#schema.name`. `{name}` stands for recommendations, predictions and so on."""
    format: Literal["parquet", "iceberg", "delta"] | None = None
    """The kind of catalog table that `output.table` is. Default: parquet."""
    password: str | None = None
    """The password for a JDBC `output.table`, best written as `${NAME}`. Unlike one in the URL, it needs no
    escapes."""
    run_id: str | None = Field(None, min_length=1, max_length=250)
    """The scheduler's name for this run. A run that has finished is not repeated."""
    as_of: str | None = None
    """The date or time that the run stands for, in ISO form. A run never displaces a table of a later one.
    Default: the date in the run id, or else `input.until`."""
    backfill: bool | None = None
    """true keeps the run and switches no name; false switches whatever the dates. Default: by the dates."""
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
    def _moment(cls, value: Any) -> Any:
        if value is None:
            return None
        try:
            moment(str(value))
        except ValueError:
            raise ValueError("Write an ISO date or time, such as 2026-01-31T03:00:00Z") from None
        return str(value)


class MetricBound(NamedTuple):
    """A lower bound on a metric, or an upper bound if lower values are better."""

    metric: Metric
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.limit}"

    @property
    def sign(self) -> str:
        return "<=" if self.metric.lower_is_better else ">="

    def admits(self, value: float) -> bool:
        return value <= self.limit if self.metric.lower_is_better else value >= self.limit

    @classmethod
    def parse(cls, text: str) -> "MetricBound":
        match = re.fullmatch(r"([^<>]+)([<>]=)\s*(\d*\.?\d+(?:e-?\d+)?)\s*", text)
        if not match or (bound := cls(Metric.parse(match[1]), float(match[3]))).sign != match[2]:
            raise ValueError("Write a floor as 'ndcg@10 >= 0.1', and a ceiling on an error as 'rmse <= 0.9'")
        return bound


class GateSettings(Settings):
    section = "gates."

    min_rows: int | None = Field(None, ge=0)
    """The fewest rows that a table may have. Default: 1, or 0 where the request leaves nothing to list."""
    max_drop: float = Field(0.5, ge=0, le=1)
    """The largest share that a run may lose of the last comparable run's users, input rows, input items or
    distinct listed items. 1 turns these gates off."""
    max_input_age: str | None = None
    """The most that the input's newest row may lag behind the run's date, such as `3 days`. Default: any."""
    metrics: list[str] = []
    """Bounds such as "ndcg@10 >= 0.1" or "rmse <= 0.9". They cost a second training, on the split that the
    keys under `evaluate.` describe."""

    @field_validator("max_input_age")
    @classmethod
    def _span(cls, text: str | None) -> str | None:
        if text is not None and not duration(text):
            raise ValueError("Write a number of hours, days, weeks, months or years, such as 3 days")
        return text

    @field_validator("metrics")
    @classmethod
    def _well_formed(cls, bounds: list[str]) -> list[str]:
        return [str(MetricBound.parse(text)) for text in bounds]

    @property
    def bounds(self) -> list[MetricBound]:
        return [MetricBound.parse(text) for text in self.metrics]
