"""The sample users, against the tables that the same model publishes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_rec.engine.dataflow import Source
from spark_rec.models import REGISTRY, model_class
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.report.samples import UserSampler
from tests.local import EVENTS, Local, equipped, to_pandas
from tests.report.pages import evaluated
from tests.samples import random_ratings, two_tastes

ROWS = two_tastes()


def popular(rows=ROWS, **options):
    return Local(model_class("popular")(), rows, **options)


def published(local, count=4, seed=0, filters=None, **settings):
    output = local.answer("recommendations", RecommendSettings(**settings), filters or Filters())
    return UserSampler(count, seed).of_run(
        local.trained, local.seen, local.side_data, {"recommendations": output}
    ), to_pandas(output)


def names(sample_data):
    return [user.name for user in sample_data.users]


@pytest.mark.parametrize("name", REGISTRY)
def test_lists_and_reasons_are_the_models_own(name):
    kind = model_class(name)
    model = kind(**({"iterations": 2} if "iterations" in kind.model_fields else {}))
    local = equipped(model, ROWS, blocks=3)
    sample_data, table = published(local, explain=local.trained.model.personal)
    assert len(sample_data.users) == 4
    for user in sample_data.users:
        rows = table[table["user"] == int(user.name)]
        assert [int(listed.title) for listed in user.listed] == list(rows["item"])
        reasons = [list(map(str, ids[:2])) for ids in rows["because"]] if "because" in rows else [[]] * 10
        assert [listed.because for listed in user.listed] == reasons
    # `train` has no table to take them from.
    assert UserSampler(4, 0).of_run(local.trained, local.seen, local.side_data, {}) == sample_data


def test_the_sample_follows_the_seed_and_not_the_blocks():
    one, five = (published(popular(blocks=blocks))[0] for blocks in (1, 5))
    assert one == five
    assert names(published(popular(), seed=1)[0]) != names(one)
    assert published(popular(), count=0)[0].users == []
    assert len(published(popular(), count=100)[0].users) == 60


def test_only_served_users_are_shown_and_those_with_a_history_first():
    local = Local(model_class("ials")(iterations=2), ROWS)
    filters = Filters(users=Source([pa.table({"user": [7, 8, 900, 901]})]))
    assert names(published(local, 2, filters=filters)[0]) == ["7", "8"]
    new = published(local, 9, filters=filters, top_n=3)[0].users[-1]
    assert (new.name, new.history) == ("901", [])
    assert [(listed.fallback, listed.because) for listed in new.listed] == [(True, [])] * 3


def test_a_history_shows_its_highest_values_by_title():
    items = pd.DataFrame({"item": range(0, 40, 2), "title": [f"Film {n}" for n in range(0, 40, 2)]})
    for user in published(popular(items=items), top_n=25)[0].users:
        own = ROWS[ROWS["user"] == int(user.name)].sort_values(["value", "item"], ascending=[False, True])
        best = [
            (f"Film {i}" if i % 2 == 0 else str(i), v) for i, v in zip(own["item"], own["value"], strict=True)
        ]
        assert [(seen.title, seen.value) for seen in user.history] == best[:10]
        assert (user.interactions, len(user.listed)) == (len(own), 10)


def test_binary_ids_events_and_a_user_who_has_seen_everything():
    rows = [(b"\x00\xff", "a"), (b"\x00\xff", "b" * 9999), (b"\x01", "a")]
    full, other = published(popular(rows, feedback=EVENTS))[0].users
    assert (full.name, full.listed, full.history[0].value) == ("00ff", [], None)
    assert other.listed[0].title == "b" * 2000


def test_histograms_count_every_user_and_item():
    rows = random_ratings()
    sample_data = published(popular(rows, blocks=3))[0]
    for role, counts in (("user", sample_data.user_sizes), ("item", sample_data.item_sizes)):
        assert counts == list(np.histogram(rows[role].value_counts(), [0, *2.0 ** np.arange(64)])[0])


def test_an_evaluation_shows_every_model_the_same_users_with_their_hits():
    evaluation, _ = evaluated(ROWS, 'evaluate.models=["ials"]', "model.iterations=2", users=100)
    assert names(evaluation.samples["ials"]) == names(evaluation.samples["popular"])
    for label, sample_data in evaluation.samples.items():
        recalls = [sum(listed.hit for listed in user.listed) / user.held_out for user in sample_data.users]
        assert np.mean(recalls) == pytest.approx(evaluation[label]["recall@10"])


def test_an_item_with_no_rating_is_shown_last_and_without_a_value():
    rows = [(1, "a", np.nan), (1, "b", 2.0), (2, "c", 5.0)]
    [user] = [user for user in published(popular(rows))[0].users if user.name == "1"]
    assert [(seen.title, seen.value) for seen in user.history] == [("b", 2), ("a", None)]
