from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine import sgd_pass as module
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.merging import LocalUpdate, merge_back, top_curvature
from spark_rec.engine.routing import add_back, fetch, plan_route
from spark_rec.engine.sgd_pass import MAX_STRATA, Strata, sgd_pass
from spark_rec.engine.tables import ids_of
from spark_rec.engine.threads import ThreadEngine
from spark_rec.kernels.columns import keep_columns
from spark_rec.spark.execution.rounds import RoundsEngine
from tests.local import STARS, history
from tests.samples import csr, dense_of, random_ratings

RATINGS = random_ratings()
RATE = np.float32(0.05)


def dataset(blocks, rows=RATINGS, task_memory=1 << 30):
    return Dataset.of(history(rows).all_pairs(ThreadEngine(blocks, task_memory)), STARS)


def labeled(tables):
    """Rows of an id and one factor."""
    return map_blocks(
        lambda table: np.column_stack([table.ids, np.ones(len(table))]).astype(np.float32), tables
    )


def by_id(rows):
    rows = np.concatenate(rows.collect())
    return rows[np.argsort(rows[:, 0]), 1]


def update(users, items, user, item, value):
    error = value - users[user] * items[item]
    users[user], items[item] = (
        users[user] + RATE * error * items[item],
        items[item] + RATE * error * users[user],
    )


class Factorize:
    """Rank-one SGD that records its batches. The loss is the number of entries."""

    def __init__(self):
        self.cells, self.batches = [], []

    def __call__(self, batch, users):
        users, items, matrix = users.copy(), batch.items, batch.matrix
        for user, item, value in zip(matrix.entry_rows(), matrix.indices, matrix.data, strict=True):
            update(users[:, 1], items[:, 1], user, item, value)
            self.cells.append((int(users[user, 0]), int(items[item, 0]), value))
        self.batches.append(batch)
        counts = np.bincount(matrix.indices, minlength=len(items))
        return users, LocalUpdate(items, RATE * counts, top_curvature(users[:, 1:])), len(matrix.indices)


def run(data, pairwise, epochs=2):
    ids = ids_of(data.items)
    strata = Strata.pairwise(data.history, ids, 30, 2) if pairwise else Strata.of(data.history, ids)
    step, users, items = Factorize(), labeled(data.users), labeled(data.items)
    for epoch in range(epochs):
        users, items, loss = sgd_pass(strata, step, users, items, 0, epoch)
    return step, by_id(users), by_id(items), loss.total()


@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.parametrize("blocks", [1, 2, MAX_STRATA])
def test_where_nothing_merges_it_is_serial_sgd_in_the_same_order(blocks, pairwise):
    step, users, items, _ = run(dataset(blocks), pairwise)
    serial = np.ones(40, np.float32), np.ones(30, np.float32)
    for cell in step.cells:
        update(*serial, *cell)
    np.testing.assert_array_equal(users, serial[0])
    np.testing.assert_array_equal(items, serial[1])


@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.parametrize("blocks", [3, 7, 50])
def test_an_epoch_covers_every_entry_once(blocks, pairwise):
    step, _, _, loss = run(dataset(blocks), pairwise, epochs=1)
    assert Counter(step.cells) == Counter(RATINGS.itertuples(index=False, name=None))
    assert loss == len(RATINGS)
    assert len({batch.seed for batch in step.batches}) == len(step.batches)


def test_a_pointwise_block_gets_only_the_rows_that_it_uses():
    for batch in run(dataset(9), False)[0].batches:
        assert set(batch.matrix.indices) == set(range(len(batch.items)))


@pytest.mark.parametrize("room", [100, 4])
def test_all_items_meet_as_negatives_within_the_budget(monkeypatch, room):
    monkeypatch.setattr(module, "_MIN_NEGATIVES", room)
    batches = run(dataset(8, RATINGS.groupby("item").head(2).pipe(all_users), 1), True, epochs=80)[0].batches
    negatives = [sorted(batch.items[batch.negatives, 0]) for batch in batches]
    assert {pair for items in negatives for pair in combinations(items, 2)} == set(combinations(range(30), 2))
    assert np.mean([len(items) for items in negatives]) <= room
    for batch in batches:
        assert set(batch.negatives) | set(batch.matrix.indices) == set(range(len(batch.items)))


def all_users(rows):
    return rows.assign(user=np.arange(len(rows)) % 40)


@pytest.mark.parametrize(("steps", "share"), [(1e-4, 8e-4), (0.1, 1 - np.exp(-0.8)), (50, 1)])
def test_merged_blocks_go_as_far_as_one_after_the_other(steps, share):
    """Each of 8 blocks moves every row toward 1. The second column is a counter."""
    data = dataset(8, random_ratings(80, 5, 1.0))
    route = plan_route(map_blocks(lambda block: block.column_ids, data.history), ids_of(data.items))
    rows = map_blocks(lambda table: np.zeros((len(table), 2), np.float32), data.items)
    change = np.array([-np.expm1(-steps), 1], np.float32)
    moved = map_blocks(
        lambda got: LocalUpdate(got + change, np.full(5, steps), np.array([1, 0])), fetch(route, rows)
    )
    merged = np.concatenate(merge_back(route, rows, moved).collect())
    np.testing.assert_allclose(merged, [[share, 8]] * 5, rtol=1e-3)


def test_adding_back_reverses_fetching():
    data = dataset(5)
    route = plan_route(map_blocks(lambda block: block.column_ids, data.history), ids_of(data.items))
    counts = map_blocks(lambda block: np.bincount(block.matrix.indices), data.history)
    sums = add_back(route, map_blocks(lambda table: np.ones(len(table), int), data.items), counts)
    for table, part in zip(data.items.collect(), sums.collect(), strict=True):
        np.testing.assert_array_equal(part, table["interactions"] + 1)


@pytest.mark.parametrize(
    ("blocks", "pointwise", "pairwise"),
    [(1, 0, 0), (2, 2, 4), (8, 2 * MAX_STRATA, 2 * MAX_STRATA), (500, 8, 8)],
)
def test_rounds_do_not_grow_with_the_blocks(blocks, pointwise, pairwise):
    planned = RoundsEngine(None, blocks, 1 << 30).index()
    for stride, rounds in enumerate([pointwise, pairwise]):
        strata = Strata(min(blocks, MAX_STRATA), stride, planned)
        assert sgd_pass(strata, None, planned, planned, 0, 0)[1].content.round == rounds


def test_top_curvature_is_the_largest_eigenvalue():
    factors = np.random.default_rng(0).normal(size=(400, 6)) * [1, 1, 3, 1, 0.1, 1]
    assert top_curvature(factors) == pytest.approx(np.linalg.eigvalsh(factors.T @ factors)[-1] / 400, 0.01)
    assert top_curvature(np.zeros((0, 3))) == top_curvature(np.zeros((2, 3))) == 0


@given(st.integers(0, 1000), st.lists(st.booleans(), min_size=1, max_size=9))
def test_kept_columns_equal_the_dense_slice(seed, keep):
    dense = np.random.default_rng(seed).integers(3, size=(5, len(keep)))
    np.testing.assert_array_equal(dense_of(keep_columns(csr(dense), np.array(keep))), dense[:, keep])
