"""Similar items under the filters and the caps."""

import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec.dataset.features import Feature
from spark_rec.engine.dataflow import Source
from spark_rec.ranking.caps import Caps
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.settings import RecommendSettings
from tests.local import Local, feature_table, to_pandas
from tests.samples import random_ratings

BRANDS = pd.DataFrame({"item": range(30), "brand": ["large"] * 26 + ["a", "a", "b", "c"]})
PAIRS = Source([pa.table({"user": [1, None], "item": [2, 3], "everyone": [False, True]})])


def similar(local, top_n, **filters):
    output = local.answer("similar_items", RecommendSettings(top_n=top_n), Filters(**filters))
    return to_pandas(output).sort_values(["item", "rank"], ignore_index=True)


@pytest.mark.parametrize("model", [sr.IALS(), sr.ItemKNN(), sr.UserKNN()], ids=lambda model: model.name)
def test_capped_lists_are_the_whole_ranking_less_what_breaks_a_cap(model):
    local = Local(model, random_ratings(), blocks=3)
    caps = Caps(feature_table("item", BRANDS, [Feature("brand")]), {"item.brand": 1})
    whole = similar(local, 30)
    kept = whole.groupby(["item", whole["similar"].map(BRANDS["brand"])]).head(1).groupby("item").head(3)
    assert_frame_equal(
        similar(local, 3, caps=caps).drop(columns="rank"), kept.drop(columns="rank").reset_index(drop=True)
    )


def test_allowed_pairs_are_refused_and_denied_ones_are_named(caplog):
    local = Local(sr.ItemKNN(), random_ratings())
    with pytest.raises(sr.DataError, match="no user to apply them to"):
        similar(local, 3, allow=PAIRS)
    assert set(similar(local, 30)["similar"]) - set(similar(local, 30, deny=PAIRS)["similar"]) == {3}
    assert "pairs of recommend.deny" in caplog.text
