import numpy as np
import pytest

from spark_rec.data.meaning import settle_feedback
from spark_rec.data.profile import tally
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError

RANDOM = np.random.default_rng(0)
STARS = RANDOM.integers(1, 6, 500).tolist()
PLAYS = np.ceil(RANDOM.lognormal(4, 1.5, 500)).tolist()


def settle(values, name="weight", **options):
    profile = tally(len(values), np.array(values, np.float32), None)
    return settle_feedback(profile, name, "input.path", InputSettings(**options))


@pytest.mark.parametrize(
    ("values", "name", "kind"),
    [
        (STARS, "weight", "ratings"),
        (STARS, "quantity", "counts"),
        ([0, 0, 0, 1], "label", "ratings"),
        ([-1, 1, 1], "vote", "ratings"),
        ([0] * 60 + [1, 7, 8, 8, 9, 10] * 6, "3", "ratings"),
        (RANDOM.uniform(-10, 10, 500).tolist(), "3", "ratings"),
        (RANDOM.integers(0, 101, 500).tolist(), "score", "ratings"),
        (PLAYS, "weight", "counts"),
        (PLAYS[:15], "weight", "counts"),
        ([*PLAYS, -80_000], "3", "counts"),
        (RANDOM.geometric(0.5, 500).tolist(), "3", "counts"),
        (RANDOM.integers(10**9, 2 * 10**9, 50).tolist(), "3", "events"),
        ([20240101, 20240317], "3", "events"),
        ([5, 5, 5], "rating", "events"),
    ],
)
def test_name_and_values_tell_the_feedback(values, name, kind):
    assert settle(values, name).kind == kind


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([*STARS, 99], "rating"),
        ([*STARS, 99], "3"),
        ([*STARS, 10], "rating"),
        ([*STARS, -99, -98, 99], "rating"),
        ([*STARS, 6, 7], "rating"),
        ([*STARS, 0], "rating"),
        ([*RANDOM.uniform(1, 5, 500), 45], "rating"),
        ([1, 2, 3, 4, 5, 4, 3, 99], "rating"),
        ([*STARS, 22, 33, 44, 55, 99], "3"),
        (PLAYS, "rating"),
        ([1] * 80 + [2] * 12 + [3] * 8, "weight"),
        (RANDOM.integers(0, 5000, 500).tolist(), "value"),
    ],
)
def test_unclear_values_stop(values, name):
    with pytest.raises(DataError, match=r"input\.scale.*input\.feedback"):
        settle(values, name)


def test_likes_lie_strictly_above_the_middle():
    feedback = settle(STARS)
    assert feedback.scale == (1, 5)
    assert feedback.strength(np.float32([1, 3, 3.01, 5])).tolist() == [0, 0, 1, 1]
    assert settle(STARS, like_at=3).strength(np.float32([2.9, 3])).tolist() == [0, 1]


def test_declared_feedback_is_not_second_guessed():
    assert settle(STARS, "rating", feedback="counts").kind == "counts"
    assert settle([1, 1], scale=[1, 5]).scale == (1, 5)
    assert settle([0.1, 0.1], feedback="ratings").strength(np.float32([0.1])).tolist() == [1]


@pytest.mark.parametrize("values", [[*STARS, -1], [*STARS, -99], [*range(11), -1, -1], STARS + [0] * 400])
def test_a_value_that_may_mean_not_rated_stops(values):
    with pytest.raises(DataError, match=r"input\.unrated=\[(-1|-99|0)\].*input\.scale"):
        settle(values, "rating")


def test_many_zeros_that_change_no_like_are_only_noted():
    ten = RANDOM.integers(1, 11, 500).tolist()
    assert settle(ten + [0] * 800, "rating").unclear_zero
    assert not settle(ten + [0] * 40, "rating").unclear_zero
    assert not settle(ten + [0] * 800, "rating", scale=[0, 10]).unclear_zero


def test_rare_ends_of_a_usual_scale_are_real():
    assert settle([1, 2] + [3, 4, 5, 5] * 200, "rating").scale == (1, 5)
    assert settle(RANDOM.normal(3, 1, 2000), "rating").kind == "ratings"
