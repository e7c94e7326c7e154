"""Stochastic gradient descent over the engine's strata, on ratings or on pairs of a like and a negative.

The steps update the users' and the items' total rows, whose penalties pull them toward what their features
describe. The features then take one step of their regressions, so an epoch costs the same however many
there are. Each block moves its own copy of the context values, and the copies merge after each epoch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import LocalUpdate, merge_back
from spark_rec.engine.routing import fetch
from spark_rec.engine.sgd_pass import SGDBatch, Strata, with_entry_positions
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import mix
from spark_rec.kernels.lanes import LANES, padded
from spark_rec.kernels.sgd import fm as fm_kernel
from spark_rec.kernels.sgd.fm import ANCHOR_BIAS, BIAS, BIAS_PENALTY, PENALTY, TAIL, TRAINED
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.fm.export import parameters
from spark_rec.models.fm.inputs import ContextRecords, FMInputs, FMParameters, has_history
from spark_rec.models.fm.regression import id_weights, side_regressions
from spark_rec.models.sgd import SGDPass, SGDState, SGDTrainer, item_update, sgd_epochs, sgd_fold_in, unpad
from spark_rec.models.training import Epoch

_CONTEXT_RATE = 0.1  # of the learning rate: a context value takes part in far more steps than an id


@dataclass(frozen=True)
class FMSGD:
    """The settings of SGD for a factorization machine."""

    penalty: Penalty
    learning_rate: float
    epochs: int
    negatives: int
    """The number of steps for each like in an epoch, or 0 for ratings."""

    def train(self, inputs: FMInputs, rows: FMParameters, shrinkage: float, seed: int) -> Iterator[Epoch]:
        data = inputs.data
        trainer = _FMTrainer(self, inputs, rows, shrinkage)
        strata = self._strata(inputs.records, data.items, data.shape.items, inputs.rank)
        state = SGDState(strata, rows.users, rows.items, self.epochs, seed)
        del rows  # A checkpoint would store the initial rows for as long as this generator holds them.
        yield from sgd_epochs(trainer, state, inputs.count * max(self.negatives, 1))

    def fold_in(
        self,
        records: ContextRecords,
        anchors: Blocked[np.ndarray],
        item_table: Blocked[Table],
        catalog: int,
        items: Blocked[np.ndarray],
        values: Blocked[np.ndarray],
        rank: int,
        seed: int,
    ) -> Blocked[np.ndarray]:
        """Return the users' rows after the same steps from their `anchors`, with all else held fixed."""
        trainer = _FixedFeaturesTrainer(self, records, values)
        state = SGDState(
            self._strata(records, item_table, catalog, rank),
            map_blocks(lambda rows, block: self.pad(rows, rows, block.matrix.sizes), anchors, records.blocks),
            map_blocks(self.pad, items, None, column_of(item_table, "interactions")),
            self.epochs,
            seed,
        )
        return map_blocks(unpad, sgd_fold_in(trainer, state), rank, BIAS)

    def step_counts(self, table: Blocked[Table], draws: float) -> Blocked[np.ndarray]:
        """Return how many steps each row takes part in, if it is drawn as a negative `draws` times."""
        if not self.negatives:
            return column_of(table, "interactions")
        return map_blocks(lambda part: (part["likes"] + draws) * has_history(part), table)

    def pad(self, rows: np.ndarray, anchors: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
        """Return the kernel's form of the rows. A row that takes part in no step is set to its anchor."""
        anchors = np.zeros_like(rows) if anchors is None else anchors
        rows = np.where(sizes[:, None] > 0, rows, anchors)
        wide = np.hstack(
            [padded(rows[:, :-1]), padded(anchors[:, :-1]), np.zeros((len(rows), TAIL), np.float32)]
        )
        wide[:, BIAS], wide[:, ANCHOR_BIAS], wide[:, TRAINED] = rows[:, -1], anchors[:, -1], sizes > 0
        wide[:, [PENALTY, BIAS_PENALTY]] = self.penalty.per_step(sizes)
        return wide

    def _strata(self, records: ContextRecords, items: Blocked[Table], catalog: int, rank: int) -> Strata:
        positions = map_blocks(with_entry_positions, records.blocks)
        if not self.negatives:
            return Strata.of(positions, ids_of(items))
        return Strata.pairwise(positions, ids_of(items), catalog, 2 * (rank + LANES) + TAIL)


class _FixedFeaturesTrainer(SGDTrainer):
    """Runs passes on padded rows, as a fold-in does. During one, `users` also holds the context values."""

    def __init__(self, sgd: FMSGD, records: ContextRecords, context_values: Blocked[np.ndarray]) -> None:
        self.sgd, self.features, self.context_values = sgd, records.values, context_values
        self.arrays = map_blocks(_arrays, records.blocks, records.contexts, records.values.matrix)
        self.user_keys = map_blocks(keys_of, ids_of(records.blocks))

    def padded_values(self) -> Blocked[np.ndarray]:
        return map_blocks(
            self.sgd.pad, self.context_values, None, column_of(self.features.vocabulary, "size")
        )

    def rates(self, state: SGDState) -> tuple[float, float, float]:
        """Return this epoch's step sizes for the users, the items and the context values."""
        rate = self.sgd.learning_rate
        return state.rate(rate), state.item_rate(rate), state.item_rate(rate) * _CONTEXT_RATE

    def before_pass(self, state: SGDState) -> SGDPass:
        copies = fetch(self.features.route, self.padded_values())
        state.users = map_blocks(lambda *both: both, state.users, copies)
        return _fm_step, (self.arrays, self.user_keys, self.rates(state), self.sgd.negatives)

    def after_pass(self, state: SGDState, totals: Blocked[float]) -> Blocked[float]:
        state.users = map_blocks(itemgetter(0), state.users)
        return totals


class _FMTrainer(_FixedFeaturesTrainer):
    """Also learns the context values and the features. The rows are padded only during a pass."""

    def __init__(self, sgd: FMSGD, inputs: FMInputs, rows: FMParameters, shrinkage: float) -> None:
        super().__init__(sgd, inputs.records, rows.context_values)
        self.inputs, data = inputs, inputs.data
        draws = data.shape.likes / data.shape.items
        self.sizes = sgd.step_counts(data.users, 0), sgd.step_counts(data.items, draws)
        weights = [map_blocks(id_weights, sgd.penalty, sizes) for sizes in self.sizes]
        self.regressions = side_regressions(inputs, rows, weights, shrinkage)
        self.value_counts = map_blocks(
            lambda matrix, contexts: np.bincount(matrix.take(contexts).indices, minlength=matrix.width),
            self.features.matrix,
            inputs.records.contexts,
        )

    def before_pass(self, state: SGDState) -> SGDPass:
        sides = zip((state.users, state.items), self.regressions, self.sizes, strict=True)
        state.users, state.items = (
            map_blocks(self.sgd.pad, rows, regression.described, sizes) for rows, regression, sizes in sides
        )
        return super().before_pass(state)

    def after_pass(self, state: SGDState, totals: Blocked[float]) -> Blocked[float]:
        rank, values = self.inputs.rank, self.padded_values()
        users, copies = (map_blocks(itemgetter(part), state.users) for part in range(2))
        if self.features.fields:
            rate = self.rates(state)[2] * max(self.sgd.negatives, 1)
            updates = map_blocks(LocalUpdate, copies, map_blocks(np.multiply, self.value_counts, rate))
            values = merge_back(self.features.route, values, updates)
        state.users, state.items, self.context_values = (
            map_blocks(unpad, rows, rank, BIAS) for rows in (users, state.items, values)
        )
        identity = np.eye(rank + 1, dtype=np.float32)
        self.regressions = [
            regression.step(map_blocks(np.subtract, rows, regression.described), identity)
            for regression, rows in zip(self.regressions, (state.users, state.items), strict=True)
        ]
        return totals

    def parameters(self, state: SGDState) -> Parameters:
        user_features, item_features = (regression.rows for regression in self.regressions)
        rows = FMParameters(state.users, state.items, user_features, item_features, self.context_values)
        return parameters(self.inputs, rows)


def _fm_step(
    batch: SGDBatch,
    own: tuple[np.ndarray, np.ndarray],
    records: fm_kernel.Records,
    user_keys: np.ndarray,
    rates: tuple[float, float, float],
    negatives: int,
) -> tuple[tuple[np.ndarray, np.ndarray], LocalUpdate, float]:
    matrix, items, (users, values) = batch.matrix, batch.items, (part.copy() for part in own)
    entries, rows = (matrix.indptr, matrix.indices, matrix.data.view(np.int32)), (users, items, values)
    # As a negative, an item that nobody has had the chance to like would teach that its features are bad.
    pool = batch.negatives[items[batch.negatives, TRAINED] > 0]
    curvatures, step_sizes, loss = np.zeros(len(items)), np.array(rates, np.float32), 0.0
    for repeat in range(max(negatives, 1) if len(pool) or not negatives else 0):
        draws = mix(user_keys, batch.seed, repeat)
        order = np.argsort(draws)
        loss += fm_kernel.train_machine(*entries, records, draws, order, rows, step_sizes, pool, curvatures)
    factors = users[:, : (items.shape[1] - TAIL) // 2]
    return (users, values), item_update(batch, factors, rates[1] * curvatures, pairwise=negatives > 0), loss


def _arrays(block: Block, contexts: np.ndarray, values: Csr) -> fm_kernel.Records:
    return fm_kernel.Records(block.matrix.data, contexts, values.indptr, values.indices)
