"""Spark MLlib's ALS."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.program import CORES, SCALE, TOP_N, Paths
from benchmarks.programs.frames import RATINGS, lists_frame
from benchmarks.programs.sessions import start_session

USERS_PER_PRODUCT = 256
_LAYOUT = {"numUserBlocks": CORES, "numItemBlocks": CORES, "seed": 0}


def _session(submitted: bool = False) -> SparkSession:
    """A session whose JVM has loaded OpenBLAS. MLlib's fallback is far slower, which would flatter us."""
    spark = start_session(submitted)
    netlib = spark._jvm.dev.ludovic.netlib
    bindings = [netlib.blas.BLAS.getInstance().toString(), netlib.lapack.LAPACK.getInstance().toString()]
    libraries = Path(f"/proc/{spark._jvm.java.lang.ProcessHandle.current().toString()}/maps").read_text()
    if not all("JNI" in binding for binding in bindings) or "openblas" not in libraries:
        raise SystemExit(f"MLlib is not using OpenBLAS ({bindings}). On Debian, install libopenblas0.")
    return spark


def als(paths: Paths, rank: int, iterations: int) -> None:
    with _session() as spark:
        train, test = (spark.read.parquet(str(path)).select(*RATINGS) for path in (paths.train, paths.test))
        model = ALS(rank=rank, maxIter=iterations, regParam=0.05, **_LAYOUT).fit(train)
        known = F.nanvl("prediction", F.lit(sum(SCALE) / 2))
        clipped = F.least(F.greatest(known, F.lit(SCALE[0])), F.lit(SCALE[1]))
        predictions = model.transform(test).withColumn("prediction", clipped)
        predictions.write.parquet(str(paths.output / "predictions"))


def ials(paths: Paths, rank: int, iterations: int, submitted: bool = False) -> None:
    with _session(submitted) as spark:
        events = spark.read.parquet(str(paths.train)).select("user", "item", F.lit(1.0).alias("rating"))
        untrained = ALS(rank=rank, maxIter=iterations, implicitPrefs=True, alpha=3.0, regParam=0.1, **_LAYOUT)
        model = untrained.fit(events)
        seen = events.groupBy("user").agg(F.collect_list("item").alias("seen"))
        users = model.userFactors.withColumnRenamed("id", "user").join(seen, "user", "inner")
        lists = _top_unseen(users.repartition(CORES), model.itemFactors.toArrow().sort_by("id").to_pandas())
        lists.write.parquet(str(paths.output / "recommendations"))


def _top_unseen(users: DataFrame, items: pd.DataFrame) -> DataFrame:
    """Lists from MLlib's factors, by a matrix product in each task.

    `recommendForAllUsers` cannot leave out seen items, and an active user would need thousands of spares.
    """
    ids, factors = items["id"].to_numpy(), np.stack(items["features"])

    def rank(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            for first in range(0, len(batch), USERS_PER_PRODUCT):
                chunk = batch.iloc[first : first + USERS_PER_PRODUCT]
                scores = np.stack(chunk["features"]) @ factors.T
                for row, seen in zip(scores, chunk["seen"], strict=True):
                    row[ids.searchsorted(seen)] = -np.inf
                rows = np.arange(len(chunk))[:, None]
                best = scores.argpartition(-TOP_N)[:, -TOP_N:]
                best = best[rows, np.argsort(-scores[rows, best])]
                yield lists_frame(chunk["user"].to_numpy(), ids[best], scores[rows, best])

    return users.mapInPandas(rank, "user long, item long, rank int, score float")
