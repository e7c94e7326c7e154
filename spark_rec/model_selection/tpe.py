"""Proposals from Optuna's TPE sampler, in a study that resumes after a kill with the same trials."""

import fcntl
import json
import logging
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from spark_rec.errors import ConfigError
from spark_rec.metrics.definitions import Metric
from spark_rec.model_selection.search import Budget, Trial, TrialResult, run_trials
from spark_rec.model_selection.space import Space

log = logging.getLogger(__name__)

_STARTUP_TRIALS = 6  # before the sampler learns from the earlier ones, and before any is pruned
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
_LINE_START = b'{"op_code":'  # how every line of a study starts


Objective = Callable[[dict[str, Any], Callable[[float], bool]], TrialResult]
"""Takes the settings to try, and a test of whether an early score calls for pruning. The test can be sent to
a Spark task."""


@dataclass(frozen=True)
class Study:
    space: Space
    metric: Metric
    seed: int
    identity: Mapping[str, Any]
    """Everything else that a trial's score depends on, under names that a user knows."""
    path: Path | None
    """The study's file. None keeps the study in memory."""

    def run(self, objective: Objective, budget: Budget) -> Iterator[list[Trial]]:
        """Yield all finished trials: first those of an earlier run, if any, and then after each new one."""
        with self._opened() as study:
            search = _TPESearch(study, self.space, self.metric, self.seed)

            def checked(settings: dict[str, Any]) -> TrialResult:
                result = objective(settings, search.median_rule())
                if result.score is not None and math.isnan(result.score):
                    raise ConfigError(
                        f"{self.metric} cannot be measured on these lists. Choose another tune.metric."
                    )
                return result

            if search.trials:
                log.info("Resuming %s after %d trials", self.path, len(search.trials))
                yield list(search.trials)
            for _ in run_trials(search, checked, budget):
                yield list(search.trials)

    @contextmanager
    def _opened(self) -> Iterator[optuna.Study]:
        with ExitStack() as stack:
            stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
            optuna.logging.set_verbosity(optuna.logging.ERROR)
            study = optuna.create_study(
                storage=stack.enter_context(_journal(self.path)) if self.path else None,
                study_name="spark-rec",
                direction="minimize" if self.metric.lower_is_better else "maximize",
                load_if_exists=True,
            )
            self._check_identity(study)
            for killed in study.get_trials(states=[TrialState.RUNNING]):
                study.tell(killed.number, state=TrialState.FAIL)
            yield study

    def _check_identity(self, study: optuna.Study) -> None:
        """Store this job's identity in a new study, and refuse a study whose trials are of another job."""
        # The ranges are rounded, because the last digits of a default may depend on the number of blocks.
        ranges = {key: _describe(vars(bounds)) for key, bounds in self.space.distributions.items()}
        identity = {**self.identity, "tune.metric": str(self.metric), "seed": self.seed, "the ranges": ranges}
        identity = json.loads(json.dumps(identity))
        if not any(trial.state in _FINISHED for trial in study.trials):
            study.set_user_attr("identity", identity)
        identity, saved = _comparable(identity), _comparable(study.user_attrs.get("identity", {}))
        if changed := [key for key in identity | saved if identity.get(key) != saved.get(key)]:
            raise ConfigError(
                f"The study in {self.path} differs from this job in {', '.join(changed)}, so their trials "
                "cannot be compared. Delete it to start afresh, or give another --output."
            )


class _TPESearch:
    """A proposer that asks and tells an Optuna study. Its first proposal is the defaults."""

    def __init__(self, study: optuna.Study, space: Space, metric: Metric, seed: int) -> None:
        self._study, self._space, self._metric, self._seed = study, space, metric, seed
        self.trials = [_from_optuna(trial) for trial in study.get_trials(states=_FINISHED)]

    def proposals(self) -> Iterator[dict[str, Any]]:
        study, space = self._study, self._space
        while True:
            # Each trial has its own sampler, so that its draws do not depend on when the process started.
            seed = hash((self._seed, len(self.trials))) % 2**32
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
            if not self.trials and not study.get_trials(states=[TrialState.WAITING]):
                study.enqueue_trial(space.defaults)
            keys = space.distributions if self.trials else space.defaults
            self._running = study.ask({key: space.distributions[key] for key in keys})
            yield self._running.params

    def record(self, trial: Trial) -> None:
        score, early_score, error = trial.result.score, trial.result.early_score, trial.result.error
        if error and not self.trials:
            raise ConfigError(error)
        if early_score is not None:
            self._running.report(early_score, 0)
        # Settings that diverge or are refused count as pruned too, which steers the sampler away.
        self._study.tell(self._running, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        self.trials.append(trial)
        if score is None:
            note = error or f"pruned at {self._metric} {early_score:.4f}"
        else:
            note = f"{self._metric} {score:.4f}, best {self._study.best_value:.4f}"
        log.info("Trial %d (%s): %s", len(self.trials), _describe(trial.settings), note)

    def median_rule(self) -> Callable[[float], bool]:
        """Return a test of whether an early score is worse than the median of the complete trials' ones.

        Optuna's own pruner answers only on the driver, which would cost each trial a second query.
        """
        early = [trial.result.early_score for trial in self.trials if trial.result.score is not None]
        scores = [score for score in early if score is not None and not math.isnan(score)]
        # No score is worse than NaN.
        threshold = median(scores) if scores and len(early) >= _STARTUP_TRIALS else math.nan
        return partial(operator.lt if self._metric.lower_is_better else operator.gt, threshold)


def _from_optuna(trial: FrozenTrial) -> Trial:
    score = trial.value if trial.state == TrialState.COMPLETE else None
    seconds = trial.duration.total_seconds() if trial.duration else 0.0
    return Trial(trial.params, TrialResult(score, trial.intermediate_values.get(0)), seconds)


def _comparable(identity: dict[str, Any]) -> dict[str, Any]:
    """Return the identity without the wording that its digests of the rows make redundant.

    That leaves the split's kind, and the feedback's kind, scale and `like_at`.
    """
    if "the data" not in identity:
        return identity
    digests, feedback = identity["the data"]
    data = [digests, feedback.partition(", half_life=")[0]]
    return identity | {"the data": data, "the split": identity["the split"].partition(",")[0]}


@contextmanager
def _journal(path: Path) -> Iterator[JournalStorage]:
    """Open the study's file for this process alone. The system frees the lock however the process ends."""
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another tune is using {path}. Wait for it, or give another --output."
            ) from None
        file.seek(0)
        content = file.read()
        if not _LINE_START.startswith(content[: len(_LINE_START)]):
            raise ConfigError(f"{path} is not a study. Move it away, or give another --output.")
        # A kill in the middle of a write leaves half a line.
        file.truncate(content.rfind(b"\n") + 1)
        yield JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path), grace_period=3)))


def _describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )
