import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.least_squares.moments import Design, moment_slices, row_moments, solve_moments
from spark_rec.kernels.least_squares.products import moment_products, row_products, times
from tests.samples import csr

CASES = st.integers(0, 1000), st.integers(1, 20), st.booleans()


def problem(seed, size, biased):
    """Eleven rows, from empty to longer than a chunk, with each one's regressors and targets."""
    rng = np.random.default_rng(seed)
    ratings = rng.normal(size=(11, 230)) * (rng.random((11, 230)) < np.linspace(0, 1, 11)[:, None] ** 2)
    fixed = rng.normal(size=(230, size)).astype(np.float32)
    vectors = np.column_stack([fixed[:, :-1], np.ones(230)]) if biased else fixed.astype(float)
    plain = [(vectors[row != 0], (row - biased * fixed[:, -1])[row != 0]) for row in ratings]
    return rng, csr(ratings), Design.of(fixed, biased), plain


@given(*CASES)
def test_solutions_draws_and_errors_equal_the_dense_formulas(seed, size, biased):
    rng, rows, design, plain = problem(seed, size, biased)
    root, ridges = rng.normal(size=(size, size)), 1 + rng.random((11, 2))
    noise, pulls = rng.normal(size=(2, 11, size))
    means, draws, errors = solve_moments(
        moment_slices(rows, design), 1.5, root @ root.T, ridges, noise, pulls
    )
    for row, (z, t) in enumerate(plain):
        matrix = 1.5 * z.T @ z + root @ root.T + np.diag(np.repeat(ridges[row], [size - 1, 1]))
        mean = np.linalg.solve(matrix, 1.5 * z.T @ t + pulls[row])
        draw = mean + np.linalg.solve(np.linalg.cholesky(matrix).T, noise[row])
        np.testing.assert_allclose([means[row], draws[row]], [mean, draw], atol=1e-4)
        np.testing.assert_allclose(errors[row], np.square(t - z @ draw).sum(), rtol=1e-3, atol=1e-3)


def test_an_underdetermined_row_with_no_penalty_still_fits_its_ratings():
    fixed = np.random.default_rng(0).normal(size=(3, 9)).astype(np.float32)
    moments, nothing = row_moments(csr(np.array([[1.0, 2, 3]])), Design.of(fixed, False)), np.zeros((1, 9))
    solved, _, _ = solve_moments([moments], 1, np.zeros((9, 9)), np.zeros((1, 2)), nothing, nothing)
    np.testing.assert_allclose(fixed @ solved[0], [1, 2, 3], atol=1e-3)


@given(*CASES)
def test_products_equal_the_dense_formulas_directly_and_from_moments(seed, size, biased):
    rng, rows, design, plain = problem(seed, size, biased)
    own = rng.normal(size=(11, size)).astype(np.float32)
    expected = [
        (z.T @ t, z.T @ z @ x, np.square(t - z @ x).sum()) for (z, t), x in zip(plain, own, strict=True)
    ]
    for found in row_products(rows, design, own), moment_products(row_moments(rows, design), own):
        for actual, wanted in zip(found, zip(*expected, strict=True), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-3)


@given(*CASES)
def test_times_is_the_matrix_product(seed, size, ones):
    rng = np.random.default_rng(seed)
    matrix = (1 if ones else rng.normal(size=(9, 40))) * (rng.random((9, 40)) < np.linspace(0, 1, 9)[:, None])
    fixed = rng.normal(size=(40, size))
    np.testing.assert_allclose(times(csr(matrix), fixed), matrix @ fixed, atol=1e-4)


def test_normal_rows_are_standard_independent_and_follow_their_keys():
    keys = np.arange(20_000, dtype=np.uint64)
    rows = np.hstack([normal_rows(keys, 3, 1), normal_rows(keys, 3, 2)])
    assert stats.kstest(rows.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(rows.T), np.eye(6), atol=0.04)
    np.testing.assert_array_equal(normal_rows(keys[5:8], 3, 1), rows[5:8, :3])
