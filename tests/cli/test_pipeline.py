"""The jobs behind the commands, on the tests' own session."""

import json
import shutil

import duckdb
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.console.show import show
from spark_rec.errors import ConfigError, DataError
from tests.samples import two_tastes

RATINGS = two_tastes().rename(columns={"user": "userId", "item": "movieId", "value": "rating"})


def run(command, spark, *settings):
    return getattr(pipeline, command)(spark, load_job(None, settings))


def lists_in(output):
    return pd.read_parquet(output / "recommendations").sort_values(["user", "rank"], ignore_index=True)


@pytest.fixture(scope="module")
def ratings(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "ratings.parquet"
    RATINGS.to_parquet(path)
    return path


@pytest.fixture(scope="module")
def published(spark, ratings, tmp_path_factory):
    output = tmp_path_factory.mktemp("output")
    settings = ["model.name=ials", "recommend.top_n=3", "spark.hadoop.fs.s3a.secret.key=hunter2"]
    run("recommend", spark, f"input.path={ratings}", f"output.path={output}", *settings)
    return output


def test_the_table_and_its_manifest(published):
    table = lists_in(published)
    assert len(table) == 60 * 3
    assert (table["user"] % 2 == table["item"] % 2).all()
    assert duckdb.sql(f"SELECT count(*) FROM '{published}/recommendations/*.parquet'").fetchall() == [(180,)]
    text = (published / "recommendations" / "_manifest.json").read_text()
    manifest = json.loads(text)
    assert "hunter2" not in text
    assert (manifest["recommendations"]["rows"], manifest["input"]["rows_kept"]) == (180, len(RATINGS))
    assert manifest["model"]["feedback"]["kind"] == "ratings"
    assert {"Reading", "Training ials", "Writing"} <= set(manifest["seconds"])


def test_the_saved_factors_give_the_scores(published):
    users, items = (
        pd.read_parquet(published / "model" / f"{role}s").set_index(role)["factors"]
        for role in ("user", "item")
    )
    table = lists_in(published)
    expected = [users[user] @ items[item] for user, item in zip(table["user"], table["item"], strict=True)]
    assert list(table["score"]) == pytest.approx(expected, abs=1e-5)


def test_show(published, capsys):
    show(str(published), ["7"])
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[3:]]
    table = lists_in(published).query("user == 7")
    assert rows == table[["user", "item", "rank"]].astype(str).to_numpy().tolist()
    with pytest.raises(DataError, match="no rows for nobody"):
        show(str(published), ["nobody"])


def test_a_copied_model_serves_text_ids_with_filters(spark, published, tmp_path):
    shutil.copytree(published / "model", tmp_path / "copy")
    RATINGS.to_csv(tmp_path / "history.csv", index=False)
    before = lists_in(published).groupby("user")["item"].agg(list)
    (tmp_path / "users.txt").write_text("4\n6\n9999\n")
    (tmp_path / "deny.csv").write_text(
        f"user,item\n4,{before[4][0]}\nnobody,{before[6][0]}\n,{before[6][1]}\n"
    )
    manifest = run(
        "recommend",
        spark,
        *(
            f"{key}={tmp_path / name}"
            for key, name in [
                ("model.path", "copy"),
                ("input.path", "history.csv"),
                ("output.path", "out"),
                ("recommend.users", "users.txt"),
                ("recommend.deny", "deny.csv"),
            ]
        ),
        "recommend.top_n=2",
    )
    table = lists_in(tmp_path / "out")
    after = table.groupby("user")["item"].agg(list)
    assert list(after.index) == [4, 6, 9999]
    assert after[6] == [before[6][0], before[6][2]]
    assert before[4][0] not in after[4]
    assert list(table["source"]) == ["ials"] * 4 + ["popular"] * 2
    assert manifest["recommendations"]["new_users"] == 1
    assert not (tmp_path / "out" / "model").exists()


def test_train_then_predict_keeps_the_pairs_columns(spark, ratings, tmp_path):
    output = tmp_path / "out"
    run("train", spark, f"input.path={ratings}", f"output.path={output}", "model.name=baseline")
    (tmp_path / "pairs.csv").write_text("movieId,userId,source\n2,4,web\n2,007,app\n2,4,mail\n")
    run(
        "predict",
        spark,
        f"model.path={output}/model",
        f"predict.pairs={tmp_path}/pairs.csv",
        f"output.path={output}",
    )

    table = pd.read_parquet(output / "predictions").sort_values("input_source")
    mean = json.loads((output / "model" / "model.json").read_text())["shared"]["mean"]
    user, item = (pd.read_parquet(output / "model" / f"{r}s").set_index(r)["bias"] for r in ("user", "item"))
    assert list(table.columns) == ["movieId", "userId", "input_source", "prediction", "source"]
    assert list(table["userId"]) == ["007", "4", "4"]
    assert list(table["source"]) == ["fallback", "baseline", "baseline"]
    assert list(table["prediction"]) == pytest.approx([mean + item[2], *[mean + item[2] + user[4]] * 2])


