"""The `evaluate` and `tune` sections of the job file."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from spark_rec.metrics.definitions import Metric
from spark_rec.model_selection.settings import SplitSettings, holdout_conflict
from spark_rec.settings import Settings


class EvaluateSettings(SplitSettings):
    models: list[str] = []
    """The models to compare. Each takes those keys under `model.` that it has. Default: `model.name`."""
    metrics: list[str] = []
    """Any of rmse, mae and auc, and of precision, recall, ndcg, map, mrr, hit_rate, coverage, gini, novelty
    and diversity with a cutoff, as in ndcg@10. Default: all that apply but auc, at 10."""
    test: str | None = None
    """A table of held-out rows. Default: a split of the input."""

    @field_validator("metrics")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(str(Metric.parse(name)) for name in names))

    @model_validator(mode="after")
    def _one_source_of_test_rows(self) -> Self:
        if self.holdout and self.test is not None:
            raise holdout_conflict("evaluate.test")
        return self


class TuneSettings(Settings):
    section = "tune."

    metric: str | None = None
    """The metric to make best. Default: rmse for a model of ratings, or else ndcg@10."""
    trials: int | None = Field(None, ge=1)
    """Stop when the study has this many trials. Default: 30, unless `tune.minutes` is set."""
    minutes: float | None = Field(None, gt=0)
    """Start no trial once the study's trials have taken this long."""
    prune: bool = True
    """Give a trial of an iterative model a quarter of its iterations first, and drop it if it lags."""
    output: str = Field("tuned.toml", min_length=1)
    """The local job file to write, or a folder for `tuned.toml`. The study is kept beside it."""

    @field_validator("metric")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        return None if name is None else str(Metric.parse(name))

    @field_validator("output")
    @classmethod
    def _local(cls, path: str) -> str:
        if "://" in path:
            raise ValueError("Name a file on this machine, such as tuned.toml")
        return path
