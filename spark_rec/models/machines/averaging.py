"""The mean of many sampled machines, as one machine of bounded rank.

A machine depends on its vectors only through their dot products, and the sum of those over the samples is
that of the vectors laid side by side. Their principal directions cut the rank back as the samples arrive.
"""

from dataclasses import dataclass, replace

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_sum, each
from spark_rec.engine.tables import column_of
from spark_rec.kernels.normal_equations import gram
from spark_rec.models.factorization.averaging import Sum
from spark_rec.models.machines.inputs import Inputs, Rows


@dataclass(frozen=True)
class Average:
    sizes: tuple[Blocked[np.ndarray], ...]
    """How much each row counts, so that the many barely known ones do not take up the rank with noise."""
    sample_rank: int
    rank: int
    sums: Blocked[list[Sum]] | None = None
    count: int = 0
    width: int = 0

    @classmethod
    def of(cls, inputs: Inputs, rank: int) -> "Average":
        owners = [column_of(table, "interactions") for table in inputs.tables]
        return cls(
            (*owners, *(column_of(part.vocabulary, "size") for part in inputs.features)), inputs.rank, rank
        )

    def emptied(self) -> "Average":
        return replace(self, sums=None, count=0, width=0)

    def plus(self, rows: Rows) -> "Average":
        sums = each(_plus, self.sums, *rows)
        more = replace(self, sums=sums, count=self.count + 1, width=self.width + self.sample_rank)
        return more._truncated() if more.width >= 2 * self.rank else more

    def rows(self) -> Rows:
        cut, count = self._truncated().sums, self.count
        return Rows(*(each(lambda sums, at: sums[at].mean(count), cut, at) for at in range(len(self.sizes))))

    def _truncated(self) -> "Average":
        squares = all_sum(each(_squares, self.sums, *self.sizes))
        return replace(self, sums=each(_projected, self.sums, squares, self.rank), width=self.rank)


def _plus(sums: list[Sum] | None, *rows: np.ndarray) -> list[Sum]:
    return [Sum.plus(sums[at] if sums else None, part) for at, part in enumerate(rows)]


def _squares(sums: list[Sum], *sizes: np.ndarray) -> np.ndarray:
    roots = (np.sqrt(size, dtype=np.float32)[:, None] for size in sizes)
    return np.sum(
        [gram(np.hstack(part.factors) * root) for part, root in zip(sums, roots, strict=True)], axis=0
    )


def _projected(sums: list[Sum], squares: np.ndarray, rank: int) -> list[Sum]:
    directions = np.zeros((len(squares), rank), np.float32)
    kept = np.linalg.eigh(squares)[1][:, ::-1][:, :rank]
    directions[:, : kept.shape[1]] = kept
    return [Sum((np.hstack(part.factors) @ directions,), part.bias) for part in sums]
