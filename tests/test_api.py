import datetime
from decimal import Decimal

import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

import spark_rec as sr
from tests.samples import random_ratings, two_tastes

pytestmark = pytest.mark.plain_session


def rows_of(frame):
    return sorted(map(tuple, frame.collect()))


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(two_tastes().rename(columns={"value": "rating"}))


@pytest.fixture(scope="module")
def model(ratings):
    with sr.IALS(rank=4).fit(ratings) as fitted:
        yield fitted


@pytest.mark.parametrize(
    ("users", "items", "schema"),
    [
        (
            [1, 2**32 + 1, 2**53, 2**53 + 1, 2**63 - 1, -1],
            ["007", "7", "NA", "null", "Zoë", "🙂"],
            "user long, item string",
        ),
        (
            [Decimal(2**64 - 1), Decimal(3)],
            [datetime.date(2020, 1, 1), datetime.date(1900, 2, 3)],
            "user decimal(20,0), item date",
        ),
    ],
    ids=["bigint and text", "decimal and date"],
)
def test_ids_keep_their_values_and_types(spark, users, items, schema):
    events = spark.createDataFrame(list(zip(users, items, strict=True)), schema)
    with sr.IALS().fit(events, engine={"blocks": 3}) as fitted:
        lists = fitted.recommend().select("user", "item")
        assert lists.dtypes == events.dtypes
        assert rows_of(lists) == sorted({(u, i) for u in users for i in items} - set(rows_of(events)))


def test_single_and_rounds_give_the_same_lists_at_1_2_and_5_blocks(spark):
    ratings = spark.createDataFrame(random_ratings(80, 50).rename(columns={"value": "rating"}))
    tables = {}
    for blocks, partitions in [(1, 7), (2, 1), (5, 3)]:
        for mode in ("single", "rounds"):
            shuffled = ratings.repartition(partitions)
            with sr.IALS(rank=8, iterations=2).fit(
                shuffled, engine={"mode": mode, "blocks": blocks}
            ) as fitted:
                tables[mode, blocks] = rows_of(fitted.recommend().select("user", "rank", "item", "score"))
        assert tables["single", blocks] == tables["rounds", blocks]
    assert len({tuple(row[:3] for row in table) for table in tables.values()}) == 1


def test_split_rows_tiles_and_fold_in_as_rounds(spark, ratings):
    tables = []
    for mode in ("single", "rounds"):
        engine = {"mode": mode, "blocks": 2, "task_memory_mb": 0.0045}
        with sr.IALS(rank=24, iterations=1).fit(
            ratings.withColumn("item", F.col("item") % 20), engine=engine
        ) as fitted:
            tables.append(rows_of(fitted.recommend(3, ratings=ratings.where("user < 9"))))
    assert len(tables[0]) > 9
    assert tables[0] == tables[1]


def test_a_random_input_is_evaluated_once(spark):
    coin = F.udf(lambda: __import__("random").randrange(30), "int").asNondeterministic()
    events = spark.range(300).select((F.col("id") % 20).alias("user"), coin().alias("item"))
    with sr.Popular().fit(events) as fitted:
        seen = {row["user"]: row["interactions"] for row in fitted.users.collect()}
        unseen = dict(fitted.recommend(30).groupBy("user").count().collect())
        assert {seen[user] + unseen[user] for user in seen} == {fitted.items.count()}


def test_requested_users_match_across_types(spark, model):
    asked = spark.createDataFrame([("42",), ("042",), (None,)], "user string")
    assert_df_equality(
        model.recommend(users=asked), model.recommend().where("user = 42"), ignore_row_order=True
    )
    with pytest.raises(sr.DataError, match="different types"):
        model.recommend(users=spark.createDataFrame([("u42",)], "user string"))


