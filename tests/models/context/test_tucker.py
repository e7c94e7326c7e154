"""Tucker and CP against their formulas, and on contexts whose effect is planted."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_rec import BiasedMF, ConfigError, Tucker
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.sgd_pass import SGDBatch, with_entry_positions
from spark_rec.engine.tables import Table
from spark_rec.engine.threads import ThreadEngine
from spark_rec.kernels.hashing import random_rows
from spark_rec.models.context import tucker
from spark_rec.models.context.embeddings import context_sums, embedding_gradients
from spark_rec.models.context.sgd import tucker_step
from spark_rec.models.fm.inputs import ContextRecords
from tests.local import STARS, Local, history, situated
from tests.models.factorization import test_gradients as plain
from tests.models.factorization.test_family import exchanges_per_epoch

NAMES = ["day", "company"]
each_form = pytest.mark.parametrize("form", ["tucker", "cp"])


def planted(count=6000):
    """Two tastes. Weekends favor the even items, and company lifts every rating."""
    rng = np.random.default_rng(0)
    user, item, weekend, company = (rng.integers(n, size=count) for n in (40, 30, 2, 2))
    sign = 1 - 2 * (item % 2)
    value = 3 + 0.5 * sign * (1 - 2 * (user % 2)) + 0.8 * sign * (2 * weekend - 1) + 0.6 * (company - 0.5)
    day, company = np.array(["weekday", "weekend"])[weekend], np.array(["alone", "friends"])[company]
    rows = pd.DataFrame({"user": user, "item": item, "value": value, "day": day, "company": company})
    return rows.drop_duplicates(ignore_index=True)


ROWS = planted()


@pytest.fixture(scope="module", params=["tucker", "cp"])
def fitted(request):
    return Local(Tucker(rank=4, iterations=25, decomposition=request.param), ROWS, blocks=3, context=NAMES)


def triple_loop(p, q, z, core):
    p, q = [*p, 1], [*q, 1]
    if not len(core):
        core = np.einsum("ab,ac->abc", np.eye(len(p)), np.eye(len(p)))
    return sum(core[d][a][b] * z[d] * p[a] * q[b] for d, a, b in product(*map(range, np.shape(core))))


def test_predictions_are_the_triple_loop_over_the_saved_tables(fitted):
    users, items, shared = fitted.users, fitted.items, fitted.trained.shared
    table = Table.concat(fitted.trained.tables["contexts"].collect())
    vectors = dict(zip(table.ids.to_pylist(), table["factors"], strict=True))
    pairs = ROWS[:25].assign(day=[*ROWS["day"][:21], "holiday", "holiday", None, None])
    expected = []
    for row in pairs.itertuples():
        p, q = users["factors"][row.user], items["factors"][row.item]
        z = vectors[f"context.company={row.company}"] + vectors.get(f"context.day={row.day}", 0)
        biases = shared["mean"] + users["bias"][row.user] + items["bias"][row.item]
        expected.append(biases + p @ q + triple_loop(p, q, z, shared["core"]))
    np.testing.assert_allclose(fitted.predict(pairs)["prediction"], np.clip(expected, 1, 5), atol=1e-4)


def test_lists_score_as_predictions_do_and_follow_the_context(fitted):
    for day, parity in ("weekend", 0), ("weekday", 1):
        context = {"day": day, "company": "alone"}
        table = fitted.recommend(3, exclude_seen=False, context=context)
        assert (table["item"] % 2 == parity).all()
        found = fitted.predict(table[["user", "item"]].assign(**context))["prediction"]
        np.testing.assert_allclose(table["score"], found, atol=1e-4)


def test_a_new_value_stands_for_the_average_of_the_known_ones(fitted):
    def at(day):
        return fitted.predict(ROWS[:50].assign(day=day))["prediction"]

    share = (ROWS["day"] == "weekend").mean()
    np.testing.assert_allclose(at("holiday"), share * at("weekend") + (1 - share) * at("weekday"), atol=1e-4)


def test_the_context_still_counts_for_an_unknown_user(fitted):
    pairs = pd.DataFrame({"user": 999, "item": 0, "day": "weekend", "company": ["alone", "friends"]})
    table = fitted.predict(pairs)
    assert list(table["source"]) == ["fallback"] * 2
    assert table["prediction"].diff()[1] > 0.3


@pytest.mark.parametrize("entries", [1 << 16, 100])
def test_folding_in_a_known_history_gives_that_user(fitted, entries, monkeypatch):
    monkeypatch.setattr(tucker, "_ENTRIES", entries)
    twins = ROWS.assign(user=ROWS["user"] + 1000)
    np.testing.assert_allclose(
        fitted.predict(twins, ratings=twins)["prediction"], fitted.predict(ROWS)["prediction"], atol=0.1
    )


def test_a_warm_start_takes_over_the_core_and_the_contexts(fitted):
    still = fitted.trained.model.model_copy(update={"iterations": 1, "learning_rate": 1e-6})
    again = Local(still, ROWS, earlier=fitted, context=NAMES)
    np.testing.assert_allclose(*(each.predict(ROWS)["prediction"] for each in (again, fitted)), atol=1e-3)
    with pytest.raises(ConfigError, match=r"model\.(context_rank|decomposition)"):
        Local(Tucker(context_rank=2), ROWS, earlier=fitted, context=NAMES)


def test_a_combination_that_was_never_seen_is_predicted():
    held = (ROWS["day"] == "weekend") & (ROWS["company"] == "friends")
    found = Local(Tucker(rank=4, iterations=25), ROWS[~held], context=NAMES).measure(ROWS[held], "rmse")
    assert found["rmse"] < 0.35 * ROWS["value"].std()


def test_a_single_context_leaves_biased_mf():
    rows, settings = plain.RATINGS, {"rank": 3, "iterations": 6}
    ours = Local(Tucker(**settings), rows.assign(day="any"), context=["day"]).predict(rows.assign(day="any"))
    theirs = Local(BiasedMF(solver="sgd", **settings), rows).predict(rows)
    np.testing.assert_allclose(ours["prediction"], theirs["prediction"], atol=1e-4)


@each_form
def test_the_rating_scale_does_not_matter(form):
    model = Tucker(rank=3, iterations=4, decomposition=form)
    percent = Local(model, ROWS.eval("value = value * 20"), Feedback("ratings", (20, 100), 70), context=NAMES)
    stars = Local(model, ROWS, context=NAMES).predict(ROWS)["prediction"]
    np.testing.assert_allclose(percent.predict(ROWS)["prediction"] / 20, stars, atol=2e-3)


def test_each_setting_changes_the_result():
    def predictions(**settings):
        model = Tucker(**{"rank": 3, "iterations": 3} | settings)
        return Local(model, ROWS, context=NAMES).predict(ROWS[:50])["prediction"]

    usual = predictions()
    for key, value in {"context_rank": 2, "context_reg": 1, "shrinkage": 30, "learning_rate": 0.01}.items():
        assert not np.allclose(usual, predictions(**{key: value}), atol=1e-4), key


@each_form
def test_small_steps_and_the_summed_slopes_follow_the_gradient(form):
    rng, size, rate = np.random.default_rng(0), plain.RANK + 1, 1e-4
    core = rng.normal(0, 0.3, (2 if form == "tucker" else 0, size, size))
    point = {
        "p": plain.USERS,
        "q": plain.ITEMS,
        "z": rng.normal(0, 0.3, (3, len(core) or size)),
        "core": core,
    }
    [block] = history(plain.RATINGS).all_pairs(ThreadEngine(1, 1 << 30, 1)).collect()
    contexts = rng.integers(3, size=len(plain.RATINGS)).astype(np.int32)

    def objective(p, q, z, core):
        ratings = plain.DENSE.copy()
        for user, item, context in zip(*np.nonzero(plain.SEEN), contexts, strict=True):
            ratings[user, item] -= triple_loop(p[user, :-1], q[item, :-1], z[context], core)
        return plain.objective(p, q, ratings=ratings)

    users, items = (plain.wide(point[key], plain.SEEN.sum(axis=axis)) for key, axis in (("p", 1), ("q", 0)))
    batch = SGDBatch(with_entry_positions(block).matrix, items.copy(), np.arange(0), 0)
    shared = (point[key].astype(np.float32) for key in ("z", "core"))
    after, moved, slopes = tucker_step(batch, users, block.matrix.data, contexts, *shared, rate)
    found = {
        "p": plain.narrow(users - after) / rate,
        "q": plain.narrow(items - moved.rows) / rate,
        "z": -slopes.vectors,
    } | ({"core": -slopes.core} if len(core) else {})
    for key, ours in found.items():
        expected = plain.central(lambda x, key=key: objective(**point | {key: x}), point[key])
        np.testing.assert_allclose(ours, expected, atol=0.05, rtol=0.005, err_msg=key)


def test_the_values_slopes_are_the_transpose_of_their_sums():
    """For a linear map A, that is all of the chain rule: y . A x = A'y . x."""
    records = ContextRecords.of(
        history(situated(ROWS[:200], NAMES), STARS).records(ThreadEngine(3, 1 << 30, 1)), NAMES
    )

    def drawn(part, salt):
        return random_rows(keys_of(part.ids), 2, 1.0, salt)

    def dot(*both):
        return map_blocks(np.vdot, *both).total()

    context_ids = map_blocks(lambda matrix: Table(pa.array(range(len(matrix)))), records.values.matrix)
    values, count = records.values, map_blocks(len, records.contexts).total()
    x, y = map_blocks(drawn, values.vocabulary, 0), map_blocks(drawn, context_ids, 1)
    assert dot(y, context_sums(values, x, count)) == pytest.approx(
        dot(embedding_gradients(values, y, count), x), rel=1e-4
    )


def test_rounds_per_epoch_do_not_grow_with_the_blocks():
    counts = [exchanges_per_epoch(Tucker, blocks, ROWS[:300], context=NAMES) for blocks in (5, 16)]
    assert 0 < counts[0] == counts[1] <= 13


@pytest.mark.slow
def test_defaults_reach_the_target_at_one_block_and_at_eight(real_data):
    train, test = (
        pd.read_parquet(real_data / "splits/depaul" / f"{part}.parquet") for part in ("train", "test")
    )
    context = ["time", "location", "companion"]
    one, eight = (
        Local(Tucker(), train, blocks=blocks, context=context).measure(test, "rmse")["rmse"]
        for blocks in (1, 8)
    )
    assert max(one, eight) <= 0.93
    assert eight == pytest.approx(one, rel=0.005)
