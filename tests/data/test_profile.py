import json
import pickle

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.data.profile import Flaw, Profile, screen

SCHEMA = pa.schema({"user": pa.string(), "item": pa.int64(), "value": pa.float32(), "flaw": pa.string()})


def batch(rows):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)


def test_bad_rows_are_counted_once_by_reason():
    good, profile = screen(
        batch(
            [
                ("a", 1, 0.0, None),
                ("b", 2, -1.5, Flaw.BAD_TIME.code + "b, 2, soon"),
                ("", 3, 4.0, None),
                (None, None, None, Flaw.BAD_VALUE.code),
                ("c", None, 4.0, None),
                ("d", 4, float("inf"), None),
                ("e", 5, None, Flaw.BAD_VALUE.code + "e, 5, abc"),
                ("f", 6, 99.0, Flaw.OFF_SCALE.code + "f, 6, 99"),
            ]
        )
    )
    assert good.to_pydict() == {"user": ["a", "b"], "item": [1, 2], "value": [0.0, -1.5]}
    assert (profile.low, profile.high, profile.histogram) == (-1.5, 0, {-1.5: 1, 0: 1})
    assert json.loads(json.dumps(profile.summary())) == {
        "values": {"-1.5": 1, "0": 1},
        "rows_read": 8,
        "rows_kept": 2,
        "skipped": {
            "no user": {"rows": 2, "samples": [", , ", ", 3, 4"]},
            "no item": {"rows": 1, "samples": ["c, , 4"]},
            "value is not a finite number": {"rows": 2, "samples": ["d, 4, inf", "e, 5, abc"]},
            "rating outside the scale": {"rows": 1, "samples": ["f, 6, 99"]},
        },
    }


def test_binary_ids_are_shown_in_hex():
    _, profile = screen(pa.table({"user": [b"\xff", b"\xfe"], "item": [None, 1]}))
    assert profile.samples == {Flaw.NO_ITEM: ["ff, "]}


ROW = st.tuples(
    st.sampled_from(["a", "b", "Zoë", "", None]),
    st.none() | st.integers(0, 9),
    st.none() | st.floats(width=32),
    st.sampled_from([None, None, Flaw.BROKEN_LINE.code + "x", Flaw.BAD_TIME.code + "y"]),
)


@given(st.lists(ROW, max_size=30), st.data())
def test_a_sum_of_profiles_ignores_order_and_division(rows, data):
    shuffled, cut = data.draw(st.permutations(rows)), data.draw(st.integers(0, len(rows)))
    parts = [pickle.loads(pickle.dumps(screen(batch(part))[1])) for part in (shuffled[:cut], shuffled[cut:])]
    assert sum(parts, Profile()) == screen(batch(rows))[1]
