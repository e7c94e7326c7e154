"""Jobs with links, features and context, from files to published tables."""

import json

import numpy as np
import pandas as pd
import pytest

from spark_rec import pipeline
from spark_rec.cli import main
from spark_rec.config import load_job
from spark_rec.errors import ConfigError, DataError
from tests.samples import two_tastes

RATINGS = two_tastes().rename(columns={"value": "rating"})


@pytest.fixture
def job(spark, tmp_path):
    """Runs a command with a CSV file for each frame, and gives its table and its manifest."""

    def job(command, name, *keys, **frames):
        for key, rows in frames.items():
            rows.to_csv(tmp_path / f"{key}.csv", index=False)
        paths = [f"{key.replace('_', '.')}={tmp_path / key}.csv" for key in frames]
        getattr(pipeline, command)(spark, load_job(None, [*paths, f"output.path={tmp_path / name}", *keys]))
        folder = tmp_path / name / ("predictions" if command == "predict" else "recommendations")
        return pd.read_parquet(folder), json.loads((folder / "_manifest.json").read_text())

    return job


def parities(table, user):
    return set(table.loc[table["user"] == user, "item"].astype(int) % 2)


def test_a_user_with_only_friends_gets_their_taste_also_from_the_saved_model(job, tmp_path):
    links = [(user, (user + step) % 60) for user in range(60) for step in (2, 4, 6)]
    links = pd.DataFrame([*links, (5, 5), (0, 2), (101, 1), (101, 3), (101, 7)], columns=["user", "friend"])
    keys = "model.name=social-mf", "recommend.top_n=3"
    table, manifest = job("recommend", "first", *keys, input_path=RATINGS, input_links=links)
    counts = manifest["extras"]["input.links"]
    assert (counts["self_links"], counts["repeated_links"], counts["users_with_links_only"]) == (1, 1, 1)
    assert parities(table, "101") == {1}

    newcomer = pd.DataFrame({"user": 102, "friend": [0, 2, 8]})
    saved = f"model.path={tmp_path / 'first' / 'model'}"
    table, _ = job("recommend", "later", saved, *keys, input_path=RATINGS, input_links=newcomer)
    assert parities(table, "102") == {0}
    assert set(table["source"]) == {"social-mf"}


def test_new_items_are_recommended_by_their_features_under_a_cap(job, tmp_path):
    ids = np.array([*range(40), 100, 101])
    items = pd.DataFrame(
        {"item": ids, "genres": np.where(ids % 2, "odd|film", "even|film"), "brand": ids % 5}
    )
    keys = "model.name=fm", "model.iterations=20", "input.features=genres", "recommend.top_n=5"
    table, _ = job(
        "recommend", "first", *keys, "recommend.max_per.brand=1", input_path=RATINGS, input_items=items
    )
    brands = (table["item"].astype(int) % 5).groupby(table["user"])
    assert set(brands.nunique()) == set(brands.size()) == {5}

    later = pd.DataFrame({"item": [0, 200, 201], "genres": ["even|film", "even|film", "odd|film"]})
    allowed = pd.DataFrame({"item": [200, 201]})
    saved = f"model.path={tmp_path / 'first' / 'model'}", "recommend.top_n=1"
    table, _ = job(
        "recommend", "later", *saved, input_path=RATINGS, input_items=later, recommend_allow=allowed
    )
    assert (table["user"].astype(int) % 2 == table["item"].astype(int) % 2).mean() > 0.95


def test_lists_and_predictions_follow_the_context(job, tmp_path):
    """Everyone loves the even items at home, and the odd ones when out."""
    place = np.random.default_rng(0).choice(["home", "out"], len(RATINGS))
    rows = RATINGS.assign(place=place, rating=np.where((place == "home") == (RATINGS["item"] % 2 == 0), 5, 1))
    users = pd.DataFrame({"user": [0, 1], "Place": ["out", None]})
    keys = "model.name=fm", "input.context=place", "recommend.top_n=3"
    table, _ = job(
        "recommend", "first", *keys, "recommend.context.place=home", input_path=rows, recommend_users=users
    )
    assert (parities(table, "0"), parities(table, "1")) == ({1}, {0})

    saved = f"model.path={tmp_path / 'first' / 'model'}"
    pairs = pd.DataFrame({"user": 0, "item": 2, "place": ["home", "out", "moon"]})
    table, _ = job("predict", "later", saved, predict_pairs=pairs)
    assert list(table.columns) == ["user", "item", "place", "prediction", "source"]
    predicted = dict(zip(table["place"], table["prediction"], strict=True))
    assert predicted["home"] > 4 > predicted["moon"] > 2 > predicted["out"]

    with pytest.raises(ConfigError, match="Did you mean place"):
        job("recommend", "later", saved, "recommend.context.plaec=home", input_path=rows)
    with pytest.raises(DataError, match="two contexts"):
        job("recommend", "later", saved, input_path=rows, recommend_users=users.assign(user=0))


@pytest.mark.parametrize("name, key", [("sorec", "links"), ("trust-svd", "links"), ("tucker", "context")])
def test_a_model_without_its_input_is_refused_before_the_input_is_read(name, key, capsys, tmp_path):
    with pytest.raises(SystemExit) as stop:
        main(["train", "--model", name, "--input", str(tmp_path / "absent"), "--output", str(tmp_path)])
    assert stop.value.code == 2
    assert f"input.{key}" in capsys.readouterr().err
