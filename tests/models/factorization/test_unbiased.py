"""SVD, PMF and NMF against dense linear algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

from spark_rec import NMF, PMF, SVD, Baseline
from spark_rec.dataset.feedback import Feedback
from tests.local import Local
from tests.samples import as_dense, random_ratings

RATINGS = random_ratings()
DENSE, SPREAD = as_dense(RATINGS), RATINGS["value"].std(ddof=0)
MEMORY = pytest.mark.parametrize("task_memory", [1 << 30, 500], ids=["whole rows", "split rows"])


def centered(center):
    if center == "baseline":
        fitted = Local(Baseline(), RATINGS)
        offsets = RATINGS["value"].mean() + fitted.users["bias"][:, None] + fitted.items["bias"]
    else:
        offsets = np.nanmean(as_dense(RATINGS, np.nan), axis=1)[:, None] * (center == "mean") + 0 * DENSE
    return (DENSE - offsets) * (DENSE != 0), offsets


def scores(fitted):
    table = fitted.recommend(30, exclude_seen=False)
    return as_dense(table.rename(columns={"score": "value"}))


@MEMORY
@pytest.mark.parametrize("center", ["none", "mean", "baseline"])
def test_singular_values_scores_and_error_match_scipy(center, task_memory):
    matrix, offsets = centered(center)
    u, s, v = linalg.svd(matrix)
    fitted = Local(SVD(rank=5, center=center, iterations=20), RATINGS, blocks=3, task_memory=task_memory)
    np.testing.assert_allclose(fitted.trained.shared["singular_values"], s[:5], rtol=1e-5)
    np.testing.assert_allclose(scores(fitted), offsets + u[:, :5] * s[:5] @ v[:5], atol=1e-3)
    assert fitted.trained.training["losses"][-1] == pytest.approx((s[5:] ** 2).sum() / (s**2).sum(), rel=1e-4)


@MEMORY
@pytest.mark.parametrize("center", ["none", "baseline"])
def test_pmf_users_are_ridge_regressions_on_the_items(center, task_memory):
    fitted = Local(PMF(rank=4, reg=2, iterations=2, center=center), RATINGS, task_memory=task_memory)
    items = fitted.items["factors"].astype(float)
    expected = [
        np.linalg.solve(items[seen].T @ items[seen] + 2 * SPREAD * np.eye(4), items[seen].T @ row[seen])
        for row, seen in zip(centered(center)[0], DENSE != 0, strict=True)
    ]
    np.testing.assert_allclose(fitted.users["factors"], expected, atol=1e-4)


def test_logistic_pmf_bends_the_dot_product_into_the_scale():
    fitted = Local(PMF(link="logistic", center="none", reg=0.5), RATINGS)
    expected = 1 + 4 / (1 + np.exp(-fitted.users["factors"] @ fitted.items["factors"].T))
    np.testing.assert_allclose(scores(fitted), expected, atol=1e-4)
    assert fitted.predict([(3, 4)])["prediction"][0] == pytest.approx(expected[3, 4], abs=1e-4)


@MEMORY
@pytest.mark.parametrize("masked", [True, False])
def test_an_nmf_sweep_equals_the_textbook(masked, task_memory):
    first, second = (
        Local(NMF(rank=4, reg=0.1, masked=masked, iterations=count), RATINGS, task_memory=task_memory)
        for count in (2, 3)
    )

    def updated(ratings, own, fixed):
        fitted = own @ fixed.T * (ratings != 0 if masked else 1)
        return (
            own
            * (ratings @ fixed)
            / (fitted @ fixed + 0.1 * SPREAD * (ratings != 0).sum(axis=1)[:, None] * own)
        )

    items = updated(DENSE.T, first.items["factors"], first.users["factors"])
    np.testing.assert_allclose(second.items["factors"], items, rtol=1e-4)
    np.testing.assert_allclose(
        second.users["factors"], updated(DENSE, first.users["factors"], items), rtol=1e-4
    )

    errors = (DENSE - first.users["factors"] @ items.T) * (DENSE != 0 if masked else 1)
    lengths = np.square(first.users["factors"]).sum(axis=1)[:, None] + np.square(items).sum(axis=1)
    objective = np.square(errors).sum() / SPREAD**2 + 0.1 * lengths[DENSE != 0].sum() / SPREAD
    assert second.trained.training["losses"][-1] == pytest.approx(objective / len(RATINGS), rel=1e-4)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([0, 0.06, 1]))
def test_nmf_never_raises_its_objective(seed, masked, reg):
    fitted = Local(NMF(rank=4, masked=masked, reg=reg, iterations=15), random_ratings(seed=seed), seed=seed)
    assert (np.diff(fitted.trained.training["losses"]) < 1e-5).all()


def test_a_full_mask_equals_the_dense_form():
    full = random_ratings(12, 9, density=1)
    masked, dense = (Local(NMF(rank=3, iterations=9, masked=each), full).items for each in (True, False))
    np.testing.assert_allclose(masked["factors"], dense["factors"], rtol=1e-3)


def test_nmf_shifts_a_negative_scale_and_keeps_its_factors_non_negative():
    rows = RATINGS.assign(value=5 * RATINGS["value"] - 15)
    fitted = Local(NMF(), rows, Feedback("ratings", (-10.0, 10.0), 1.0))
    assert fitted.users["factors"].min() >= 0 <= fitted.items["factors"].min()
    assert fitted.predict(rows)["prediction"].min() < -5
    assert fitted.measure(rows, "rmse")["rmse"] < 0.6 * rows["value"].std()
