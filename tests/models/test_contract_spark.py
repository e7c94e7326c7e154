"""What every model in the registry promises on Spark, through the Python API."""

import pytest
from chispa import assert_df_equality
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec.models import REGISTRY
from tests.local import equipped, needed, variants
from tests.samples import random_ratings

RATINGS = random_ratings()
BLOCKS = 2
VARIANTS = variants("solver", "link")


@pytest.fixture(
    scope="module",
    params=[pytest.param(label, marks=[] if label in REGISTRY else pytest.mark.slow) for label in VARIANTS],
)
def model(request):
    kind, chosen = VARIANTS[request.param]
    if "members" in kind.model_fields:
        brief = [{"name": name, "settings": {"iterations": 2}} for name in ("ials", "biased-mf")]
        return kind(members=[*brief, {"name": "rp3beta"}])
    return kind(iterations=2, **chosen) if "iterations" in kind.model_fields else kind(**chosen)


@pytest.fixture(scope="module")
def fitted(spark, model):
    rows, side_data = needed(model, RATINGS)
    ratings = spark.createDataFrame(rows.rename(columns={"value": "rating"})).repartition(3)
    if "links" in side_data:
        side_data["links"] = spark.createDataFrame(side_data["links"])
    with model.fit(
        ratings, engine={"mode": "rounds", "blocks": BLOCKS}, like_at=3.5, **side_data
    ) as recommender:
        yield recommender


@pytest.fixture(scope="module")
def lists(fitted):
    return fitted.recommend(5)


def test_rounds_give_exactly_the_table_of_the_thread_engine(model, lists):
    table = lists.toPandas().sort_values(["user", "rank"], ignore_index=True)
    assert (table["source"] == model.name).mean() > 0.5
    assert_frame_equal(table, equipped(model, RATINGS, blocks=BLOCKS).recommend(5), check_exact=True)


def test_a_saved_model_gives_the_same_table_in_a_single_task(spark, fitted, lists, tmp_path):
    fitted.save(tmp_path / "model")
    with sr.load(spark, tmp_path / "model", engine={"mode": "single", "blocks": BLOCKS}) as loaded:
        assert loaded.settings == fitted.settings
        assert_df_equality(loaded.recommend(5), lists, ignore_row_order=True)
