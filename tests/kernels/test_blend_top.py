import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spark_rec.kernels.ranking.blend_top import blend_top
from tests.samples import csr


def sparse(rng, shape, density):
    return rng.normal(size=shape) * (rng.random(shape) < density)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("items", "size"), [(1, 3), (17, 17), (700, 5)])
def test_the_lists_are_those_of_the_full_matrix(seed, items, size):
    """Item norms are long-tailed, so that most panels can be skipped but for their sparse scores."""
    rng = np.random.default_rng(seed)
    p, q = rng.normal(size=(70, 5)), rng.normal(size=(items, 5)) * rng.lognormal(-2, 1.5, (items, 1))
    left, right = sparse(rng, (70, 20), 0.2), sparse(rng, (20, items), 0.05) * 4.0 ** (seed - 2)
    bias, seen = rng.normal(0, 0.1, items), rng.random((70, items)) < 0.3
    full = np.where(seen, -np.inf, p @ q.T + bias + left @ right)
    best = np.argsort(-full, kind="stable")[:, :size]
    expected = np.take_along_axis(full, best, 1)

    scores, indices = blend_top(p, q, bias, csr(left), csr(right), csr(seen), size)
    assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)
    assert_array_equal(indices, np.where(np.isfinite(expected), best, -1))


def test_ties_go_to_the_smaller_item():
    items, nothing = np.arange(200.0)[:, None], csr(np.zeros((1, 200)))
    right = csr(np.where(np.arange(200) < 150, 300 - items.T, 0))
    _, indices = blend_top(np.ones((1, 1)), items, np.zeros(200), csr(np.ones((1, 1))), right, nothing, 3)
    assert indices.tolist() == [[0, 1, 2]]
