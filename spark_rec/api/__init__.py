"""The Python API: DataFrames in and out, on the caller's own session.

`jobs` wires a job once, from its tables to its result. `Recommender`, the commands and the tests all call it.
"""

from spark_rec.api.evaluation import evaluate, tune
from spark_rec.api.recommender import DataFrame, Recommender, fit, load
from spark_rec.storage.tables import read

__all__ = ["DataFrame", "Recommender", "evaluate", "fit", "load", "read", "tune"]
