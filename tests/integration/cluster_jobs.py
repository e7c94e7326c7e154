"""For spark-submit: run the jobs in a JSON file in one application, and print what its tasks may use."""

import json
import sys
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_info

from spark_rec import pipeline
from spark_rec.config import load_job
from spark_rec.console.logs import showing_progress
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.settings import EngineSettings
from spark_rec.engine.sizing import Size
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.session.builder import open_session


def threads(block):
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return {"blas": max(blas), "arrow": pa.cpu_count()}


with showing_progress(), open_session({}) as spark:
    for name, keys in json.loads(Path(sys.argv[1]).read_text()).items():
        print("Starting job", name, file=sys.stderr, flush=True)
        pipeline.recommend(spark, load_job(None, flags=keys))
    with Runner(spark, EngineSettings(mode="rounds", blocks=2)) as runner:
        runner.lay_out(Size(1, 1, 1), 1)
        print(json.dumps(runner.run(lambda engine: map_blocks(threads, engine.index()).collect())))
