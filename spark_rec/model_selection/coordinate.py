"""Coordinate search: start at the defaults, and step one setting at a time for as long as that helps."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from spark_rec.errors import ConfigError, DataError
from spark_rec.model_selection.search import Trial

_MAX_STEPS = 3  # from a default, in either direction
_PASSES = 2  # over all the settings
_MIN_GAIN = 0.001  # as a share of the score

Steps = tuple[int, ...]
"""How many steps each setting is from its default. Unlike values, steps carry over from a sample."""


def improves(new: np.ndarray, old: np.ndarray, standard_errors: float = 1) -> bool:
    """Return whether the paired values gain both a useful amount and more than `standard_errors`."""
    gains = new - old
    noise = standard_errors * gains.std() / len(gains) ** 0.5
    return bool(gains.mean() > max(noise, _MIN_GAIN * abs(old.mean())))


class CoordinateSearch:
    """A proposer for trials whose `predictions.values()` has a value for each row, where higher is better."""

    def __init__(self, dimensions: int, settings_at: Callable[[Steps], dict[str, Any]]) -> None:
        self.trials: list[Trial] = []
        self._settings_at = settings_at
        self._best: Steps = (0,) * dimensions
        self._proposed = [self._best]
        self._scored: dict[Steps, Trial] = {}

    def proposals(self) -> Iterator[dict[str, Any]]:
        yield {}
        if not self._scored:
            return
        for dimension in [*range(len(self._best))] * _PASSES:
            for direction in (1, -1):
                yield from self._line_search(dimension, direction)

    def record(self, trial: Trial) -> None:
        self.trials.append(trial)
        if trial.result.predictions is None:
            return
        steps = self._proposed[-1]
        self._scored[steps] = trial
        if steps != self._best and improves(self._values(steps), self._values(self._best)):
            self._best = steps

    def best_first(self) -> dict[Steps, Trial]:
        """Return the trials that have a score, starting with the one that the search has kept."""
        return {self._best: self._scored[self._best]} | self._scored if self._scored else {}

    def _line_search(self, dimension: int, direction: int) -> Iterator[dict[str, Any]]:
        """Propose the neighbor of the best trial. The line ends once that has been proposed before."""
        while True:
            steps = tuple(count + direction * (index == dimension) for index, count in enumerate(self._best))
            if abs(steps[dimension]) > _MAX_STEPS or steps in self._proposed:
                return
            self._proposed.append(steps)
            try:
                settings = self._settings_at(steps)
            except (ConfigError, DataError):  # The step leaves a setting's bounds.
                return
            yield settings

    def _values(self, steps: Steps) -> np.ndarray:
        return self._scored[steps].result.predictions.values()
