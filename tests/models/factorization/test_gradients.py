"""Every solver against the objective as it is written down."""

from functools import partial

import numpy as np
import pytest

from spark_rec import BiasedMF
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.half_step import Rows
from spark_rec.engine.ids import partition_of
from spark_rec.engine.sgd_pass import SGDBatch, Strata, sgd_pass
from spark_rec.engine.tables import column_of, ids_of
from spark_rec.kernels.sgd.ratings import Rates
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.batch_gradient import descent_direction
from spark_rec.models.factorization.solvers.least_squares import Penalty, least_squares
from spark_rec.models.factorization.solvers.row_problems import (
    GradientSolver,
    MomentSolver,
    RidgeProblem,
    draws_of,
    solve_problem,
)
from spark_rec.models.factorization.solvers.sgd import RatingObjective, RatingStep, RatingTrainer
from spark_rec.models.factorization.svdpp import implicit_step
from spark_rec.models.sgd import shuffled
from spark_rec.models.training import Initializer
from tests.local import Local
from tests.samples import as_dense, csr, random_ratings

RATINGS = random_ratings(9, 7, 0.5)
DENSE = as_dense(RATINGS)
SEEN = DENSE != 0
RANK, PENALTY = 3, Penalty(0.1, 0.7, 0.4)
USERS, ITEMS, IMPLICIT = (np.random.default_rng(n).normal(0, 0.5, (n, RANK + 1)) for n in (9, 7, 7))
OBJECTIVE = RatingObjective(RANK, PENALTY, RatingStep(Rates(0, 0, 0, 0)), Scaler(0, 1), Scaler(0, 1))
USER_ROWS = Rows(csr(DENSE), SEEN.sum(axis=1), np.arange(9, dtype=np.uint64))


def objective(users, items, span=0.0, anchors=0.0, ratings=DENSE):
    """Half of the penalized squared error."""
    scores = users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1]
    total = np.square(ratings - (span / (1 + np.exp(-scores)) if span else scores))[SEEN].sum()
    for rows, sizes in (users - anchors, SEEN.sum(axis=1)), (items, SEEN.sum(axis=0)):
        total += (0.1 * sizes + 0.7) @ np.square(rows[:, :-1]).sum(axis=1)
        total += (0.1 * sizes + 0.4) @ np.square(rows[:, -1])
    return total / 2


def central(function, point):
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([function(point + step) - function(point - step) for step in steps], point.shape) / 2e-5


def wide(rows, sizes):
    return OBJECTIVE.pad(rows.astype(np.float32), sizes)


def narrow(rows):
    return rows[:, [*range(RANK), 8]]


def test_the_batch_direction_is_the_gradient_over_each_rows_weight():
    solver = GradientSolver(partial(descent_direction, PENALTY), biased=True)
    found = solver.update(USER_ROWS, USERS.astype(np.float32), ITEMS.astype(np.float32), None)
    weights = 1.1 * USER_ROWS.sizes[:, None] + [0.7, 0.7, 0.7, 0.4]
    np.testing.assert_allclose(
        -found.factors * weights, central(lambda x: objective(x, ITEMS), USERS), atol=1e-4
    )


@pytest.mark.parametrize("anchored", [False, True])
def test_a_least_squares_half_step_zeroes_its_gradient(anchored):
    solved = least_squares(PENALTY).update(USER_ROWS, USERS, ITEMS, None).factors
    if anchored:
        problem = RidgeProblem.penalized(PENALTY.ridges(USER_ROWS.sizes), USERS)
        solved = draws_of(MomentSolver(solve_problem, True).update(USER_ROWS, problem, ITEMS, None).factors)
    slopes = central(lambda x: objective(x, ITEMS, anchors=anchored * USERS), solved.astype(float))
    np.testing.assert_allclose(slopes, 0, atol=1e-4)


@pytest.mark.parametrize(("span", "anchored"), [(0.0, False), (6.0, False), (0.0, True)])
def test_an_epoch_of_small_steps_follows_the_gradient(span, anchored):
    users, items, rate = wide(USERS, SEEN.sum(axis=1)), wide(ITEMS, SEEN.sum(axis=0)), 1e-4
    anchors = anchored * np.pad(USERS[::-1, :RANK], ((0, 0), (0, 5))).astype(np.float32)
    batch = SGDBatch(csr(DENSE), items.copy(), np.arange(0), 0)
    after, moved, _ = RatingStep(Rates(rate, rate, rate, rate), 0.0, span)(batch, users, anchors)
    for before, now, slopes in (
        (users, after, central(lambda x: objective(x, ITEMS, span, anchors[:, :4]), USERS)),
        (items, moved.rows, central(lambda x: objective(USERS, x, span), ITEMS)),
    ):
        np.testing.assert_allclose(narrow(before - now) / rate, slopes, atol=0.05)


