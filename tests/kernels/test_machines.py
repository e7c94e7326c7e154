"""The factorization machine's kernels against the double sum."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spark_rec.kernels.lanes import padded
from spark_rec.kernels.least_squares.context_normal_equations import (
    ContextMoments,
    context_moment_slices,
    joined,
)
from spark_rec.kernels.sgd.fm import (
    ANCHOR_BIAS,
    BIAS,
    BIAS_PENALTY,
    PENALTY,
    TAIL,
    Records,
    train_machine,
)
from tests.samples import csr

RANK = 3


def double_sum(rows):
    return rows[:, -1].sum() + sum(a[:-1] @ b[:-1] for a, b in combinations(rows, 2))


@pytest.mark.parametrize("rank", [1, 6, 7, 8, 19])
def test_moments_give_the_squared_error_of_any_row_that_joins(rank):
    rng = np.random.default_rng(rank)
    tables = [rng.normal(0, 0.4, (count, rank + 1)).astype(np.float32) for count in (5, 7, 3)]
    triples = np.column_stack([rng.integers(len(table), size=250) for table in tables]).astype(np.int32)
    values, groups = rng.normal(size=250).astype(np.float32), rng.random((3, 250)) < [[0.9], [0], [0.1]]
    [moments] = context_moment_slices(csr(groups), ContextMoments(triples, values), tables)
    joining = rng.normal(size=rank + 1)
    scores = [double_sum(np.array([joining, *map(np.ndarray.__getitem__, tables, at)])) for at in triples]
    lower, x = np.tril(moments[:, : rank + 2, : rank + 2]), np.append(joining, -1)
    found = np.einsum("i,rij,j", x, lower + np.tril(lower, -1).transpose(0, 2, 1), x)
    assert_allclose(found, groups @ (values - scores) ** 2, rtol=1e-4)


def test_a_party_may_join_a_group_after_its_moments_are_summed():
    rng = np.random.default_rng(0)
    tables = [rng.normal(0, 0.4, (count, RANK + 1)).astype(np.float32) for count in (5, 7, 3)]
    triples = np.column_stack([rng.integers(len(table), size=50) for table in tables]).astype(np.int32)
    ratings = ContextMoments(triples, rng.normal(size=50).astype(np.float32))

    def moments(third):
        [whole] = context_moment_slices(
            csr(triples[:, 2] == np.arange(3)[:, None]), ratings, [*tables[:2], third]
        )
        return whole[:, : RANK + 2, : RANK + 2]

    assert_allclose(
        np.tril(joined(moments(0 * tables[2]), tables[2])), np.tril(moments(tables[2])), atol=1e-4
    )


@pytest.mark.parametrize("pairwise", [False, True], ids=["ratings", "likes"])
def test_a_step_follows_the_gradient_by_central_differences(pairwise):
    """The rows are a user, an item, a negative and three context values."""
    rng, rate, penalties, rating = np.random.default_rng(0), 0.01, np.array([0.3] * RANK + [0.2]), 1.5
    rows, anchors = rng.normal(0, 0.5, (2, 6, RANK + 1))
    met, rival = [0, 1, 3, 4, 5], [0, 2, 3, 4, 5]

    def loss(rows):
        score = double_sum(rows[met])
        return np.logaddexp(0, double_sum(rows[rival]) - score) if pairwise else (rating - score) ** 2 / 2

    def objective(rows):
        return loss(rows) + (penalties * (rows - anchors)[slice(None) if pairwise else met] ** 2).sum() / 2

    nudges = 1e-5 * np.eye(rows.size).reshape(-1, *rows.shape)
    gradient = [(objective(rows + nudge) - objective(rows - nudge)) / 2e-5 for nudge in nudges]

    wide = np.hstack([padded(rows[:, :-1]), padded(anchors[:, :-1]), np.zeros((6, TAIL), np.float32)])
    wide[:, BIAS], wide[:, ANCHOR_BIAS] = rows[:, -1], anchors[:, -1]
    wide[:, [PENALTY, BIAS_PENALTY]] = penalties[-2:]
    first = np.zeros(1, np.int32)
    records = Records(np.float32([rating]), first, np.array([0, 3]), np.arange(3, dtype=np.int32))
    reported = train_machine(
        *(np.array([0, 1]), first, first, records, np.uint64([7]), np.array([0])),
        (wide[:1], wide[1:3], wide[3:]),
        np.full(3, rate, np.float32),
        np.arange(2 * pairwise, dtype=np.int32),
        np.zeros(2),
    )
    moved = np.column_stack([wide[:, :RANK], wide[:, BIAS]])
    assert_allclose(((rows - moved) / rate).ravel(), gradient, atol=1e-4)
    assert reported == pytest.approx(loss(rows) * (1 if pairwise else 2), rel=1e-5)
