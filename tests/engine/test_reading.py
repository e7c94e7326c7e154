"""What the scan decides about a table's times."""

import numpy as np
import pytest

from spark_rec.data.settings import InputSettings, moment
from spark_rec.engine.reading import Calendar, window_of
from spark_rec.errors import DataError

DAYS = ["2026-01-01", "2026-01-11", "2026-01-21", "2026-01-31"]
SPELLINGS = {
    "seconds": [int(moment(day)) for day in DAYS],
    "mixed units": [int(moment(day)) * 1000**at for at, day in enumerate(DAYS)],
    "floats": [moment(day) for day in DAYS],
    "numbers for dates": [int(day.replace("-", "")) for day in DAYS],
}


def window(times, **settings):
    return window_of(InputSettings(**settings), Calendar.of(np.array(times)), len(times), "rows")


@pytest.mark.parametrize("times", SPELLINGS.values(), ids=SPELLINGS)
def test_times_are_read_in_any_spelling(times):
    assert window(times, since="10 days").since == moment(DAYS[2])


@pytest.mark.parametrize("spelled", [moment, lambda day: int(day.replace("-", ""))], ids=["epoch", "digits"])
def test_a_stray_date_in_the_future_does_not_age_the_others(spelled):
    times = [spelled(DAYS[user % 2]) for user in range(2000)] + [spelled("2099-01-01")]
    assert window(times, half_life="10 days").now == moment(DAYS[1])


def test_times_that_are_no_dates_are_refused():
    with pytest.raises(DataError, match=r"input\.since needs the time"):
        window([], since=DAYS[0])
    with pytest.raises(DataError, match="ISO dates"):
        window([45620, 45621, 45622, 45623], half_life="2 days")
