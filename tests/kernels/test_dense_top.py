import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.kernels.ranking.dense_top import dense_top
from tests.samples import csr


@given(st.integers(0, 1000), st.integers(0, 9), st.integers(1, 300), st.integers(1, 40), st.booleans())
def test_equals_a_full_sort_with_ties_to_the_smaller_item(seed, rank, count, size, biased):
    """Small whole numbers make every score exact and many of them equal. Uneven norms let the bound prune."""
    rng = np.random.default_rng(seed)
    users = rng.integers(-2, 3, (140, rank)).astype(np.float32)
    items = (rng.integers(-2, 3, (count, rank)) * rng.choice([0, 1, 8], (count, 1))).astype(np.float32)
    bias = (rng.integers(-3, 4, count) * biased).astype(np.float32)
    excluded = rng.random((140, count)) < rng.random((140, 1))

    scores, indices = dense_top(users, items, bias, csr(excluded), size)

    full = np.where(excluded, -np.inf, users @ items.T + bias)
    order = np.argsort(-full, axis=1, kind="stable")[:, :size]
    expected = np.take_along_axis(full, order, axis=1)
    np.testing.assert_array_equal(scores, expected)
    np.testing.assert_array_equal(indices, np.where(np.isinf(expected), -1, order))


def test_a_score_does_not_depend_on_who_is_scored_beside_it():
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(2, 150, 19)).astype(np.float32)
    bias, nothing = np.zeros(150, np.float32), np.zeros((150, 150))
    together = dense_top(users, items, bias, csr(nothing), 5)
    alone = dense_top(users[133:134], items, bias, csr(nothing[:1]), 5)
    np.testing.assert_array_equal(alone[0][0], together[0][133])
