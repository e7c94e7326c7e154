"""Centering of the ratings and of the factors, for the models that learn no biases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, attach
from spark_rec.kernels.sparse import recode
from spark_rec.models.base import Parameters, TrainedModel
from spark_rec.models.baselines.baseline import Baseline
from spark_rec.ranking.scorers.dense import DenseScorer
from spark_rec.ranking.scorers.protocols import Scorer

Center = Literal["baseline", "mean", "none"]


@dataclass(frozen=True)
class Residuals:
    """Ratings less the `baseline` model's prediction, less each user's `mean`, or as they are."""

    ratings: Blocked[Block]
    removed: Parameters

    @classmethod
    def of(cls, data: Dataset, center: Center) -> "Residuals":
        biases = Baseline().train(data, 0).items if center == "baseline" else {}
        found = cls._of(data.history, attach(data.items, biases), data.shape.mean, center)
        return replace(found, removed=replace(found.removed, items=biases))

    @classmethod
    def of_new(cls, history: Blocked[Block], trained: TrainedModel, center: Center) -> "Residuals":
        return cls._of(history, trained.items, trained.shared["mean"], center)

    @classmethod
    def _of(cls, history: Blocked[Block], items: Blocked[Table], mean: float, center: Center) -> "Residuals":
        if center == "none":
            return cls(history, Parameters(shared={"mean": 0.0}))
        used = lookup(
            map_blocks(lambda block: block.column_ids, history), map_blocks(Table.select, items, "bias")
        )
        both = map_blocks(_residuals, history, used, mean, Baseline().reg if center == "baseline" else 0)
        biases = {"bias": map_blocks(lambda pair: pair[1], both)}
        return cls(map_blocks(lambda pair: pair[0], both), Parameters(biases, {}, {"mean": mean}))

    def restored(self, learned: Parameters) -> Parameters:
        """Return a model of the ratings, given a model of the residuals."""
        removed = self.removed
        return Parameters(
            learned.users | removed.users, learned.items | removed.items, learned.shared | removed.shared
        )


def _residuals(block: Block, items: Table, mean: float, reg: float) -> tuple[Block, np.ndarray]:
    matrix = block.matrix
    values = matrix.data - np.float32(mean)
    if "bias" in items.columns:
        values -= recode(matrix.indices, items["bias"])
    biases = (matrix.row_sums(values) / np.maximum(matrix.sizes + reg, 1)).astype(np.float32)
    return block.with_values(values - np.repeat(biases, matrix.sizes)), biases


def mean_rows(rows: Sequence[Blocked[np.ndarray]]) -> np.ndarray:
    """Return the mean user's row above the mean item's. This costs a query."""
    sums = map_blocks(
        lambda *sides: np.array([[*side.sum(axis=0, dtype=float), len(side)] for side in sides]), *rows
    )
    total = sums.total()
    return total[:, :-1] / total[:, -1:]


def center_factors(factors: np.ndarray, own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors less their mean `own`, and the biases that offset centering the `other` side."""
    factors = factors - own.astype(np.float32)
    return factors, np.einsum("ij,j->i", factors, other.astype(np.float32))


def with_mean_vectors(learned: Parameters) -> Parameters:
    """Add the mean user and item vectors, which `mean_vector_scorer` needs for a model with no biases."""
    typical = mean_rows((learned.users["factors"], learned.items["factors"]))
    return replace(learned, shared=learned.shared | {"typical": typical.tolist()})


def mean_vector_scorer(scorer: Scorer, trained: TrainedModel) -> Scorer:
    """Return a scorer for which an unknown id has the mean vector, not zero. Known pairs score the same."""
    if "typical" not in trained.shared:
        return scorer
    assert isinstance(scorer, DenseScorer)
    user, item = np.array(trained.shared["typical"])

    def moved(table: Table, own: np.ndarray, other: np.ndarray) -> Table:
        return Table(
            table.ids,
            dict(zip(("factors", "bias"), center_factors(table["factors"], own, other), strict=True)),
        )

    users, items = map_blocks(moved, scorer.users, user, item), map_blocks(moved, scorer.items, item, user)
    return replace(scorer, users=users, items=items, mean=scorer.mean + float(user @ item))
