"""What BPR and WARP share: scores s_ui = p_u . q_i + b_i, trained by SGD to put likes above the rest."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, DatasetStats, only_likes
from spark_rec.dataset.recency import recency
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import LocalUpdate
from spark_rec.engine.sgd_pass import SGDBatch, Strata
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.hashing import mix, random_rows
from spark_rec.kernels.lanes import LANES, padded
from spark_rec.kernels.sgd.pairwise import BEND, BIAS, LIKES, TAIL, train_pairs
from spark_rec.kernels.sgd.samplers import Sampler
from spark_rec.models.base import MAX_RANK, BlockedColumns, Parameters, TrainedModel
from spark_rec.models.cost import Workload
from spark_rec.models.sgd import (
    SGDPass,
    SGDState,
    SGDTrainer,
    fold_in_schedule,
    item_update,
    sgd_epochs,
    sgd_fold_in,
)
from spark_rec.models.training import Epoch, Initializer, Iterative
from spark_rec.ranges import Around

_INITIAL_LENGTH = 0.04  # Short initial vectors let the strongest tastes grow first.
_MIN_LIKES_PER_VECTOR = 4.5  # With fewer, the default penalty would shrink the factors to nothing.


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
    def sampler_for(self, batch: SGDBatch) -> Sampler:
        """Return the sampler of the batch's negatives, of which there is at least one."""

    def hinge(self, catalog: int) -> np.ndarray:
        """Return the hinge's weight for each number of tries, or nothing for the logistic loss."""
        return np.empty(0)

    def cost(self, workload: Workload) -> float:
        return super().cost(replace(workload, rows=workload.rows * (self.negatives or 1)))

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        assert self.negatives
        strata, keys = self._strata(data.likes(), data.items, data.shape)
        users = map_blocks(padded, initializer.users("factors", map_blocks(self._fresh, data.users, seed, 0)))
        factors = initializer.items("factors", map_blocks(self._fresh, data.items, seed, 1))
        bias = initializer.items(
            "bias", map_blocks(lambda table: np.zeros(len(table), np.float32), data.items)
        )
        items = map_blocks(_item_rows, factors, bias, data.items)
        trainer = _PairwiseTrainer(self, data.shape.items, self.negatives, keys)
        state = SGDState(strata, users, items, self.iterations, seed)
        return sgd_epochs(trainer, state, data.shape.likes * self.negatives)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Take the same steps from a zero vector, with the items held fixed, in fewer and longer epochs."""
        assert self.negatives
        strata, keys = self._strata(
            map_blocks(only_likes, history, trained.feedback), trained.items, trained.shape
        )
        epochs, negatives = fold_in_schedule(self.iterations, self.negatives)
        state = SGDState(
            strata,
            map_blocks(lambda part: padded(np.zeros((len(part), self.rank))), keys),
            map_blocks(lambda table: _item_rows(table["factors"], table["bias"], table), trained.items),
            epochs,
            trained.seed,
        )
        users = sgd_fold_in(_PairwiseTrainer(self, trained.shape.items, negatives, keys), state)
        return {"factors": map_blocks(_factors, users, self.rank)}

    def _strata(
        self, likes: Blocked[Block], items: Blocked[Table], shape: DatasetStats
    ) -> tuple[Strata, Blocked[np.ndarray]]:
        """Return the strata of the likes, and the hash of each user's id."""
        keys = map_blocks(lambda block: keys_of(block.ids), likes)
        events = map_blocks(recency, likes)
        return Strata.pairwise(events, ids_of(items), shape.items, self.rank + LANES + TAIL), keys

    def _fresh(self, table: Table, *salts: int) -> np.ndarray:
        return random_rows(keys_of(table.ids), self.rank, _INITIAL_LENGTH / self.rank**0.5, *salts)


def likes_per_vector(shape: DatasetStats) -> float:
    """Return the likes per user or item. With few, a vector needs a larger penalty and larger steps."""
    return max(shape.likes / (shape.users + shape.items), _MIN_LIKES_PER_VECTOR)


def _item_rows(factors: np.ndarray, bias: np.ndarray, items: Table) -> np.ndarray:
    rows = np.pad(padded(factors), ((0, 0), (0, TAIL)))
    rows[:, BIAS], rows[:, LIKES] = bias, items["likes"]
    return rows


def _factors(rows: np.ndarray, rank: int) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :rank])


@dataclass(frozen=True)
class _PairwiseTrainer(SGDTrainer):
    model: Pairwise
    item_count: int
    negatives: int
    user_keys: Blocked[np.ndarray]

    def before_pass(self, state: SGDState) -> SGDPass:
        model = self.model
        assert model.learning_rate is not None
        rates = state.rate(model.learning_rate), state.item_rate(model.learning_rate)
        return _pairwise_step, (self.user_keys, model, self.item_count, self.negatives, rates)

    def parameters(self, state: SGDState) -> Parameters:
        users, items = (map_blocks(_factors, rows, self.model.rank) for rows in (state.users, state.items))
        bias = map_blocks(lambda rows: rows[:, BIAS].copy(), state.items)
        return Parameters({"factors": users}, {"factors": items, "bias": bias})


def _pairwise_step(
    batch: SGDBatch,
    users: np.ndarray,
    user_keys: np.ndarray,
    model: Pairwise,
    item_count: int,
    negatives: int,
    rates: tuple[float, float],
) -> tuple[np.ndarray, LocalUpdate, float]:
    assert model.reg is not None
    items, users, loss = batch.items, users.copy(), 0.0
    if len(batch.negatives):
        sampler, hinge = model.sampler_for(batch), model.hinge(item_count)
        for repeat in range(negatives):
            draws = mix(user_keys, batch.seed, repeat)
            loss += train_pairs(batch.matrix, users, items, draws, sampler, hinge, rates, model.reg)
    steps = rates[1] * items[:, BEND]
    items[:, BEND] = 0
    return users, item_update(batch, users, steps, pairwise=True), loss