def test_evaluate_with_a_test_file_reports_cold_rows(spark, ratings, tmp_path):
    unseen = [
        sorted(set(range(40)) - set(RATINGS.loc[RATINGS["userId"] == user, "movieId"])) for user in (0, 1)
    ]
    rows = [(0, unseen[0][0], 5.0), (0, unseen[0][1], 1.0), (1, unseen[1][0], 1.0), (777, 2, 5.0)]
    pd.DataFrame(rows, columns=RATINGS.columns).to_csv(tmp_path / "test.csv", index=False)
    results = run(
        "evaluate",
        spark,
        f"input.path={ratings}",
        f"evaluate.test={tmp_path}/test.csv",
        "evaluate.models=['baseline']",
    )
    assert list(results) == ["baseline", "popular"]
    assert results["baseline"]["rmse"] == pytest.approx(2, abs=0.3)
    assert results.counts == {"train_rows": len(RATINGS), "test_rows": 4, "cold_rows": 1, "test_users": 2}


@pytest.mark.parametrize(
    ("content", "settings", "error", "message"),
    [
        (None, [], DataError, "ratings.csv"),
        ("", [], DataError, "empty"),
        ("user,item,rating\n", [], DataError, "no rows"),
        ("user,item,rating\n" + "1,2,3\n1,3,abc\n" * 9, [], DataError, "not a finite number"),
        ("user,item\n1,2\n", ["model.name=baseline"], ConfigError, "learns from ratings"),
        ("user,item,rating\n1,2,5\n", ["model.path={output}/model"], DataError, "whole history"),
        (
            "user,item,rating\n1,2,5\n",
            ["model.path={output}/model", "model.rank=3"],
            ConfigError,
            "saved model has",
        ),
        ("user,item,rating\n1,2,80\n", ["model.path={output}/model"], DataError, "model's scale"),
        ("user,item,rating\n1,2,5\n", ["model.path={output}"], DataError, "not a saved model"),
        ("user,item\nx,y\n", ["recommend.allow={ratings}"], DataError, "leave no item"),
        ("user,item\nx,y\n", ["recommend.users={ratings}"], DataError, "No user of recommend.users"),
    ],
)
def test_a_failed_job_leaves_the_last_table(
    spark, published, ratings, tmp_path, content, settings, error, message
):
    path = tmp_path / "ratings.csv"
    if content is not None:
        path.write_text(content)
    before = lists_in(published), sorted(published.rglob("*"))
    cached = set(spark.sparkContext._jsc.getPersistentRDDs())
    settings = [each.format(output=published, ratings=ratings) for each in settings]
    with pytest.raises(error, match=message):
        run("recommend", spark, f"input.path={path}", f"output.path={published}", *settings)
    assert_frame_equal(lists_in(published), before[0])
    assert sorted(published.rglob("*")) == before[1]
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) == cached


@pytest.mark.parametrize(
    ("damage", "message"), [("rows", "of its 40 rows"), ("version", "Upgrade spark-rec")]
)
def test_a_damaged_or_newer_model_is_refused(spark, published, ratings, tmp_path, damage, message):
    model = shutil.copytree(published / "model", tmp_path / "model")
    if damage == "rows":
        next((model / "items").glob("*.parquet")).unlink()
    else:
        (model / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(DataError, match=message):
        run("recommend", spark, f"model.path={model}", f"input.path={ratings}", f"output.path={tmp_path}/out")


@pytest.mark.parametrize("deny", ["user,item\n0.0,17\n,3\n", "17,recalled\n3,recalled\n"])
def test_a_misspelled_deny_table_stops_the_job(spark, tmp_path, deny):
    RATINGS.to_csv(tmp_path / "ratings.csv", index=False)
    (tmp_path / "deny.csv").write_text(deny)
    paths = f"input.path={tmp_path}/ratings.csv", f"recommend.deny={tmp_path}/deny.csv"
    with pytest.raises(DataError, match=r"pairs in recommend\.deny is known"):
        run("recommend", spark, *paths, f"output.path={tmp_path}/out", "model.name=popular")
