"""An Optuna study that has a budget, and goes on after a kill as if nothing had happened."""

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
from typing import Any, NamedTuple

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from spark_rec.errors import ConfigError
from spark_rec.evaluation.settings import TuneSettings
from spark_rec.evaluation.space import Space
from spark_rec.metrics.definitions import Metric

log = logging.getLogger(__name__)

_TRIALS = 30
_BLIND_TRIALS = 6  # before the sampler learns from the earlier ones, and before any is pruned
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
_JOURNAL = b'{"op_code":'  # how every line of a study starts


class Outcome(NamedTuple):
    early: float | None
    """The value of a short first try, if there was one."""
    value: float | None
    """None if the first try lagged."""


Objective = Callable[[dict[str, Any], Callable[[float], bool]], Outcome]
"""Takes the settings to try, and a test of whether an early value lags. That test can go to a Spark task."""


@dataclass(frozen=True)
class Standing:
    """Where a study stands."""

    best: dict[str, Any]
    value: float
    defaults: dict[str, Any]
    default_value: float
    trials: int
    pruned: int


@dataclass(frozen=True)
class Study:
    space: Space
    metric: Metric
    seed: int
    identity: Mapping[str, Any]
    """All else that a trial's value depends on, under names that a user knows."""
    path: Path | None
    """None keeps the study in memory."""

    def run(self, objective: Objective, budget: TuneSettings) -> Iterator[Standing]:
        """Yield what an earlier run left, if anything, and then after each trial."""
        trials = budget.trials or (math.inf if budget.minutes else _TRIALS)
        seconds = 60 * (budget.minutes or math.inf)
        with self._opened() as study:
            if done := study.get_trials(states=_FINISHED):
                log.info("Resuming %s after %d trials", self.path, len(done))
                yield _standing(study)
            while (
                len(done) < trials and sum(t.duration.total_seconds() for t in done if t.duration) < seconds
            ):
                self._try(study, objective, len(done))
                done = study.get_trials(states=_FINISHED)
                yield _standing(study)

    def _try(self, study: optuna.Study, objective: Objective, number: int) -> None:
        # A sampler for each trial, so that what it draws does not depend on when the process started.
        seed = hash((self.seed, number)) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=_BLIND_TRIALS, seed=seed)
        distributions = self.space.distributions
        if not number:
            distributions = {key: distributions[key] for key in self.space.defaults}
            if not study.get_trials(states=[TrialState.WAITING]):
                study.enqueue_trial(self.space.defaults)
        trial = study.ask(distributions)
        try:
            early, value = objective(trial.params, self._lags(study))
            if value is not None and math.isnan(value):
                raise ConfigError(
                    f"{self.metric} cannot be measured on these lists. Choose another tune.metric."
                )
        except ConfigError as error:
            if not number:
                raise
            # Settings that diverge or are refused count as pruned too, which steers the sampler away.
            early, value, note = None, None, str(error)
        if early is not None:
            trial.report(early, 0)
            note = f"pruned at {self.metric} {early:.4f}"
        study.tell(trial, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)
        if value is not None:
            note = f"{self.metric} {value:.4f}, best {study.best_value:.4f}"
        log.info("Trial %d (%s): %s", number + 1, _spelled(trial.params), note)

    def _lags(self, study: optuna.Study) -> Callable[[float], bool]:
        """The median rule. Optuna's own pruner answers only on the driver, which costs a second query."""
        complete = study.get_trials(states=[TrialState.COMPLETE])
        early = (value for trial in complete for value in trial.intermediate_values.values())
        values = [value for value in early if not math.isnan(value)]
        # Nothing lags behind NaN.
        bar = median(values) if values and len(complete) >= _BLIND_TRIALS else math.nan
        return partial(operator.lt if self.metric.lower_is_better else operator.gt, bar)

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
            self._claim(study)
            for killed in study.get_trials(states=[TrialState.RUNNING]):
                study.tell(killed.number, state=TrialState.FAIL)
            yield study

    def _claim(self, study: optuna.Study) -> None:
        # Rounded, as a default that comes from sums over the data may end otherwise with other blocks.
        ranges = {key: _spelled(vars(each)) for key, each in self.space.distributions.items()}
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
    """The study's file, for this process alone. The system frees the lock however the process ends."""
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another tune is using {path}. Wait for it, or give another --output."
            ) from None
        file.seek(0)
        content = file.read()
        if not _JOURNAL.startswith(content[: len(_JOURNAL)]):
            raise ConfigError(f"{path} is not a study. Move it away, or give another --output.")
        # A kill in the middle of a write leaves half a line.
        file.truncate(content.rfind(b"\n") + 1)
        yield JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path), grace_period=3)))


def _standing(study: optuna.Study) -> Standing:
    done: list[FrozenTrial] = study.get_trials(states=_FINISHED)
    assert done[0].value is not None
    pruned = sum(trial.state == TrialState.PRUNED for trial in done)
    return Standing(study.best_params, study.best_value, done[0].params, done[0].value, len(done), pruned)


def _spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={f'{v:.4g}' if isinstance(v, float) else v}" for key, v in settings.items())