def test_small_steps_on_the_implicit_vectors_follow_their_gradient():
    def with_implicit(y):
        sums = SEEN @ y / np.sqrt(SEEN.sum(axis=1))[:, None]
        return objective(USERS, ITEMS, anchors=np.pad(sums, ((0, 0), (0, 1)))) + 2 * np.square(y).sum() / 2

    rate, ridges = 1e-4, PENALTY.ridges(SEEN.sum(axis=1))[:, 0]
    [block] = Local(BiasedMF(solver="als", iterations=1), RATINGS, blocks=1).seen.collect()
    before = np.pad(IMPLICIT[:, :RANK], ((0, 0), (0, 5))).astype(np.float32)
    moved = implicit_step(block, wide(USERS, SEEN.sum(axis=1)), ridges, before, SEEN.sum(axis=0), 2, rate, 0)
    slopes = central(with_implicit, IMPLICIT[:, :RANK])
    np.testing.assert_allclose((before - moved.rows)[:, :RANK] / rate, slopes, atol=0.02)


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_strata_equal_serial_sgd_in_the_same_order(blocks):
    fitted = Local(BiasedMF(solver="als", iterations=1), RATINGS, blocks=blocks)
    data, rate, seeds = Dataset.of(fitted.seen, fitted.feedback), 0.05, []
    start = OBJECTIVE.scaler.initial_rows(Initializer(data), RANK, 0)
    user_ids, item_ids = (
        [part.to_numpy() for part in ids_of(side).collect()] for side in (data.users, data.items)
    )

    def whole(rows, ids):
        return np.vstack(rows.collect())[np.argsort(np.concatenate(ids))].astype(float)

    def recorded(batch, users, block):
        seeds.append((block, batch.seed, batch.matrix))
        return RatingStep(Rates(rate, rate, rate, rate))(batch, users)

    sizes = (column_of(side, "interactions") for side in (data.users, data.items))
    rows = RatingTrainer(OBJECTIVE).initial_rows(Initializer(data), 0, *sizes)
    found = sgd_pass(Strata.of(data.history, ids_of(data.items)), recorded, *rows, 0, 0, data.engine.index())

    p, q = whole(start[0], user_ids), whole(start[1], item_ids)
    item_homes, entries = partition_of(fitted.items.ids, blocks), 0
    for block, seed, matrix in seeds:
        mine = DENSE[user_ids[block]]
        groups = (np.flatnonzero(item_homes == group) for group in range(blocks))
        group = next(
            items
            for items in groups
            if np.array_equal(np.count_nonzero(mine[:, items], axis=1), matrix.sizes)
            and np.array_equal(mine[:, items][mine[:, items] != 0], matrix.data)
        )
        for user in user_ids[block][shuffled(len(mine), seed)]:
            for item in group[SEEN[user, group]]:
                error = DENSE[user, item] - p[user, :-1] @ q[item, :-1] - p[user, -1] - q[item, -1]
                shrinkage, a, b = np.array([0.7, 0.7, 0.7, 0.4]), p[user].copy(), q[item].copy()
                p[user] += rate * (error * np.append(b[:-1], 1) - (0.1 + shrinkage / SEEN[user].sum()) * a)
                q[item] += rate * (error * np.append(a[:-1], 1) - (0.1 + shrinkage / SEEN[:, item].sum()) * b)
                entries += 1
    assert entries == len(RATINGS)
    np.testing.assert_allclose(whole(OBJECTIVE.unpad(found[0]), user_ids), p, atol=1e-5)
    np.testing.assert_allclose(whole(OBJECTIVE.unpad(found[1]), item_ids), q, atol=1e-5)


@pytest.mark.parametrize("task_memory", [1 << 30, 150], ids=["whole rows", "split rows"])
@pytest.mark.parametrize("solver", ["als", "bgd"])
def test_the_loss_is_the_objective_and_never_rises(solver, task_memory):
    model = BiasedMF(solver=solver, rank=RANK, iterations=8, reg=0.1, shrinkage=0.7, bias_shrinkage=0.4)
    fitted = Local(model, RATINGS, blocks=3, task_memory=task_memory)
    scaler, losses = (
        Scaler(RATINGS["value"].mean(), RATINGS["value"].std(ddof=0)),
        fitted.trained.training["losses"],
    )
    half = objective(
        scaler.rows(fitted.users), scaler.rows(fitted.items), ratings=(DENSE - scaler.offset) / scaler.spread
    )
    assert losses[-1] == pytest.approx(2 * half / len(RATINGS), rel=1e-4)
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]
