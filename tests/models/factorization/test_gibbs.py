import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec import BiasedMF, ConfigError
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.tables import column_of
from spark_rec.models.factorization.solvers.averaging import SampleAverage, truncation
from spark_rec.models.factorization.solvers.gibbs_priors import draw_prior
from tests.local import Local
from tests.samples import random_ratings

RATINGS = random_ratings()


def test_hyperparameters_have_the_moments_of_their_posterior():
    rng = np.random.default_rng(0)
    traits = np.column_stack([np.ones(30), rng.normal(size=30)])
    rows = traits @ rng.normal(size=(2, 3)) + rng.normal(size=(30, 3)) @ rng.normal(size=(3, 3))
    both, weight = np.hstack([rows, traits]), traits.T @ traits + 2 * np.eye(2)
    line = np.linalg.solve(weight, traits.T @ rows)
    scatter = np.eye(3) + (rows - traits @ line).T @ (rows - traits @ line) + 2 * line.T @ line
    precisions, lines = map(
        np.array, zip(*(draw_prior(both.T @ both, rng) for _ in range(4000)), strict=True)
    )
    np.testing.assert_allclose(precisions.mean(axis=0) @ scatter / 33, np.eye(3), atol=0.05)
    np.testing.assert_allclose(lines.mean(axis=0), line, atol=0.03)
    covariance = np.kron(np.linalg.inv(weight), scatter / (33 - 3 - 1))
    np.testing.assert_allclose(np.cov(lines.reshape(-1, 6).T), covariance, atol=0.1 * covariance.max())


@given(st.integers(0, 1000), st.integers(1, 8))
def test_truncation_equals_the_svd_of_the_product(seed, rank):
    rng = np.random.default_rng(seed)
    p, q = rng.normal(size=(12, 6)), rng.normal(size=(5, 6))
    left, right = truncation(np.array([p.T @ p, q.T @ q]), rank)
    u, s, v = np.linalg.svd(p @ q.T, full_matrices=False)
    np.testing.assert_allclose((p @ left) @ (q @ right).T, u[:, :rank] * s[:rank] @ v[:rank], atol=1e-3)


def test_the_average_is_of_predictions_and_keeps_its_rank():
    """Rotated samples have factors that average to nothing. Twelve of them span a rank of 4."""
    fitted, rng = Local(BiasedMF(solver="als", iterations=1), RATINGS, blocks=3), np.random.default_rng(0)
    data, basis = Dataset.of(fitted.seen, fitted.feedback), rng.normal(size=(30, 4))
    sizes = [column_of(side, "interactions") for side in (data.users, data.items)]
    average, predictions = SampleAverage(sizes, 2, 4, truncation), []

    def blocked(rows, side):
        return map_blocks(lambda table: rows[table.ids.to_numpy()].astype(np.float32), side)

    def predicted(users, items):
        return users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1]

    for _ in range(12):
        users, items = rng.normal(size=(40, 3)), basis @ rng.normal(size=(4, 3))
        average = average.plus(blocked(users, data.users), blocked(items, data.items))
        predictions.append(predicted(users, items))
    users, items = (np.vstack(side.collect()) for side in average.rows())
    order = np.ix_(*(np.concatenate([t.ids for t in side.collect()]) for side in (data.users, data.items)))
    assert users.shape[1] == 4 + 1
    np.testing.assert_allclose(predicted(users, items), np.mean(predictions, axis=0)[order], atol=1e-3)


def test_a_saved_model_does_not_grow_with_the_sweeps():
    assert Local(BiasedMF(rank=3, iterations=25), RATINGS).items["factors"].shape == (30, 6)
    with pytest.raises(ConfigError, match=r"model\.saved_rank"):
        Local(BiasedMF(rank=3, saved_rank=2), RATINGS)


def test_a_setting_that_the_solver_ignores_is_named(caplog):
    Local(BiasedMF(reg=1, iterations=1), RATINGS)
    assert "model.reg has no effect with model.solver=gibbs" in caplog.text
