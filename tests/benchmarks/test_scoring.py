from math import log2

import pandas as pd
import pytest

from benchmarks.scoring import ranking_quality, rating_quality

TEST = pd.DataFrame({"user": ["ann", "ann", "ann", "bob", "cy"], "item": [1, 2, 3, 1, 4]})


def lists(**items):
    rows = [(user, item, rank) for user in items for rank, item in enumerate(items[user], start=1)]
    return pd.DataFrame(rows, columns=["user", "item", "rank"])


def test_ranking_quality_averages_over_all_test_users():
    # Ann's third item is past the cut, Cy has no list, and Dee has no test rows.
    quality = ranking_quality(lists(ann=[9, 2, 1], bob=[1, 9], dee=[1, 2]), TEST, n=2)
    ann = (1 / log2(3)) / (1 + 1 / log2(3))
    assert quality == pytest.approx({"precision@2": 2 / 6, "ndcg@2": (ann + 1 + 0) / 3})


def test_lists_without_a_hit_score_zero():
    assert ranking_quality(lists(ann=[9]), TEST) == {"precision@10": 0, "ndcg@10": 0}


def test_a_repeated_item_is_refused():
    with pytest.raises(ValueError, match="not unique"):
        ranking_quality(lists(bob=[1, 1]), TEST)


def test_rmse_needs_a_prediction_for_every_test_row():
    predictions = pd.DataFrame({"rating": [1.0] * 5, "prediction": [1, 1, 1, 2, 3.0]})
    assert rating_quality(predictions, TEST) == {"rmse": 1}
    predictions.loc[0, "prediction"] = None
    with pytest.raises(ValueError, match="4 predictions for 5"):
        rating_quality(predictions, TEST)
