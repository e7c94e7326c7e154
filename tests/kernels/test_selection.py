import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.kernels.ranking.sparse_top import sparse_top
from spark_rec.kernels.selection import empty_heaps, keep_best, sort_heaps
from tests.samples import csr


@given(
    st.integers(0, 1000),
    st.integers(0, 3000),
    st.integers(1, 60),
    st.sampled_from([-np.inf, -2.0, 0.0, 5.0]),
    st.sampled_from([2, 1000]),
    st.sampled_from([0.01, 1]),
)
def test_the_floor_hides_no_winner(seed, count, size, above, levels, density):
    rng = np.random.default_rng(seed)
    values = rng.integers(-levels, levels, count) * (rng.random(count) < density) * 1.0
    labels = rng.permutation(count).astype(np.int32)
    scores, indices = empty_heaps(1, size, np.float64)

    keep_best(values, labels, above, scores, indices, 0)
    sort_heaps(scores, indices)

    best = [at for at in np.lexsort((labels, -values)) if values[at] != 0 and values[at] > above][:size]
    assert list(indices[0]) == list(labels[best]) + [-1] * (size - len(best))
    assert list(scores[0, : len(best)]) == list(values[best])


@given(st.integers(0, 1000), st.integers(1, 400), st.integers(1, 20), st.sampled_from([0.005, 0.3]))
def test_sparse_lists_equal_a_full_sort_of_the_positive_scores(seed, count, size, density):
    """Small whole numbers make every score exact. The two densities take the walk and the scan."""
    rng = np.random.default_rng(seed)
    left = rng.integers(-1, 3, (9, 12)) * (rng.random((9, 12)) < 0.4)
    right = rng.integers(-1, 4, (12, count)) * (rng.random((12, count)) < density)
    excluded = rng.random((9, count)) < 0.2

    scores, indices = sparse_top(csr(left), csr(right), csr(excluded), size)

    full = np.where(excluded | (left @ right <= 0), -np.inf, left @ right)
    order = np.argsort(-full, axis=1, kind="stable")[:, :size]
    expected = np.take_along_axis(full, order, axis=1)
    np.testing.assert_array_equal(scores, expected)
    np.testing.assert_array_equal(indices, np.where(np.isinf(expected), -1, order))
