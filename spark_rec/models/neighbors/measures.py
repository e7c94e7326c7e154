"""The similarity measures and their weightings, as sums for the block join."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.kernels.neighbors import similarity as formulas
from spark_rec.ranking.scorers.similarity_join import Profiles, RowComparison

Similarity = Literal[
    "pearson",
    "pearson-corated",
    "constrained-pearson",
    "adjusted-pearson",
    "pearson-baseline",
    "cosine",
    "cosine-corated",
    "adjusted-cosine",
    "spearman",
    "gaussian",
    "manhattan",
    "msd",
    "euclidean",
    "jaccard",
]
Weighting = Literal["none", "inverse-frequency", "variance"]

_EPSILON = 1e-9


class Definition(NamedTuple):
    formula: int
    center: str = "none"
    """What is subtracted from each value first."""
    min_overlap: int = 1


DEFINITIONS: dict[str, Definition] = {
    "pearson": Definition(formulas.CORATED_COSINE, "mean", 2),
    "pearson-corated": Definition(formulas.CORATED_PEARSON, "none", 2),
    "constrained-pearson": Definition(formulas.CORATED_COSINE, "middle", 2),
    "adjusted-pearson": Definition(formulas.CORATED_COSINE, "mean", 2),
    "pearson-baseline": Definition(formulas.CORATED_COSINE, "baseline", 2),
    "cosine": Definition(formulas.PRODUCT),
    "cosine-corated": Definition(formulas.CORATED_COSINE),
    "adjusted-cosine": Definition(formulas.CORATED_COSINE, "column mean"),
    "spearman": Definition(formulas.SPEARMAN, "none", 2),
    "gaussian": Definition(formulas.GAUSSIAN),
    "manhattan": Definition(formulas.MANHATTAN),
    "msd": Definition(formulas.MSD),
    "euclidean": Definition(formulas.EUCLIDEAN, "none", 0),
    "jaccard": Definition(formulas.JACCARD),
}


def needs_ratings(similarity: str) -> bool:
    """Return whether the measure compares only co-rated values, which say nothing if they are all alike."""
    return DEFINITIONS[similarity].formula in formulas.SUMS


@dataclass(frozen=True)
class RatingAxis:
    """The users or the items, each with its entries, and with its baseline bias if the model has any."""

    blocks: Blocked[Block]
    bias: Blocked[np.ndarray] | None = None

    def moments(self) -> Blocked[Table]:
        return map_blocks(_moments, self.blocks, self.bias)


def _moments(block: Block, bias: np.ndarray | None) -> Table:
    matrix = block.matrix
    values, counts = matrix.data.astype(np.float64), np.maximum(matrix.sizes, 1)
    means = matrix.row_sums(values) / counts
    variances = matrix.row_sums((values - np.repeat(means, matrix.sizes)) ** 2) / counts
    biases = np.zeros(len(counts)) if bias is None else bias.astype(np.float64)
    return Table(block.ids, {"count": matrix.sizes, "mean": means, "variance": variances, "bias": biases})


@dataclass(frozen=True)
class Measure:
    """A similarity with every setting resolved. The fields are those of the models' settings."""

    similarity: str
    neighbors: int
    threshold: float
    weighting: str
    min_overlap: int
    significance: int
    shrinkage: float
    amplification: float
    bandwidth: float
    values: Literal["ratings", "counts", "likes"]
    """What is compared. Likes have no values."""
    mean: float
    middle: float

    def compare(self, asking: RatingAxis, among: RatingAxis, across: RatingAxis, count: int) -> RowComparison:
        """Compare rows with the `count` rows of `among`, whose transpose is `across`."""
        columns = self._columns(across, count)
        profiles = self._profiles(asking, columns)
        candidates = profiles if among is asking else self._profiles(among, columns)
        index = map_blocks(self._compared, across.blocks)
        return RowComparison(profiles, map_blocks(lambda part: part.rows, candidates), index, self._formula())

    def amplified(self, similarities: np.ndarray) -> np.ndarray:
        """Amplification keeps the order, so it can wait until the neighbors are chosen."""
        return similarities if self.amplification == 1 else _signed_power(similarities, self.amplification)

    def _formula(self) -> formulas.Formula:
        kind = DEFINITIONS[self.similarity].formula
        # Without values or weights, the one sum is the overlap.
        counts = (self.values == "likes" or kind == formulas.JACCARD) and self.weighting == "none"
        apart = (self.significance or self.shrinkage) and not counts
        limited = self.min_overlap > DEFINITIONS[self.similarity].min_overlap
        constants = {"gaussian": self.bandwidth, "adjusted-pearson": _EPSILON}
        return formulas.Formula(
            kind,
            formulas.SUMS.get(kind, 2 if apart or limited else 1),
            float(self.min_overlap),
            float(self.significance),
            float(self.shrinkage),
            float(constants.get(self.similarity, 0)),
            float(_signed_power(np.array(self.threshold), 1 / self.amplification)),
        )

    def _compared(self, block: Block) -> Block:
        return block.with_values(None) if self.similarity == "jaccard" else block

    def _columns(self, across: RatingAxis, count: int) -> Blocked[Table] | None:
        center = {"baseline": "bias", "column mean": "mean"}.get(DEFINITIONS[self.similarity].center)
        if center is None and self.weighting == "none":
            return None
        moments, weighting = across.moments(), self.weighting
        low, high = _variance_range(moments) if weighting == "variance" else (0.0, 0.0)

        def describe(table: Table) -> Table:
            columns = {"center": table[center]} if center else {}
            if weighting == "inverse-frequency":
                columns["weight"] = np.log(count / np.maximum(table["count"], 1))
            elif weighting == "variance":
                columns["weight"] = (table["variance"] - low) / (high or 1)
            return Table(table.ids, columns)

        return map_blocks(describe, moments)

    def _profiles(self, axis: RatingAxis, columns: Blocked[Table] | None) -> Blocked[Profiles]:
        used = columns and lookup(map_blocks(lambda block: block.column_ids, axis.blocks), columns)
        return map_blocks(self._describe, axis.blocks, axis.bias, used)

    def _describe(self, block: Block, bias: np.ndarray | None, columns: Table | None) -> Profiles:
        formula, center, _ = DEFINITIONS[self.similarity]
        columns = Table(block.column_ids) if columns is None else columns.lookup(block.column_ids)
        profiles = Profiles(self._compared(block), Table(block.ids), columns)
        if formula == formulas.PRODUCT:
            return profiles.unit()
        if formula not in formulas.SUMS:
            return profiles.sized(profiles.squares())
        own, zeros = _moments(block, bias), np.zeros(len(block.ids))
        centers = {"mean": own["mean"], "middle": zeros + self.middle, "baseline": own["bias"] + self.mean}
        return replace(profiles, rows=Table(block.ids, {"center": centers.get(center, zeros), "size": zeros}))


def _signed_power(values: np.ndarray, exponent: float) -> np.ndarray:
    return np.sign(values) * np.abs(values) ** exponent


def _variance_range(moments: Blocked[Table]) -> tuple[float, float]:
    def extremes(table: Table) -> tuple[float, float]:
        return table["variance"].min(initial=np.inf), table["variance"].max(initial=0)

    lows, highs = zip(*map_blocks(extremes, moments).collect(), strict=True)
    return min(lows), max(highs)
