"""The settings that biased matrix factorization and SVD++ share, and their defaults."""

from dataclasses import asdict
from typing import Annotated, Self

from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.models.base import MAX_RANK
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.training import Iterative
from spark_rec.ranges import Around

DEFAULT_PENALTY = Penalty(reg=0.02, shrinkage=11.0, bias_shrinkage=3.0)
SGD_RATE = 0.05
_RANK = 16


class Penalized(Iterative):
    learns = "ratings"

    rank: Annotated[int | None, Around(4, step=2)] = Field(None, ge=1, le=MAX_RANK)
    """The number of factors. Default: 16."""
    reg: Annotated[float | None, Around(5)] = Field(None, ge=0)
    """The penalty that each rating puts on its user's and its item's factors and biases. Default: 0.02."""
    shrinkage: Annotated[float | None, Around(4)] = Field(None, ge=0)
    """The penalty on each vector of factors, however many ratings it has. Default: 11."""
    bias_shrinkage: Annotated[float | None, Around(4)] = Field(None, ge=0)
    """Shrinks each bias as if it also had this many ratings at the mean. Default: 3."""

    @property
    def width(self) -> int:
        return self.rank or _RANK

    @property
    def penalty(self) -> Penalty:
        assert self.reg is not None and self.shrinkage is not None and self.bias_shrinkage is not None
        return Penalty(self.reg, self.shrinkage, self.bias_shrinkage)

    def with_defaults(self, data: Dataset) -> Self:
        return self.fill_defaults(rank=_RANK, **asdict(DEFAULT_PENALTY))
