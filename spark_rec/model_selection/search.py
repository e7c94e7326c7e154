"""The search behind `auto` and `tune`: a proposer suggests settings, and a loop tries them under a budget.

`auto` proposes by coordinate search (`coordinate.py`), and `tune` by Optuna's TPE sampler (`tpe.py`).
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from spark_rec.errors import ConfigError


@dataclass(frozen=True)
class TrialResult:
    score: float | None = None
    """The metric on the validation folds. It is None if the trial failed or was pruned."""
    early_score: float | None = None
    """The metric after a fraction of the iterations, if the trial made such a short run first."""
    predictions: Any = None
    """The lists or errors behind the score. `auto` keeps them to compare and blend trials row by row."""
    error: str = field(default="", compare=False)
    """Why the trial failed, if it did."""


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    """The settings that the search chose. The others are fixed or at their defaults."""
    result: TrialResult
    seconds: float = field(compare=False)
    """What the trial took from the budget."""


@dataclass(frozen=True)
class Budget:
    """The limits of a search. The first trial always runs."""

    trials: float = math.inf
    seconds: float = math.inf
    estimate: Callable[[dict[str, Any]], float] | None = None
    """Returns the seconds that some settings will take. If it is given, it replaces the clock, so that the
    search repeats exactly, and settings that would exceed the budget are skipped."""


class Proposer(Protocol):
    trials: list[Trial]
    """The finished trials, in order, including those of an earlier run."""

    def proposals(self) -> Iterator[dict[str, Any]]:
        """Yield the settings to try. Each proposal is recorded or skipped before the next is asked for."""

    def record(self, trial: Trial) -> None:
        """Add the trial of the latest proposal to `trials`."""


def run_trials(
    proposer: Proposer,
    objective: Callable[[dict[str, Any]], TrialResult],
    budget: Budget,
    tolerated: tuple[type[Exception], ...] = (ConfigError,),
) -> Iterator[Trial]:
    """Yield trials until the proposals or the budget end. A `tolerated` error fails only its trial."""
    proposals, spent = proposer.proposals(), sum(trial.seconds for trial in proposer.trials)
    while len(proposer.trials) < budget.trials and spent < budget.seconds:
        started, estimated = time.perf_counter(), 0.0
        if (settings := next(proposals, None)) is None:
            return
        try:
            estimated = budget.estimate(settings) if budget.estimate else 0.0
            if proposer.trials and spent + estimated > budget.seconds:
                continue
            result = objective(settings)
        except tolerated as error:
            result = TrialResult(error=str(error))
        trial = Trial(settings, result, estimated if budget.estimate else time.perf_counter() - started)
        proposer.record(trial)
        spent += trial.seconds
        yield trial


def best_trial(trials: list[Trial], lower_is_better: bool) -> Trial:
    """Return the earliest of the trials with the best score."""
    scores = {
        index: trial.result.score for index, trial in enumerate(trials) if trial.result.score is not None
    }
    return trials[(min if lower_is_better else max)(scores, key=scores.__getitem__)]
