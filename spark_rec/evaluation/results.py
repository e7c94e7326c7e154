"""The results of a comparison of models, as plain values whose size does not grow with the data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval over users. Coverage and Gini have none, nor has one user."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """A paired test: the metric of `model` minus that of `other`, on the same users."""

    metric: str
    model: str
    other: str
    estimate: Estimate
    p: float
    """The two-sided p-value, which is not corrected for the number of tests."""


@dataclass(frozen=True)
class Result:
    """One model's figures. Over several folds, `settings`, `training` and `notes` are the last fold's."""

    name: str
    settings: dict[str, Any]
    """The settings, including the defaults that the model took from the data."""
    estimates: dict[str, Estimate]
    """The estimates by metric. They include a coverage wherever lists are measured."""
    by_history: dict[str, dict[str, float]]
    """{metric: {history size, such as "5-19": value}}, for the sizes that test users have."""
    training: dict[str, Any]
    """What the loop of an iterative model recorded: `losses`, and perhaps `validation`."""
    notes: dict[str, Any]
    seconds: float
    """The time spent on training."""


@dataclass(eq=False, repr=False)
class Evaluation(dict[str, dict[str, float]]):
    """{model: {metric: value}}, with the detail in attributes. Models go by the same labels in all."""

    split: str
    """Which rows were held out, as a sentence."""
    counts: dict[str, int]
    """`train_rows`, `test_rows`, `cold_rows` and `test_users`, added up over the folds."""
    history_sizes: dict[str, int]
    """The number of users with test rows, by how many items they have outside them."""
    shape: dict[str, Any]
    """The `users`, `items`, `interactions`, `likes` and `feedback` of the training rows, in the last fold."""
    input: dict[str, Any]
    """The input's columns, rows, and what was skipped, as in a manifest."""
    test_input: dict[str, Any] | None = None
    """The same for a test table."""
    results: dict[str, Result] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    """For each metric that has intervals, every pair of models, the better one as `model`."""
    samples: dict[str, Any] = field(default_factory=dict)
    """A few users' lists by model, for the report."""
