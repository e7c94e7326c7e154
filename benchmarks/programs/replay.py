"""RePlay."""

from pyspark.sql import Window
from pyspark.sql import functions as F
from replay.data import Dataset, FeatureHint, FeatureInfo, FeatureSchema, FeatureType
from replay.models import ItemKNN
from replay.utils.session_handler import State

from benchmarks.program import TOP_N, Paths
from benchmarks.programs.sessions import start_session


def item_knn(paths: Paths, neighbors: int) -> None:
    with start_session() as spark:
        State(spark)
        events = spark.read.parquet(str(paths.train)).select("user", "item", F.lit(1.0))
        events = events.toDF("user_idx", "item_idx", "relevance")  # the names that RePlay uses itself
        schema = FeatureSchema(
            [
                FeatureInfo("user_idx", FeatureType.CATEGORICAL, FeatureHint.QUERY_ID),
                FeatureInfo("item_idx", FeatureType.CATEGORICAL, FeatureHint.ITEM_ID),
                FeatureInfo("relevance", FeatureType.NUMERICAL, FeatureHint.RATING),
            ]
        )
        dataset = Dataset(schema, events, check_consistency=False, categorical_encoded=True)
        lists = ItemKNN(num_neighbours=neighbors).fit_predict(dataset, k=TOP_N)
        lists = lists.select("user_idx", "item_idx", "relevance").toDF("user", "item", "rating")
        rank = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("rating")))
        lists.withColumn("rank", rank).write.parquet(str(paths.output / "recommendations"))
