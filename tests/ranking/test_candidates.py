"""`recommend.allow` with (user, item) pairs: each user's own candidates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec.dataset.features import Feature
from spark_rec.engine.dataflow import Source
from spark_rec.errors import DataError
from spark_rec.ranking.caps import Caps
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.scorers import dense
from spark_rec.ranking.settings import RecommendSettings
from tests.local import Local, feature_table, to_pandas
from tests.samples import random_ratings

USERS, ITEMS = 40, 30
# User 40 has no like, and so no vector in a model of likes. Item 30 has one rating.
RATINGS = pd.concat(
    [random_ratings(), pd.DataFrame({"user": [40, 0], "item": [3, 30], "value": [1.0, 5.0]})],
    ignore_index=True,
)
EVERYONE = pa.table({"user": range(USERS + 2)})
PAIRS = [(int(user), int(item)) for user, item in np.random.default_rng(0).integers(1, [43, 33], (500, 2))]
MODELS = {
    "popular": sr.Popular(),
    "biases": sr.Baseline(),
    "dense": sr.BiasedMF(iterations=10),
    "logistic": sr.PMF(link="logistic", iterations=3),
    "sparse": sr.RP3beta(),
    "affinity": sr.HybridKNN(neighbors=2),
    "shortlist": sr.ItemKNN(rank_by="rating"),
    "blend": sr.Auto(members=[{"name": "ials"}, {"name": "rp3beta"}]),
    "sparse blend": sr.Auto(members=[{"name": "ease"}, {"name": "rp3beta"}]),
    "floor": sr.Auto(members=[{"name": "ials"}], popularity=[(1, 1), (3, 0.5), (5, 0)]),
    "sparse floor": sr.Auto(members=[{"name": "rp3beta"}], popularity=[(1, 1), (3, 0.5), (5, 0)]),
}


@pytest.fixture(scope="module", params=MODELS)
def local(request):
    return Local(MODELS[request.param], RATINGS, blocks=3)


@pytest.fixture(scope="module")
def ials():
    return Local(sr.IALS(), RATINGS)


def source(rows):
    """Return a filter table of pairs, in which the user None stands for everyone."""
    users, items = (pa.array(ids, pa.int64()) for ids in zip(*rows, strict=True))
    table = pa.table({"user": users, "item": items, "everyone": users.is_null()})
    return Source([table[:1], table[1:]])


def answer(local, filters, table="recommendations", **settings):
    table = to_pandas(local.answer(table, RecommendSettings(**settings), filters))
    return table.sort_values([table.columns[0], "rank"], ignore_index=True)


def only(table, rows, top_n):
    """Return the first allowed rows of each whole ranking."""
    kept = table[[(u, i) in rows or (None, i) in rows for u, i in zip(table.user, table.item, strict=True)]]
    ranks = kept.groupby(kept.columns[0]).cumcount().astype(np.int32) + 1
    return kept.assign(rank=ranks)[ranks <= top_n].reset_index(drop=True)


@pytest.mark.parametrize("command", ["recommendations", "audiences"])
@pytest.mark.parametrize("common", [[], [2, 7, 11]], ids=["pairs", "pairs and items"])
@pytest.mark.parametrize(
    "settings", [{}, {"fallback": False, "exclude_seen": False}], ids=["default", "bare"]
)
def test_lists_are_the_whole_ranking_less_what_is_not_allowed(local, command, common, settings):
    if command == "audiences" and not local.trained.model.personal:
        pytest.skip("has no audiences")
    rows = PAIRS + [(None, item) for item in common]
    filters = Filters(users=Source([EVERYONE]), deny=source([(None, 5), (None, 7), *PAIRS[:40]]))
    whole = answer(local, filters, command, top_n=50, **settings)
    table = answer(local, replace(filters, allow=source(rows)), command, top_n=6, **settings)
    assert len(table) > 80
    assert_frame_equal(table, only(whole, set(rows), 6), check_exact=True)


def test_a_user_with_no_row_gets_only_what_everyone_is_allowed(ials, caplog):
    table = answer(ials, Filters(allow=source([(1, 4)])), exclude_seen=False)
    assert list(zip(table.user, table.item, strict=True)) == [(1, 4)]
    assert "40 users have no candidate" in caplog.text
    table = answer(ials, Filters(allow=source([(1, 4), (None, 9)])), exclude_seen=False)
    assert table.groupby("user").item.agg(set).to_dict() == {u: {4, 9} if u == 1 else {9} for u in range(41)}


def test_a_requested_new_user_gets_the_most_liked_of_their_candidates(ials):
    filters = Filters(Source([pa.table({"user": [99]})]), source([(99, 30), (99, 4), (99, 999)]))
    table = answer(ials, filters)
    assert (list(table.item), set(table.source)) == ([4, 30], {"popular"})


def test_reasons_are_those_of_the_whole_ranking(ials):
    whole = answer(ials, Filters(), top_n=50, explain=True)
    table = answer(ials, Filters(allow=source(PAIRS)), top_n=4, explain=True)
    assert_frame_equal(table, only(whole, set(PAIRS), 4))


def test_caps_count_only_candidates(ials):
    brands = pd.DataFrame({"item": range(ITEMS + 1), "brand": [str(item % 3) for item in range(ITEMS + 1)]})
    caps = Caps(feature_table("item", brands, [Feature("brand")]), {"item.brand": 1})
    whole = answer(ials, Filters(allow=source(PAIRS)), top_n=50)
    table = answer(ials, Filters(allow=source(PAIRS), caps=caps), top_n=2)
    expected = whole.groupby(["user", whole.item % 3]).head(1).groupby("user").head(2)
    assert_frame_equal(table.drop(columns="rank"), expected.drop(columns="rank").reset_index(drop=True))


def test_pairs_alone_never_scan_the_catalog(ials, monkeypatch):
    monkeypatch.delattr(dense, "dense_top")
    assert len(answer(ials, Filters(allow=source(PAIRS))))


@pytest.mark.parametrize(
    ("rows", "spelled", "cause"),
    [
        ([(999, 1), (998, 2)], [], "No user of the .* recommend.allow"),
        ([(999, 1), (None, 2)], ["allow"], "No user of the .* recommend.allow"),
        ([(1, 999), (None, 2)], ["allow"], "No item of the .* recommend.allow"),
        ([(1, 999), (2, 998)], [], "leave no item"),
    ],
)
def test_pairs_that_match_nothing_are_refused(ials, rows, spelled, cause):
    with pytest.raises(DataError, match=cause):
        answer(ials, Filters(allow=source(rows), spelled=frozenset(spelled)))


def test_a_dataframe_of_pairs_gives_the_same_lists_on_spark(spark):
    rows, model = [*PAIRS, (None, 2)], sr.Baseline(iterations=1)
    ratings = spark.createDataFrame(RATINGS.rename(columns={"value": "rating"}))
    with model.fit(ratings, engine={"mode": "rounds", "blocks": 2}, like_at=3.5) as fitted:
        table = fitted.recommend(4, allow=spark.createDataFrame(rows, "user long, item long")).toPandas()
    expected = only(answer(Local(model, RATINGS), Filters(), top_n=50), set(rows), 4)
    assert_frame_equal(table.sort_values(["user", "rank"], ignore_index=True), expected)
