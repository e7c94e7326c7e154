"""The jobs behind the commands: read, fit or load, answer, publish."""

from spark_rec.pipeline.evaluating import evaluate
from spark_rec.pipeline.tables import audiences, predict, recommend, similar, train

__all__ = ["audiences", "evaluate", "predict", "recommend", "similar", "train"]