def test_no_users_and_no_pairs_give_empty_tables(spark, model):
    lists = model.recommend(users=spark.createDataFrame([], "user long"))
    assert (lists.collect(), lists.columns) == ([], ["user", "item", "rank", "score", "source"])
    predictions = model.predict(spark.createDataFrame([], "user long, item long"))
    assert (predictions.collect(), predictions.columns) == ([], ["user", "item", "prediction", "source"])


def test_a_model_saved_without_history_asks_for_it(spark, model, ratings, tmp_path):
    model.save(tmp_path / "model", history=False)
    with pytest.raises(sr.ConfigError, match=r"input\.feedback is events, but the saved model has ratings"):
        sr.load(spark, tmp_path / "model", feedback="events")
    with sr.load(spark, tmp_path / "model") as loaded:
        with pytest.raises(sr.ConfigError, match="ratings="):
            loaded.recommend()
        columns = ["user", "item", "rank"]
        assert rows_of(loaded.recommend(3, ratings=ratings).select(columns)) == rows_of(
            model.recommend(3).select(columns)
        )


def test_evaluate_gives_the_same_figures_in_both_modes_and_any_partitioning(ratings):
    models = [sr.IALS(rank=2, iterations=2), sr.Baseline(iterations=1)]
    single = sr.evaluate(models, ratings.coalesce(1), engine={"mode": "single", "blocks": 2})
    assert sr.evaluate(models, ratings.repartition(7), engine={"mode": "rounds", "blocks": 2}) == single
    assert single["ials"]["ndcg@10"] > 1.3 * single["popular"]["ndcg@10"]


def test_evaluate_shows_errors_for_a_model_that_learns_ratings_where_there_are_any(ratings):
    results = sr.evaluate(sr.ItemKNN(), ratings)
    assert results["item-knn"]["rmse"] < 1
    assert "rmse" not in results["popular"]


def test_bad_arguments_name_the_remedy(ratings):
    with pytest.raises(sr.ConfigError, match=r"Did you mean model\.rank"):
        sr.IALS(rnak=3)
    with pytest.raises(sr.ConfigError, match=r"Did you mean input\.feedback"):
        sr.IALS().fit(ratings, feedbak="events")
    with pytest.raises(sr.ConfigError, match=r"Spark DataFrame.*pandas\..*DataFrame.*createDataFrame"):
        sr.IALS().fit(two_tastes())
    with pytest.raises(sr.ConfigError, match=r"the class spark_rec\..*IALS.*sr\.IALS\(\)"):
        sr.evaluate(sr.IALS, ratings)
    with pytest.raises(sr.ConfigError, match=r"SparkSession.*of type str"):
        sr.load("models/films", ratings.sparkSession)


def test_a_table_is_read_by_its_public_name(spark, ratings, tmp_path):
    two_tastes().to_parquet(tmp_path / "part.parquet")
    assert rows_of(sr.read(spark, tmp_path)) == rows_of(ratings)


def test_the_session_has_none_of_the_commands_settings(spark, sessions):
    own = {"spark.python.daemon.module", "spark.shuffle.compress", "spark.sql.legacy.parquet.nanosAsLong"}
    assert own & sessions.of_commands.keys()
    assert not own & dict(spark.sparkContext.getConf().getAll()).keys()


def test_a_released_model_says_so(ratings):
    with sr.Popular().fit(ratings) as released:
        pass
    with pytest.raises(sr.ConfigError, match="released"):
        released.recommend()


def test_evaluate_takes_the_keys_of_the_lists(spark, ratings):
    test, options = ratings.where("item = 3"), {"metrics": ["recall@1"], "feedback": "events"}
    lists = {"exclude_seen": False, "allow": test.select("item"), "recommend": {"users": test.limit(2)}}
    result = sr.evaluate(sr.Popular(), ratings, test, **options, **lists)
    assert (result["popular"], result.counts["test_users"]) == ({"recall@1": 1}, 2)
    with pytest.raises(sr.ConfigError, match="holdout and a test table"):
        sr.evaluate(sr.Popular(), ratings, test, holdout="3 days")
