import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from spark_rec.kernels.lanes import padded
from spark_rec.kernels.sgd import samplers
from spark_rec.kernels.sgd.pairwise import BEND, BIAS, TAIL, train_pairs
from tests.samples import csr

ITEMS, RANK, DRAWS = 12, 5, 40_000
EVERY = np.arange(ITEMS, dtype=np.int32)
LOGISTIC = np.empty(0)


def model(users, items=ITEMS, rank=RANK, seed=0):
    rng = np.random.default_rng(seed)
    rows = np.pad(padded(rng.normal(size=(items, rank)) * rng.uniform(0.2, 0.8, rank)), ((0, 0), (0, TAIL)))
    rows[:, BIAS] = rng.normal(0, 0.3, items)
    return padded(np.tile(rng.normal(0, 0.7, rank), (users, 1))), rows


def scores(user, items):
    return items[:, : len(user)].astype(float) @ user + items[:, BIAS]


def keys(count):
    return np.random.default_rng(1).integers(2**63, size=count, dtype=np.uint64)


USER, FROZEN = model(1)[0][0], model(1)[1]
SCORES = scores(USER, FROZEN)
LIKED = np.argsort(SCORES)[-1]
NEGATIVE = EVERY != LIKED


def bends(sampler, hinge=LOGISTIC):
    """What each item's steps add up to when many copies of one user with one like take steps of size 0."""
    users, items = model(DRAWS)
    train_pairs(csr(np.tile(~NEGATIVE, (DRAWS, 1))), users, items, keys(DRAWS), sampler, hinge, (0, 0), 0)
    return items[:, BEND]


def assert_drawn_as(sampler, weights):
    pull = expit(SCORES - SCORES[LIKED])
    counts = (bends(sampler) / (pull * (1 - pull)))[NEGATIVE]
    assert counts.sum() == pytest.approx(DRAWS, 1e-3)
    assert_counts(counts, weights[NEGATIVE] / weights[NEGATIVE].sum())


def assert_counts(counts, chances):
    assert (np.abs(counts - DRAWS * chances) <= 4 * np.sqrt(DRAWS * chances) + 1).all()


def test_uniform_draws_every_negative_alike():
    assert_drawn_as(samplers.Sampler(EVERY), np.ones(ITEMS))


def test_popular_follows_the_weights():
    weights = (EVERY**2) ** 0.75
    assert_drawn_as(samplers.popular(EVERY, weights, 12345), weights)


def test_the_pool_rounds_without_bias():
    weights = np.array([1e-4, 1.0])
    pools = [samplers.popular(EVERY[:2], weights, seed).pool for seed in range(0, 2**32, 2**24)]
    assert np.mean([(pool == 0).mean() for pool in pools]) == pytest.approx(1e-4, 0.02)


def test_dynamic_keeps_the_best_of_its_tries():
    not_above = (SCORES[NEGATIVE] <= SCORES[:, None]).sum(axis=1)
    assert_drawn_as(samplers.Sampler(EVERY, 5), not_above**5.0 - (not_above - 1) ** 5.0)


def test_adaptive_mixes_the_signed_ranks_of_the_factors():
    columns, user = FROZEN[:, : BIAS + 1], np.append(USER, 1)
    ranks = (-columns * user).argsort(axis=0).argsort(axis=0)
    weights = np.exp(-ranks / (0.2 * ITEMS)) @ (np.abs(user) * columns.std(axis=0))
    assert_drawn_as(samplers.adaptive(EVERY, columns, 0.2, 777), weights)


def test_warp_needs_a_geometric_number_of_tries_and_takes_any_violator():
    violates = NEGATIVE & (SCORES[LIKED] - SCORES < 1)
    rate, sampler = violates.sum() / NEGATIVE.sum(), samplers.Sampler(EVERY, 4)
    assert 0.2 < rate < 0.8
    stops = np.array([2 * bends(sampler, only)[LIKED] for only in np.eye(4)])
    assert_counts(stops, rate * (1 - rate) ** np.arange(4))
    chances = violates / violates.sum() * (1 - (1 - rate) ** 4)
    assert_counts(2 * bends(sampler, np.ones(4))[NEGATIVE], chances[NEGATIVE])


@pytest.mark.parametrize("hinge", [LOGISTIC, np.array([0.7])], ids=["logistic", "hinge"])
@given(seed=st.integers(0, 1000), rank=st.integers(1, 20))
def test_a_step_descends_the_central_differences(hinge, seed, rank):
    users, items = model(1, 2, rank, seed)
    if np.subtract(*scores(users[0], items)) > 0.9:
        items = items[::-1].copy()

    def vector():
        return np.concatenate([users[0, :rank], *items[:, :rank], items[:, BIAS]]).astype(float)

    def objective(x, reg):
        p, liked, negative, biases = np.split(x, [rank, 2 * rank, 3 * rank])
        margin = p @ (liked - negative) + biases[0] - biases[1]
        return (hinge[0] * (1 - margin) if len(hinge) else np.logaddexp(0, -margin)) + reg / 2 * x @ x

    start, sampler = vector(), samplers.Sampler(EVERY[:2])
    loss = train_pairs(csr(np.array([[1, 0]])), users, items, keys(1), sampler, hinge, (0.5, 0.5), 0.1)
    slopes = [
        (objective(start + h, 0.1) - objective(start - h, 0.1)) / 2e-5 for h in 1e-5 * np.eye(len(start))
    ]
    np.testing.assert_allclose((start - vector()) / 0.5, slopes, atol=1e-5)
    assert loss == pytest.approx(objective(start, 0), abs=1e-5)


@given(seed=st.integers(0, 1000), density=st.floats(0, 1), kind=st.integers(0, 3))
def test_a_like_is_never_a_negative(seed, density, kind):
    """Every step violates the margin here, so a bias counts the steps up less the steps down."""
    liked = np.random.default_rng(seed).random(ITEMS) < density
    sampler = [
        samplers.Sampler(EVERY),
        samplers.Sampler(EVERY, 3),
        samplers.popular(EVERY, liked + 0.01, seed),
        samplers.adaptive(EVERY, FROZEN[:, : BIAS + 1], 0.1, seed),
    ][kind]
    for key in keys(5):
        users, items = np.zeros_like(USER[None]), np.zeros_like(FROZEN)
        train_pairs(csr(liked[None]), users, items, key[None], sampler, np.ones(3), (0, 1e-3), 0)
        np.testing.assert_allclose(items[:, BIAS], np.where(liked, 2e-3, -2e-3) * items[:, BEND], rtol=1e-4)


def test_a_user_who_likes_all_that_can_be_drawn_takes_no_step():
    users, items = model(1)
    likes = csr(EVERY[None] < 6)
    assert train_pairs(likes, users, items, keys(1), samplers.Sampler(EVERY[:6]), LOGISTIC, (1, 1), 0.1) == 0
    np.testing.assert_array_equal(items, FROZEN)
