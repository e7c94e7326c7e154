import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.engine.blocks import Entries, transpose
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.half_step import Side
from spark_rec.engine.ids import keys_of, partition_of
from spark_rec.engine.routing import fetch, lookup, plan_route
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import Size, Sketch, choose_layout
from spark_rec.engine.tables import Table, ids_of
from spark_rec.engine.threads import ThreadEngine
from tests.local import COUNTS, EVENTS, STARS, cells, history
from tests.samples import random_ratings


@given(
    st.dictionaries(
        st.tuples(st.text(min_size=1, max_size=2), st.integers(-(2**63), 2**63 - 1)),
        st.integers(-5, 5),
        min_size=1,
    ),
    st.integers(1, 5),
)
def test_blocks_hold_each_cell_once_in_the_block_of_its_id(table, count):
    engine = ThreadEngine(count, 1 << 30)
    by_user = history([(*cell, value) for cell, value in table.items()], chunks=min(3, len(table))).all_pairs(
        engine
    )
    by_item = transpose(by_user)
    assert cells(by_user) == table
    assert cells(by_item) == {(item, user): value for (user, item), value in table.items()}
    for number, block in [*enumerate(by_user.collect()), *enumerate(by_item.collect())]:
        assert set(partition_of(block.ids, count)) <= {number}
        assert block.ids.to_pylist() == sorted(block.ids.to_pylist())


@pytest.mark.parametrize(
    ("feedback", "rows", "value"),
    [
        (STARS, [(1, 1, 5.0, 20), (1, 1, 1.0, 10)], 5),
        (STARS, [(1, 1, 1.0, 10), (1, 1, 5.0, 20)], 5),
        (STARS, [(1, 1, 1.0, None), (1, 1, 5.0, -20)], 5),
        (STARS, [(1, 1, 1.0), (1, 1, 5.0)], 3),
        (STARS, [(1, 1, 0.0), (1, 1, 0.0)], 0),
        (COUNTS, [(1, 1, 7.0), (1, 1, -2.0)], 5),
        (EVENTS, [(1, 1, 9.0), (1, 1, 9.0)], 2),
    ],
)
def test_repeats_across_chunks(feedback, rows, value):
    source = history(rows, feedback)
    assert cells(source.all_pairs(ThreadEngine(2, 1 << 30))) == {(1, 1): value}


@pytest.mark.parametrize(
    "ids",
    [
        [b"\xff", b"\xfe"],
        [Decimal("1"), Decimal("2")],
        [datetime.date(2020, 1, day) for day in (1, 2)],
        [True, False],
    ],
)
def test_ids_of_any_type_get_distinct_keys(ids):
    assert len(set(keys_of(pa.array(ids)))) == 2


def test_a_key_does_not_depend_on_the_width_or_the_offset_of_its_array():
    assert list(keys_of(pa.array([-1, 7], pa.int32()))) == list(keys_of(pa.array([-1, 7], pa.int64())))
    assert keys_of(pa.array(["a", "bc"])[1:])[0] == keys_of(pa.array(["bc"], pa.large_string()))[0]


def test_a_block_is_sent_only_the_rows_that_it_uses():
    engine = ThreadEngine(4, 1 << 30)
    by_user = history(random_ratings(12, 200, 0.02)).all_pairs(engine)
    items, used = ids_of(transpose(by_user)), map_blocks(lambda block: block.column_ids, by_user)
    rows = map_blocks(lambda ids: np.outer(ids.to_numpy(), [1.0, 2.0]), items)
    for wanted, fetched in zip(used.collect(), fetch(plan_route(used, items), rows).collect(), strict=True):
        assert len(wanted) < 200
        np.testing.assert_array_equal(fetched, np.outer(wanted.to_numpy(), [1, 2]))

    table = map_blocks(lambda ids: Table(ids, {"twice": 2 * ids.to_numpy()}), items)
    for found in lookup(map_blocks(lambda _: pa.array([7, 5000, 3, 7, None]), used), table).collect():
        assert (found.ids.to_pylist(), list(found["twice"])) == ([3, 7], [6, 14])


def test_an_item_that_everyone_has_seen_brings_no_more_factors_than_fit():
    engine = ThreadEngine(2, task_memory=20 * 4 * 4 * 8)
    by_user = history([(user, 0) for user in range(500)] + [(1, 1), (2, 1)], EVENTS).all_pairs(engine)
    side = Side.of(transpose(by_user), ids_of(by_user), rank=8)
    assert sum(rows.matrix.width for rows in side.rows.collect()) == 2
    split = [part for parts in side.split_row_parts.collect() for part in parts.values()]
    assert sum(len(part.indices) for part in split) == 500


def test_a_sketch_counts_distinct_ids_however_the_rows_are_divided():
    rng = np.random.default_rng(0)
    table = pa.table({"user": rng.integers(20_000, size=200_000), "item": rng.integers(90, size=200_000)})
    whole = Sketch.of(Entries.of(table)).size()
    assert (
        sum(
            (Sketch.of(Entries.of(table[at : at + 30_000])) for at in range(0, 200_000, 30_000)), Sketch()
        ).size()
        == whole
    )
    assert (whole.rows, whole.items) == (200_000, 90)
    assert whole.users == pytest.approx(20_000, rel=0.15)


@pytest.mark.parametrize(
    ("rows", "cores", "machine_gb", "mode", "blocks"),
    [
        (900, 8, 16, "single", 1),
        (20e6, 2, 24, "single", 2),
        (1e6, 8, None, "single", 8),
        (20e6, 8, None, "rounds", 8),
    ],
)
def test_the_default_layout(rows, cores, machine_gb, mode, blocks):
    size = Size(int(rows), rows / 150, rows / 700)
    layout = choose_layout(EngineSettings(), size, 64, cores, machine_gb and machine_gb << 30)
    assert (layout.mode, layout.blocks) == (mode, blocks)


def test_data_past_the_machines_memory_runs_as_rounds_in_blocks_that_fit():
    size = Size(10**9, 2e6, 1e5)
    layout = choose_layout(EngineSettings(), size, 32, 4, 16 << 30)
    assert layout.mode == "rounds"
    assert size.task_bytes(layout.blocks, 32) <= layout.task_memory < size.task_bytes(layout.blocks - 4, 32)
