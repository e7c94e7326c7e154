"""Links, features and contexts on their way to a model, and into its tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_rec.dataset.contexts import context_features
from spark_rec.dataset.features import fields_of
from spark_rec.engine.dataflow import Source, map_blocks
from spark_rec.engine.tables import Table
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import DataError
from spark_rec.models.base import Model, Parameters
from spark_rec.models.baselines.baseline import Baseline
from spark_rec.ranking.contexts import Contexts
from tests.local import Local, cells

RATINGS = [(1, "a", 5), (1, "b", 1), (2, "a", 4), (3, "c", 2)]
SEEN = {}


def _zeros(parts):
    return {"bias": map_blocks(lambda part: np.zeros(len(part.ids), np.float32), parts)}


class Witness(Model):
    """Learns nothing, and notes what it is given."""

    name, learns, uses = "witness", "ratings", frozenset({"links", "features", "context"})

    def train(self, data, seed):
        SEEN.update(data=data)
        return Parameters(_zeros(data.users), _zeros(data.items))

    def fold_in(self, history, trained, side_data):
        SEEN.update(history=history, side_data=side_data)
        return _zeros(history)

    def fold_in_items(self, features, trained):
        SEEN.update(features=features)
        return _zeros(features)


def ids(blocked):
    return sorted(each for part in blocked.collect() for each in part.ids.to_pylist())


@pytest.mark.parametrize("blocks", [1, 3])
def test_links_are_cleaned_and_counted(blocks):
    links = [(1, 2, 1), (1, 2, 3), (1, 1, 1), (2, 77, 1), (9, 1, 2), (3, 1, -1)]
    model = Local(Witness(), RATINGS, links=links, blocks=blocks)
    assert cells(SEEN["data"].side_data.links) == {(1, 2): 3, (9, 1): 2}
    assert ids(SEEN["data"].users) == ids(SEEN["data"].history) == [1, 2, 3, 9]
    assert model.side_data.counts["input.links"] == {
        "links": 2,
        "self_links": 1,
        "links_without_positive_weight": 1,
        "links_to_unknown_users": 1,
        "users_with_links_only": 1,
        "users_without_links": 2,
        "repeated_links": 1,
        "skipped": {},
    }
    assert set(model.lists(1)) == {1, 2, 3, 9}


@pytest.mark.parametrize(
    "given",
    [
        {"links": [(7, 8), (8, 7)]},
        {"users": pd.DataFrame({"user": [7], "sex": ["f"]})},
        {"items": pd.DataFrame({"item": ["z"], "genres": ["x"]})},
    ],
)
def test_a_table_that_matches_no_id_is_an_error(given):
    with pytest.raises(DataError, match=f"of input.{next(iter(given))} is in the input"):
        Local(Witness(), RATINGS, **given)


ITEMS = pd.DataFrame(
    {
        "item": ["a", "b", "new"],
        "title": ["A", "B", "N"],
        "genres": ["x|y", "x", "y"],
        "minutes": [80.5, 100.5, np.nan],
    }
)


@pytest.mark.parametrize("blocks", [1, 3])
def test_features_are_scaled_and_lone_values_dropped(blocks):
    model = Local(Witness(), RATINGS, items=ITEMS, blocks=blocks)
    assert cells(SEEN["data"].side_data.items) == pytest.approx(
        {
            ("a", "item.genres=x"): 0.5**0.5,
            ("a", "item.genres=y"): 0.5**0.5,
            ("a", "item.minutes"): -1,
            ("b", "item.genres=x"): 1,
            ("b", "item.minutes"): 1,
            ("new", "item.genres=y"): 1,
        }
    )
    counts = {"ids": 3, "ids_without_ratings": 1, "rated_ids_without_features": 1, "skipped": {}}
    assert model.side_data.counts == {"input.items": counts}
    assert model.items.ids.to_pylist() == ["a", "b", "c", "new"]
    assert Table.concat(model.side_data.titles.collect()).sorted()["title"].to_pylist() == [
        "A",
        "B",
        "N",
    ]


def test_a_model_that_uses_no_side_data_sees_none_of_their_ids():
    model = Local(Baseline(), RATINGS, items=ITEMS, links=[(9, 1)])
    assert model.items.ids.to_pylist() == ["a", "b", "c"]
    assert model.users.ids.to_pylist() == [1, 2, 3]


def test_new_items_are_read_as_the_first_ones_were():
    later = pd.DataFrame({"item": ["a", "z"], "title": ["A", "Z"], "genres": "y", "minutes": [1.5, 95.5]})
    model = Local(Witness(), RATINGS, items=ITEMS).given(items=later)
    assert cells(SEEN["features"]) == {
        ("z", "item.title=Z"): 1,
        ("z", "item.genres=y"): 1,
        ("z", "item.minutes"): 0.5,
    }
    assert model.items.ids.to_pylist() == ["a", "b", "c", "new", "z"]
    assert model.trained.shape.items == 5


def test_folding_in_takes_given_links_before_saved_ones():
    model = Local(Witness(), RATINGS, links=[(1, 2), (2, 3), (3, 1)], blocks=3)
    later = model.given(links=[(2, 1), (3, 2), (8, 3), (8, 99)])
    assert sorted(later.lists(1, ratings=RATINGS)) == [1, 2, 3, 8]
    assert sorted(later.lists(1, ratings=RATINGS[:3])) == [1, 2]
    assert cells(SEEN["side_data"].links) == {(1, 2): 1, (2, 1): 1, (8, 3): 1}
    assert ids(SEEN["history"]) == [1, 2, 8]


@pytest.mark.parametrize("blocks, chunks", [(1, 1), (3, 2)])
def test_a_pair_in_two_contexts_is_no_repeat(blocks, chunks):
    rows = pd.DataFrame(
        [(1, "a", 5, 1, "home"), (1, "a", 1, 2, "out"), (1, "a", 2, 3, "out"), (2, "a", 4, 1, None)],
        columns=["user", "item", "value", "time", "place"],
    )
    Local(Witness(), rows, context=["place"], blocks=blocks, chunks=chunks)
    found = {
        (block.ids[row].as_py(), context): value
        for block in SEEN["data"].side_data.context_interactions.collect()
        for row, context, value in zip(
            block.matrix.entry_rows(), block.contexts.to_pylist(), block.matrix.data, strict=True
        )
    }
    assert found == {(1, "home"): 5, (1, "out"): 2, (2, ""): 4}
    assert cells(SEEN["data"].history) == {(1, "a"): 3.5, (2, "a"): 4}


def test_contexts_as_features():
    block, rows = context_features(pa.array(["out\x1f", "home\x1fa=b", "out\x1f"]), ["place", "with"])
    named = [block.column_ids.take(block.matrix.take(np.array([row])).indices).to_pylist() for row in rows]
    assert named[0] == named[2] == ["context.place=out", "context.with="]
    assert named[1] == ["context.place=home", "context.with=a=b"]
    assert set(fields_of(block.column_ids).to_pylist()) == {"context.place", "context.with"}


def test_users_with_only_links_are_served_again_with_everyones_history():
    model = Local(Witness(), RATINGS, links=[(9, 1)])
    assert sorted(model.lists(1, ratings=RATINGS)) == [1, 2, 3, 9]


def test_features_do_not_bring_back_items_under_the_minimum():
    assert Local(Witness(), RATINGS, items=ITEMS, min_item_rows=2).items.ids.to_pylist() == ["a"]


def test_a_user_with_two_contexts_is_found_wherever_they_stand():
    engine = ThreadEngine(1, 1 << 30)
    users = map_blocks(lambda _: Table(pa.array(range(50))), engine.index())
    for twice in range(50):
        rows = pa.table({"user": [*range(50), twice], "context": ["home"] * 50 + ["out"]})
        with pytest.raises(DataError, match=f"user {twice} two contexts"):
            Contexts("", Source([rows])).attach(users)
