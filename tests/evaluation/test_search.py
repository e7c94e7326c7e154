"""The loop that runs trials, with coordinate search as its proposer."""

from types import SimpleNamespace

import numpy as np
import pytest

from spark_rec.errors import ConfigError
from spark_rec.model_selection.coordinate import CoordinateSearch
from spark_rec.model_selection.search import Budget, TrialResult, run_trials


def search_hill(budget, refused=()):
    """Climb to the top at x = 2 and y = -1. Return the points that were tried, and the best one."""

    def objective(settings):
        x, y = settings.get("x", 0), settings.get("y", 0)
        if (x, y) in refused:
            raise ConfigError("refused")
        score = -abs(x - 2) - abs(y + 1)
        return TrialResult(score, predictions=SimpleNamespace(values=lambda: np.full(3, score)))

    search = CoordinateSearch(2, lambda steps: dict(zip("xy", steps, strict=True)))
    tried = [tuple(trial.settings.values()) for trial in run_trials(search, objective, budget)]
    return tried, next(iter(search.best_first()), None)


def test_each_setting_moves_while_that_helps_and_no_point_is_tried_twice():
    tried = [(), (1, 0), (2, 0), (3, 0), (2, 1), (2, -1), (2, -2), (3, -1), (1, -1)]
    assert search_hill(Budget()) == (tried, (2, -1))


@pytest.mark.parametrize(
    ("seconds", "tried"), [(0.5, [()]), (3, [(), (-1, 0), (0, 1)])], ids=["only the first", "the cheap ones"]
)
def test_settings_that_are_estimated_to_exceed_the_budget_are_skipped(seconds, tried):
    budget = Budget(seconds=seconds, estimate=lambda settings: 9 if settings.get("x", 0) > 0 else 1)
    assert search_hill(budget)[0] == tried


def test_a_failed_trial_ends_its_direction_and_failed_defaults_end_the_search():
    assert search_hill(Budget(), refused=[(2, 0), (2, -1)])[1] == (1, -1)
    assert search_hill(Budget(), refused=[(0, 0)]) == ([()], None)
