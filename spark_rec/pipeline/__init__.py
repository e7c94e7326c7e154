"""The commands' jobs. Each turns a job file into calls of the API layer, and publishes the result."""

from spark_rec.pipeline.evaluation import evaluate
from spark_rec.pipeline.tables import audiences, predict, recommend, similar, train

__all__ = ["audiences", "evaluate", "predict", "recommend", "similar", "train"]
