"""Run a quality comparison, as `spark-rec evaluate` does, on a session that all of them share."""

import sys

from pyspark.sql import SparkSession

from benchmarks.comparison import Quality
from benchmarks.workspace import Workspace
from spark_rec import pipeline
from spark_rec.config import load_job


def run_quality(quality: Quality, workspace: Workspace, spark: SparkSession) -> dict:
    rows = []
    for split, figure in quality.figures.items():
        paths = workspace.prepare(split, f"{quality.name} {split}")
        flags = {
            "input.path": str(paths.train),
            "evaluate.test": str(paths.test),
            "evaluate.models": [quality.model],
            "evaluate.metrics": [quality.metric],
            "report.enabled": False,
        }
        job = load_job(None, [each.format(folder=paths.train.parent) for each in quality.settings], flags)
        value = pipeline.evaluate(spark, job)[quality.model][quality.metric]
        print(f"  {split}: {quality.metric} {value:.4f} against {figure}", file=sys.stderr)
        rows.append(
            {
                "name": split,
                "quality": {quality.metric: round(value, 5)},
                "reference": figure,
            }
        )
    return {
        "kind": "quality",
        "model": quality.model,
        "settings": quality.settings,
        "metric": quality.metric,
        "reference": quality.reference,
        "target": quality.target,
        "splits": rows,
    }
