"""What every model promises of `similar`, `audiences` and `recommend.explain`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import spark_rec as sr
from spark_rec import pipeline
from spark_rec.cli import main
from spark_rec.config import load_job
from spark_rec.console.show import show
from spark_rec.models import REGISTRY, model_class
from tests.local import Local, equipped
from tests.samples import two_tastes

RATINGS = two_tastes()
PERSONAL = [name for name in REGISTRY if model_class(name).personal]


@pytest.fixture(scope="module", params=PERSONAL)
def fitted(request):
    return equipped(model_class(request.param)(), RATINGS)


def in_order(table):
    return table.sort_values([table.columns[0], "rank"], ignore_index=True)


def similar(fitted, of, top_n=3, **filters):
    return fitted.ask(f"similar_{of}", top_n, **filters)


def audiences(fitted, top_n=3, **filters):
    return fitted.ask("audiences", top_n, **filters)


@pytest.mark.parametrize("role", ["item", "user"])
def test_similar_ids_share_a_taste(fitted, role):
    table = similar(fitted, f"{role}s")
    assert list(table.columns) == [role, "similar", "rank", "score"]
    assert list(table["rank"]) == [1, 2, 3] * RATINGS[role].nunique()
    assert (table[role] != table["similar"]).all()
    assert (table[role] % 2 == table["similar"] % 2).mean() > 0.95
    assert (table.groupby(role)["score"].diff().dropna() <= 0).all()


def test_similar_follows_the_filters(fitted):
    assert set(similar(fitted, "items", allow=[2, 4, 7])["similar"]) == {2, 4, 7}
    full = similar(fitted, "users")
    assert_frame_equal(similar(fitted, "users", users=[5]), in_order(full[full["user"] == 5]))


def test_audiences_are_the_lists_read_the_other_way(fitted):
    table, lists = audiences(fitted), fitted.recommend(40, fallback=False)
    assert list(table.columns) == ["item", "user", "rank", "score", "source"]
    assert list(table["rank"]) == [1, 2, 3] * 40
    assert table.merge(RATINGS, on=["user", "item"]).empty
    best = lists.sort_values(["item", "score"], ascending=[True, False]).groupby("item").head(3)
    assert_allclose(table["score"], best["score"], rtol=1e-4, atol=1e-5)
    both = table.merge(lists, on=["user", "item"], how="left")
    assert_allclose(both["score_x"], both["score_y"], rtol=1e-4, atol=1e-5)


def test_audiences_follow_the_filters(fitted):
    table = audiences(fitted, 60, allow=[3], users=list(range(20)))
    assert set(table["item"]) == {3}
    assert sorted(table["user"]) == sorted(set(range(20)) - set(RATINGS.loc[RATINGS["item"] == 3, "user"]))


def test_reasons_are_likes_and_change_no_list(fitted):
    table = fitted.recommend(3, explain=True, users=[*range(60), 777])
    assert_frame_equal(table.drop(columns="because"), fitted.recommend(3, users=[*range(60), 777]))
    likes = set(RATINGS.loc[RATINGS["value"] > 3, ["user", "item"]].itertuples(index=False, name=None))
    by_users = fitted.trained.model.name == "user-knn"
    assert np.mean([len(reasons) > 0 for reasons in table.loc[table["user"] != 777, "because"]]) > 0.95
    for row in table.itertuples():
        assert len(set(row.because)) == len(row.because) <= (0 if row.source == "popular" else 3)
        assert {(cause, row.item) if by_users else (row.user, cause) for cause in row.because} <= likes


@pytest.mark.parametrize("name", ["ials", "hybrid-knn"])
def test_tiles_change_no_answer(name):
    roomy, tight = (Local(model_class(name)(), RATINGS) for _ in range(2))
    tight.engine.task_memory = 12_000
    for ask in (audiences, partial(similar, of="users"), partial(Local.recommend, explain=True)):
        assert_frame_equal(ask(tight), ask(roomy), check_exact=True)


def test_factor_models_compare_by_cosine():
    fitted = Local(sr.IALS(rank=6, reg=1), RATINGS)
    unit = fitted.items["factors"] / np.linalg.norm(fitted.items["factors"], axis=1, keepdims=True)
    cosines = unit @ unit.T - 3 * np.eye(40)
    assert_allclose(similar(fitted, "items")["score"], -np.sort(-cosines)[:, :3].ravel(), atol=1e-5)
    for row in fitted.recommend(1, explain=True).itertuples():
        likes = RATINGS.loc[(RATINGS["user"] == row.user) & (RATINGS["value"] > 3), "item"]
        assert cosines[row.item, row.because[0]] == pytest.approx(cosines[row.item, likes].max(), abs=1e-5)


@pytest.mark.parametrize("name", sorted(set(REGISTRY) - set(PERSONAL)))
@pytest.mark.parametrize(
    "words", [["similar"], ["audiences"], ["recommend", "--set", "recommend.explain=true"]]
)
def test_a_model_without_tastes_is_refused_before_the_input_is_read(name, words, capsys, tmp_path):
    with pytest.raises(SystemExit) as stop:
        main([*words, "--model", name, "--input", str(tmp_path / "absent"), "--output", str(tmp_path)])
    assert stop.value.code == 2
    assert "same order" in capsys.readouterr().err


def test_a_factor_model_answers_through_python(spark):
    local, ratings = Local(sr.IALS(rank=4), RATINGS), RATINGS.rename(columns={"value": "rating"})
    with sr.IALS(rank=4).fit(spark.createDataFrame(ratings), engine={"blocks": 2}, like_at=3.5) as model:
        assert_frame_equal(in_order(model.similar_items(3).toPandas()), similar(local, "items"))
        assert_frame_equal(in_order(model.similar_users(3).toPandas()), similar(local, "users"))
        assert_frame_equal(in_order(model.audiences(3).toPandas()), audiences(local))


def test_a_saved_sparse_model_answers_through_the_jobs(spark, tmp_path, capsys):
    rows = RATINGS.astype({"item": str})
    rows.rename(columns={"value": "rating"}).to_parquet(tmp_path / "in.parquet")
    local, out = Local(sr.ItemKNN(), rows, blocks=1), tmp_path / "out"
    keys = [
        f"input.path={tmp_path}/in.parquet",
        f"output.path={out}",
        "recommend.top_n=3",
        "input.like_at=3.5",
    ]
    pipeline.recommend(spark, load_job(None, [*keys, "model.name=item-knn", "recommend.explain=true"]))
    explained = local.recommend(3, explain=True)
    assert_frame_equal(in_order(pd.read_parquet(out / "recommendations")), explained)
    show(str(out), ["0"])
    assert "Because you liked {}, {} and {}.".format(*explained["because"][0]) in capsys.readouterr().out

    saved = load_job(None, [*keys, f"model.path={out}/model"])
    pipeline.similar(spark, saved)
    pipeline.audiences(spark, saved)
    assert_frame_equal(in_order(pd.read_parquet(out / "similar_items")), similar(local, "items"))
    assert_frame_equal(in_order(pd.read_parquet(out / "audiences")), audiences(local))
    show(str(out / "similar_items"))
    assert "120 similar_items by item-knn" in capsys.readouterr().out


def test_a_hybrids_similar_users_have_their_own_similarities():
    hybrid, plain = (similar(Local(kind(), RATINGS), "users") for kind in (sr.HybridKNN, sr.UserKNN))
    assert_frame_equal(hybrid, plain)


def test_similar_items_with_nothing_allowed_is_refused():
    with pytest.raises(sr.DataError, match="leave no item"):
        similar(Local(sr.ItemKNN(), RATINGS), "items", allow=[999])


def test_new_users_of_a_saved_model_find_similar_training_users(spark, tmp_path):
    RATINGS.to_parquet(tmp_path / "old.parquet")
    RATINGS.query("user < 4").eval("user = user + 1000").to_parquet(tmp_path / "new.parquet")
    output = f"output.path={tmp_path}/out"
    pipeline.train(
        spark, load_job(None, [output, f"input.path={tmp_path}/old.parquet", "model.name=user-knn"])
    )
    settings = [f"input.path={tmp_path}/new.parquet", f"model.path={tmp_path}/out/model", "similar.of=users"]
    pipeline.similar(spark, load_job(None, [output, *settings]))
    first = pd.read_parquet(tmp_path / "out" / "similar_users").query("rank == 1")
    assert sorted(zip(first["user"], first["similar"], strict=True)) == [(1000 + u, u) for u in range(4)]
