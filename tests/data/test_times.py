"""One time has one meaning, in every spelling, file and chunk."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.data.parsing.times import Reading, TimeParser, choose_reading
from spark_rec.errors import DataError
from spark_rec.settings import moment
from spark_rec.spark.session.conf import overriding

DAYS = ["2026-01-01", "2026-01-11", "2026-01-21", "2026-01-31"]


def parse(cells, date_format=None, zone="UTC"):
    times, votes = TimeParser(date_format, zone).parse(pa.chunked_array([cells]))
    return times[choose_reading(votes)].tolist()


def table(times):
    return "user,item,timestamp\n" + "".join(f"{n},a,{time}\n" for n, time in enumerate(times))


@pytest.mark.parametrize(
    ("pattern", "declared"),
    [
        ("%Y-%m-%d %H:%M:%S", None),
        ("%Y-%m-%dT%H:%M:%S.%f+00:00", None),
        ("%Y/%-m/%-d %-H:%M:%S UTC", None),
        ("%a, %d %b %Y %H:%M:%S GMT", None),
        ("%B %-d, %Y %-I:%M:%S %p", None),
        ("%d.%m.%Y %H:%M:%S", None),
        ("%Y%m%d%H%M%S", None),
        ("%m/%d/%y %I:%M:%S %p", "MM/dd/yy hh:mm:ss a"),
        ("%Y%j at %Hh%M:%S", "yyyyDDD 'at' HH'h'mm[:ss]"),
    ],
)
@given(st.lists(st.integers(200_000_000, 3_000_000_000), min_size=1, max_size=6))
def test_spellings_read_back(pattern, declared, seconds):
    assert (
        parse([datetime.fromtimestamp(each, UTC).strftime(pattern) for each in seconds], declared) == seconds
    )


def test_zones_fractions_and_mixed_units():
    noon = moment("2024-07-01T12:00")
    texts = [
        "2024-07-01 14:00+02",
        "2024-07-01T06:30:00.5-0530",
        "2024-07-01 14:00 Europe/Paris",
        f"{noon:.0f}",
    ]
    assert parse(texts) == [noon, noon + 0.5, noon, noon]
    assert parse([int(noon) * 1000**at for at in range(4)]) == [noon] * 4
    assert parse(["2024-07-01 08:00", "2024-07-01 12:00Z"], zone="America/New_York") == [noon, noon]


def test_abbreviated_zones_and_patterns_with_no_separator():
    assert parse(["2024-07-01 05:00:00 PDT"]) == [moment("2024-07-01T12:00")]
    assert parse([12012024, 1122024], "MMddyyyy") == [moment("2024-12-01"), np.inf]


def test_what_is_no_time():
    found = parse(["2024-02-30", "2024-13-01", "12:30", "", None, "unknown"])
    assert np.isinf(found[:3]).all() and np.isnan(found[3:]).all()


def test_positions_stay_positions():
    assert parse([1, 20240131, 20240199, 20249999]) == [1, 20240131, 20240199, 20249999]


def test_the_order_of_day_and_month_is_decided_once(load, write, tmp_path):
    write(table(["03/04/2024"]), "a.csv")
    write(table(["04/25/2024"]), "b.csv")
    assert load(tmp_path, timed=True).rows[0][2] == moment("2024-03-04")
    assert len(load(tmp_path, until="2024-04-01").rows) == 1
    write(table(["25/04/2024"]), "c.csv")
    with pytest.raises(DataError, match=r"input\.date_format"):
        load(tmp_path, timed=True)
    assert "times" not in load(tmp_path).summary
    assert TimeParser().reading_of(["01/01/2024"]) == Reading()


@pytest.mark.parametrize("placeholder", [0, 99991231])
def test_dates_as_integers_survive_a_placeholder(load, tmp_path, placeholder):
    for name, times in {"a": [20240101] * 30, "b": [20240131, 20240301, placeholder]}.items():
        pd.DataFrame({"user": 1, "item": 2, "date": times}).to_parquet(tmp_path / name)
    assert load(tmp_path).summary["times"]["last"].startswith("2024-03-01")
    result = load(tmp_path, until="2024-02-01")
    assert result.skipped == {"at or after input.until": 1 + bool(placeholder)}
    assert result.summary["times"] == {
        "first": "2024-01-01T00:00:00+00:00",
        "last": "2024-01-31T00:00:00+00:00",
    }


def test_rows_dated_after_today_do_not_set_the_clock(load, write):
    history = load(write(table([*DAYS, "2196-01-01", "2196-01-02"])), since="10 days").history
    assert (history.window.now, history.window.since) == (moment(DAYS[3]), moment(DAYS[2]))


def test_a_stray_row_far_beyond_the_others_does_not_set_it_either(load, write):
    path = write(table(["2001-01-01"] * 2000 + ["2020-01-01"]))
    assert load(path, half_life="10 days").history.window.now == moment("2001-01-01")


def test_later_rows_do_not_shape_the_scale(load, write):
    path = write("user,item,rating,date\n1,a,1,2024-01-01\n1,b,5,2024-01-02\n2,c,10,2024-02-01\n")
    result = load(path, until="2024-02-01")
    assert result.feedback.scale == (1, 5) and result.history.decode(
        result.history.source.content[0]
    ).row_ids.to_pylist() == ["1"]


def test_times_with_no_zone_follow_a_zone_that_the_session_is_given(load, write, spark):
    path = write(table(["2024-01-01 00:00"]))
    assert load(path, timed=True).rows[0][2] == moment("2024-01-01")
    with overriding(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        assert load(path, timed=True).rows[0][2] == moment("2024-01-01T00:00+09:00")


def test_times_that_are_no_dates_are_refused(load, write):
    with pytest.raises(DataError, match=r"input\.since needs the time"):
        load(write("user,item\n1,a\n"), since=DAYS[0])
    with pytest.raises(DataError, match="ISO dates"):
        load(write(table([45620, 45621])), half_life="2 days")


def test_a_second_column_of_dates_is_asked_about_when_time_matters(load, write):
    path = write("user,item,upload_date,watched\n1,a,2019-05-14,2024-06-07\n")
    with pytest.raises(DataError, match=r"input\.columns\.timestamp=watched"):
        load(path, half_life="30 days")
    assert load(path).rows == [("1", "a")]
