"""Stochastic gradient descent over the engine's strata, on ratings or on pairs of a like and a negative.

The steps move the users' and the items' whole rows, whose penalties pull them toward what their features
describe. The features then take one step of their regressions, so an epoch costs the same however many
there are. Each block moves its own copy of the context values, and the copies merge after each epoch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import Moved, merge_back, top_curvature
from spark_rec.engine.routing import fetch
from spark_rec.engine.sgd_pass import Strata, Visit, numbered, sgd_pass
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import mix
from spark_rec.kernels.lanes import LANES, padded
from spark_rec.kernels.sgd import fm as fm_sgd
from spark_rec.kernels.sgd.fm import ANCHOR_BIAS, BIAS, BIAS_PENALTY, PENALTY, TAIL, TRAINED
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.fm.inputs import FMInputs, FMInteractions, FMParameters, has_history
from spark_rec.models.fm.regression import Regression, id_weights
from spark_rec.models.fm.summary import parameters
from spark_rec.models.steps import RUNAWAY, decay
from spark_rec.models.training import Epoch

_CONTEXT_RATE = 0.1  # of the learning rate: a context value takes part in far more steps than an id


@dataclass(frozen=True)
class FMSGD:
    penalty: Penalty
    learning_rate: float
    epochs: int
    negatives: int
    """Steps for each like in an epoch, or 0 for ratings."""

    def train(self, inputs: FMInputs, rows: FMParameters, shrinkage: float, seed: int) -> Iterator[Epoch]:
        data, records, values = inputs.data, inputs.records, inputs.records.values
        sizes = self.sizes(data.users, 0), self.sizes(data.items, data.shape.likes / data.shape.items)
        weights = [map_blocks(id_weights, self.penalty, part) for part in sizes]
        fits = [Regression.of(inputs.sides[at], weights[at], shrinkage, rows[2 + at]) for at in range(2)]
        passes = _Passes.of(records, ids_of(data.items), data.shape.items, inputs.rank, self.negatives > 0)
        counts = map_blocks(
            lambda matrix, own: np.bincount(matrix.take(own).indices, minlength=matrix.width),
            values.matrix,
            records.contexts,
        )
        value_sizes, plain = column_of(values.vocabulary, "size"), np.eye(inputs.rank + 1, dtype=np.float32)
        for epoch in range(self.epochs):
            step = self._step(epoch, inputs.count)
            users, items = (
                map_blocks(self.widened, rows[at], fits[at].described, sizes[at]) for at in range(2)
            )
            shared = map_blocks(self.widened, rows.context_values, None, value_sizes)
            users, items, copies, loss = passes.run(step, users, items, shared, seed, epoch)
            if values.fields:
                steps = map_blocks(np.multiply, counts, step.rates[2] * max(self.negatives, 1))
                shared = merge_back(values.route, shared, map_blocks(Moved, copies, steps))
            users, items, shared = (
                map_blocks(_narrowed, part, inputs.rank) for part in (users, items, shared)
            )
            fits = [
                fit.step(map_blocks(np.subtract, own, fit.described), plain)
                for fit, own in zip(fits, (users, items), strict=True)
            ]
            rows = FMParameters(users, items, fits[0].rows, fits[1].rows, shared)
            del copies
            yield Epoch(loss, partial(parameters, inputs, rows))

    def fold_in(
        self,
        records: FMInteractions,
        anchors: Blocked[np.ndarray],
        item_table: Blocked[Table],
        catalog: int,
        items: Blocked[np.ndarray],
        values: Blocked[np.ndarray],
        rank: int,
        seed: int,
    ) -> Blocked[np.ndarray]:
        """The users' rows after the same steps from their `anchors`, with all else held still."""
        passes = _Passes.of(records, ids_of(item_table), catalog, rank, True)
        users = map_blocks(
            self.widened, anchors, anchors, map_blocks(lambda block: block.matrix.sizes, records.blocks)
        )
        items = map_blocks(self.widened, items, None, column_of(item_table, "interactions"))
        values = map_blocks(self.widened, values, None, column_of(records.values.vocabulary, "size"))
        for epoch in range(self.epochs):
            step = self._step(epoch, 1)
            step = replace(step, rates=(step.rates[0], 0, 0))
            users = passes.run(step, users, items, values, seed, epoch)[0]
            users.engine.caught_up()
        return map_blocks(_narrowed, users, rank)

    def sizes(self, table: Blocked[Table], draws: float) -> Blocked[np.ndarray]:
        """How many steps each row takes part in, if it is drawn as a negative so often."""
        if not self.negatives:
            return column_of(table, "interactions")
        return map_blocks(lambda part: (part["likes"] + draws) * has_history(part), table)

    def widened(self, rows: np.ndarray, anchors: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
        """A row that takes part in no step goes straight to its anchor."""
        anchors = np.zeros_like(rows) if anchors is None else anchors
        rows = np.where(sizes[:, None] > 0, rows, anchors)
        wide = np.hstack(
            [padded(rows[:, :-1]), padded(anchors[:, :-1]), np.zeros((len(rows), TAIL), np.float32)]
        )
        wide[:, BIAS], wide[:, ANCHOR_BIAS], wide[:, TRAINED] = rows[:, -1], anchors[:, -1], sizes > 0
        wide[:, [PENALTY, BIAS_PENALTY]] = self.penalty.ridges(sizes) / np.where(sizes > 0, sizes, 1)[:, None]
        return wide

    def _step(self, epoch: int, count: int) -> "_FMStep":
        rate = self.learning_rate * decay(epoch, self.epochs)
        return _FMStep((rate, rate, rate * _CONTEXT_RATE), self.negatives, count)


def _narrowed(wide: np.ndarray, rank: int) -> np.ndarray:
    return np.column_stack([wide[:, :rank], wide[:, BIAS]])


@dataclass(frozen=True)
class _FMStep:
    rates: tuple[float, float, float]
    negatives: int
    count: int

    def __call__(
        self, visit: Visit, own: tuple[np.ndarray, np.ndarray], records: fm_sgd.Records, keys: np.ndarray
    ) -> tuple[tuple[np.ndarray, np.ndarray], Moved, float]:
        matrix, items, (users, values) = visit.matrix, visit.items, (part.copy() for part in own)
        entries = matrix.indptr, matrix.indices, matrix.data.view(np.int32)
        # As a negative, an item that nobody has had the chance to like would teach that its features are bad.
        pool = visit.negatives[items[visit.negatives, TRAINED] > 0]
        bends, rates, loss = np.zeros(len(items)), np.array(self.rates, np.float32), 0.0
        sweeps = max(self.negatives, 1)
        for sweep in range(sweeps if len(pool) or not self.negatives else 0):
            draws = mix(keys, visit.seed, sweep)
            loss += fm_sgd.train_machine(
                *entries, records, draws, np.argsort(draws), (users, items, values), rates, pool, bends
            )
        rank = (items.shape[1] - TAIL) // 2
        curvature = np.ones(items.shape[1], np.float32)
        curvature[:rank] = np.clip(top_curvature(users[:, :rank]), self.negatives > 0, RUNAWAY)
        loss /= self.count * sweeps
        return (
            (users, values),
            Moved(items, self.rates[1] * bends, curvature),
            loss if loss < RUNAWAY else math.inf,
        )


@dataclass(frozen=True)
class _Passes:
    records: FMInteractions
    strata: Strata
    arrays: Blocked[fm_sgd.Records]
    keys: Blocked[np.ndarray]

    @classmethod
    def of(
        cls, records: FMInteractions, items: Blocked[pa.Array], catalog: int, rank: int, pairwise: bool
    ) -> "_Passes":
        arrays = map_blocks(_arrays, records.blocks, records.contexts, records.values.matrix)
        keys, places = map_blocks(keys_of, ids_of(records.blocks)), map_blocks(numbered, records.blocks)
        width = 2 * (rank + LANES) + TAIL
        strata = Strata.pairwise(places, items, catalog, width) if pairwise else Strata.of(places, items)
        return cls(records, strata, arrays, keys)

    def run(
        self,
        step: _FMStep,
        users: Blocked[np.ndarray],
        items: Blocked[np.ndarray],
        values: Blocked[np.ndarray],
        seed: int,
        epoch: int,
    ) -> tuple[Blocked[np.ndarray], Blocked[np.ndarray], Blocked[np.ndarray], Blocked[float]]:
        """The users' rows, the items', each block's copies of the context values', and the loss."""
        own = map_blocks(lambda *both: both, users, fetch(self.records.values.route, values))
        own, items, loss = sgd_pass(self.strata, step, own, items, seed, epoch, self.arrays, self.keys)
        return map_blocks(itemgetter(0), own), items, map_blocks(itemgetter(1), own), loss


def _arrays(block: Block, contexts: np.ndarray, values: Csr) -> fm_sgd.Records:
    return fm_sgd.Records(block.matrix.data, contexts, values.indptr, values.indices)
