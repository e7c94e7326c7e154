from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.kernels.least_squares import conjugate_gradient
from spark_rec.kernels.least_squares.conjugate_gradient import solve_rows
from spark_rec.kernels.least_squares.normal_equations import gram, row_equations, solve_equations
from tests.samples import csr


def problem(seed, rank):
    rng = np.random.default_rng(seed)
    weights = rng.random((6, 37)) * (rng.random((6, 37)) < rng.random((6, 1)))
    weights[:, 0] = 1
    fixed = rng.normal(size=(37, rank)).astype(np.float32)
    ridge, start = rng.random(6) + 5, rng.normal(size=(6, rank)).astype(np.float32)
    matrices = [
        fixed.T @ fixed + fixed.T * w @ fixed + r * np.eye(rank) for w, r in zip(weights, ridge, strict=True)
    ]
    return csr(weights), fixed, ridge, start, matrices, (weights + (weights > 0)) @ fixed


def plain_conjugate_gradient(matrix, target, x, preconditioner, steps):
    inverse, residual = np.linalg.inv(preconditioner), target - matrix @ x
    direction = inverse @ residual
    for _ in range(min(steps, len(x))):
        error = residual @ inverse @ residual
        stride = error / (direction @ matrix @ direction)
        x, residual = x + stride * direction, residual - stride * matrix @ direction
        direction = inverse @ residual + (residual @ inverse @ residual) / error * direction
    return x


def values(matrices, targets, points):
    return [x @ matrix @ x - 2 * b @ x for matrix, b, x in zip(matrices, targets, points, strict=True)]


@given(st.integers(0, 1000), st.integers(1, 26), st.integers(1, 3))
def test_each_step_equals_the_textbook(seed, rank, steps):
    rows, fixed, ridge, start, matrices, targets = problem(seed, rank)
    solved, reached = solve_rows(rows, rows.data, rows.data + 1, fixed, gram(fixed), ridge, start, steps)
    preconditioners = [gram(fixed) + each * np.eye(rank) for each in ridge]
    rows = zip(matrices, targets, start, preconditioners, strict=True)
    expected = [plain_conjugate_gradient(*each, steps) for each in rows]
    np.testing.assert_allclose(solved, expected, atol=1e-4)
    np.testing.assert_allclose(reached, values(matrices, targets, expected), atol=1e-2)


@given(st.integers(0, 1000), st.integers(1, 26))
def test_many_steps_and_the_written_out_equations_give_the_solution(seed, rank):
    rows, fixed, ridge, start, matrices, targets = problem(seed, rank)
    expected = [np.linalg.solve(*each) for each in zip(matrices, targets, strict=True)]
    iterated, _ = solve_rows(rows, rows.data, rows.data + 1, fixed, gram(fixed), ridge, start, 2 * rank)
    direct, reached = solve_equations(
        row_equations(rows, rows.data, rows.data + 1, fixed), gram(fixed), ridge
    )
    np.testing.assert_allclose(iterated, expected, atol=1e-4)
    np.testing.assert_allclose(direct, expected, atol=1e-5)
    np.testing.assert_allclose(reached, values(matrices, targets, expected), atol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 26), st.integers(1, 30), st.integers(1, 400))
def test_rows_that_step_together_by_tiles_end_where_they_would_alone(seed, rank, steps, tile):
    rows, fixed, ridge, start, _, _ = problem(seed, rank)
    arguments = rows, rows.data, rows.data + 1, fixed, gram(fixed), ridge, start, steps
    with patch.multiple(conjugate_gradient, _LONG_ROW=100, _TILE=tile):
        together = solve_rows(*arguments)
    np.testing.assert_equal(together, solve_rows(*arguments))


def test_a_singular_matrix_gives_the_shortest_solution():
    rows, fixed, *_ = problem(0, 3)
    fixed = np.hstack([fixed, fixed, 0 * fixed])
    start, ridge = np.zeros((6, 9), np.float32), np.zeros(6)
    solved, _ = solve_rows(rows, rows.data, rows.data + 1, fixed, gram(fixed), ridge, start, 18)
    direct, _ = solve_equations(row_equations(rows, rows.data, rows.data + 1, fixed), gram(fixed), ridge)
    np.testing.assert_allclose(solved, direct, atol=1e-3)
