import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.kernels.repeats import settle_repeats
from spark_rec.kernels.sparse import Csr, compact, group
from tests.samples import csr, dense_of

seeds = st.integers(0, 10_000)


def random_dense(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, 2)
    return rng, rng.integers(1, 6, shape) * (rng.random(shape) < rng.random())


@given(seeds)
def test_rearrangements_equal_their_dense_forms(seed):
    rng, dense = random_dense(seed)
    matrix = csr(dense)
    rows, kept = rng.integers(-1, len(dense), 6), rng.random(dense.shape[1]) < 0.6
    np.testing.assert_array_equal(dense_of(matrix.transposed()), dense.T)
    np.testing.assert_array_equal(dense_of(matrix.take(rows)), dense[rows] * (rows >= 0)[:, None])
    np.testing.assert_array_equal(dense_of(matrix.where(matrix.data > 2)), dense * (dense > 2))
    np.testing.assert_array_equal(matrix.row_sums(matrix.data), dense.sum(axis=1))
    columns = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    np.testing.assert_array_equal(dense_of(matrix.renumbered(columns, kept.sum())), dense[:, kept])


@pytest.mark.parametrize("width", [2**16, 2**16 + 1])
def test_the_last_column_survives_pickling(width):
    matrix = pickle.loads(pickle.dumps(Csr(np.array([0, 1]), np.array([width - 1], np.int32), None, width)))
    assert matrix.indices.dtype == np.int32
    assert list(matrix.indices) == [width - 1]


@given(st.lists(st.integers(0, 6)))
def test_group_and_compact(keys):
    codes = np.array(keys, np.int32)
    assert [list(each) for each in group(codes, 7)] == [
        list(np.flatnonzero(codes == key)) for key in range(7)
    ]
    used, positions = compact(codes, 7)
    assert list(used) == sorted(set(keys))
    assert list(used[positions]) == keys


@pytest.mark.parametrize("rule", ["sum", "mean", "max", "latest"])
@given(seeds)
def test_repeats_equal_a_group_by_in_any_row_order(rule, seed):
    rng = np.random.default_rng(seed)
    cells = pd.DataFrame(rng.integers(0, 4, (30, 4), np.int32), columns=["row", "column", "value", "time"])
    counted = cells
    if rule == "latest":
        counted = cells[cells["time"] == cells.groupby(["row", "column"])["time"].transform("max")]
    expected = counted.groupby(["row", "column"])["value"].agg("mean" if rule == "latest" else rule)
    for order in (cells, cells[::-1]):
        rows, columns, values, times = (order[name].to_numpy().copy() for name in cells)
        matrix = settle_repeats(rows, columns, values.astype(np.float32), times, (5, 4), rule)
        assert list(zip(matrix.entry_rows(), matrix.indices, strict=True)) == list(expected.index)
        np.testing.assert_allclose(matrix.data, expected, rtol=1e-6)


@given(seeds, st.integers(1, 5))
def test_dealing_gives_each_home_its_columns_and_only_the_rows_that_use_them(seed, count):
    rng, dense = random_dense(seed)
    homes = rng.integers(count, size=dense.shape[1], dtype=np.int32)
    for home, (rows, piece) in enumerate(csr(dense).split_columns(homes, count)):
        own = dense[:, homes == home]
        np.testing.assert_array_equal(rows, np.flatnonzero(own.any(axis=1)))
        np.testing.assert_array_equal(dense_of(Csr.stacked([piece, piece])), np.vstack([own[rows]] * 2))
