"""What BPR and WARP share: scores s_ui = p_u . q_i + b_i, trained by SGD to put likes above the rest."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats, only_likes
from spark_rec.dataset.recency import recency
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import Moved, top_curvature
from spark_rec.engine.sgd_pass import Strata, Visit, sgd_pass
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import mix, random_rows
from spark_rec.kernels.lanes import LANES, padded
from spark_rec.kernels.sgd.pairwise import BEND, BIAS, LIKES, TAIL, train_pairs
from spark_rec.kernels.sgd.samplers import Sampler
from spark_rec.models.base import MAX_RANK, Learned, Parameters
from spark_rec.models.steps import RUNAWAY, brief, decay
from spark_rec.models.trained import TrainedModel
from spark_rec.models.training import Epoch, Initializer, Iterative
from spark_rec.ranges import Around

_START = 0.04  # the length of a fresh vector: short, so that the strongest tastes grow first
_LEAST_EVIDENCE = 4.5  # below this, the penalty that would follow shrinks the factors to nothing


class Pairwise(Iterative):
    learns = "likes"

    rank: Annotated[int, Around(2)] = Field(64, ge=1, le=MAX_RANK)
    """The number of factors."""
    iterations: int = Field(20, ge=1)
    """Epochs. The step size falls to zero over them."""
    negatives: int | None = Field(None, ge=1)
    """Steps for each like in an epoch, each against a new negative. Default: more for sparser data."""
    learning_rate: Annotated[float | None, Around(4)] = Field(None, gt=0)
    """The size of the first steps. Default: higher for sparser data."""
    reg: Annotated[float | None, Around(5)] = Field(None, ge=0)
    """The penalty on the vectors and biases in each step. Default: higher for sparser data."""

    @abstractmethod
    def sampler_for(self, visit: Visit) -> Sampler:
        """What draws from the visit's negatives, of which there is at least one."""

    def hinge(self, catalog: int) -> np.ndarray:
        """The hinge's weight by the number of tries, or nothing for the logistic loss."""
        return np.empty(0)

    def epochs(self, data: Dataset, seed: int, origin: Initializer) -> Iterator[Epoch]:
        assert self.negatives
        strata, keys = self._strata(data.likes(), data.items, data.shape)
        users = map_blocks(padded, origin.users("factors", map_blocks(self._fresh, data.users, seed, 0)))
        factors = origin.items("factors", map_blocks(self._fresh, data.items, seed, 1))
        bias = origin.items("bias", map_blocks(lambda table: np.zeros(len(table), np.float32), data.items))
        items = map_blocks(_item_rows, factors, bias, data.items)
        del factors, bias
        for epoch in range(self.iterations):
            step = _PairwiseStep(self, data.shape, epoch, self.iterations, self.negatives)
            users, items, loss = sgd_pass(strata, step, users, items, seed, epoch, keys)
            yield Epoch(loss, partial(self._parameters, users, items))

    def fold_in(self, history: Blocked[Block], trained: TrainedModel) -> Learned:
        """The same steps from a zero vector, with the items held still, in fewer and longer epochs."""
        assert self.negatives
        strata, keys = self._strata(
            map_blocks(only_likes, history, trained.feedback), trained.items, trained.shape
        )
        users = map_blocks(lambda part: padded(np.zeros((len(part), self.rank))), keys)
        items = map_blocks(
            _item_rows, *(column_of(trained.items, n) for n in ("factors", "bias")), trained.items
        )
        epochs, sweeps = brief(self.iterations, self.negatives)
        for epoch in range(epochs):
            step = _PairwiseStep(self, trained.shape, epoch, epochs, sweeps, frozen=True)
            users = sgd_pass(strata, step, users, items, trained.seed, epoch, keys)[0]
            history.engine.caught_up()
        return {"factors": map_blocks(self._factors, users)}

    def _strata(
        self, likes: Blocked[Block], items: Blocked[Table], shape: DatasetStats
    ) -> tuple[Strata, Blocked[np.ndarray]]:
        keys = map_blocks(lambda block: keys_of(block.ids), likes)
        events = map_blocks(recency, likes)
        return Strata.pairwise(events, ids_of(items), shape.items, self.rank + LANES + TAIL), keys

    def _fresh(self, table: Table, *salts: int) -> np.ndarray:
        return random_rows(keys_of(table.ids), self.rank, _START / self.rank**0.5, *salts)

    def _factors(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows[:, : self.rank])

    def _parameters(self, users: Blocked[np.ndarray], items: Blocked[np.ndarray]) -> Parameters:
        bias = map_blocks(lambda rows: rows[:, BIAS].copy(), items)
        return Parameters(
            {"factors": map_blocks(self._factors, users)},
            {"factors": map_blocks(self._factors, items), "bias": bias},
        )


def evidence(shape: DatasetStats) -> float:
    """Likes for each vector. Where there are few, a vector needs a larger penalty and more, larger steps."""
    return max(shape.likes / (shape.users + shape.items), _LEAST_EVIDENCE)


def _item_rows(factors: np.ndarray, bias: np.ndarray, items: Table) -> np.ndarray:
    rows = np.pad(padded(factors), ((0, 0), (0, TAIL)))
    rows[:, BIAS], rows[:, LIKES] = bias, items["likes"]
    return rows


@dataclass(frozen=True)
class _PairwiseStep:
    model: Pairwise
    shape: DatasetStats
    epoch: int
    epochs: int
    sweeps: int
    frozen: bool = False
    """Whether only the users learn."""

    def __call__(self, visit: Visit, users: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, Moved, float]:
        model, items, users = self.model, visit.items, users.copy()
        assert model.learning_rate is not None and model.reg is not None
        rate = model.learning_rate * decay(self.epoch, self.epochs)
        rates, hinge = (rate, 0.0 if self.frozen else rate), model.hinge(self.shape.items)
        loss, steps = 0.0, self.shape.likes * self.sweeps
        if len(visit.negatives):
            sampler = model.sampler_for(visit)
            for sweep in range(self.sweeps):
                draws = mix(keys, visit.seed, sweep)
                loss += train_pairs(visit.matrix, users, items, draws, sampler, hinge, rates, model.reg)

        bends = items[:, BEND].copy()
        items[:, BEND] = 0
        curvature = np.full(items.shape[1], np.clip(top_curvature(users), 1, RUNAWAY), np.float32)
        curvature[BIAS:] = 1
        return (
            users,
            Moved(items, rates[1] * bends, curvature),
            loss / steps if loss < RUNAWAY * steps else math.inf,
        )
