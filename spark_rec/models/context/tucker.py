"""Tucker factorization of the user x item x context tensor, which predicts

    mean + b_u + b_i + p_u . q_i + sum over d, a, b of G[d, a, b] z[d] (p_u, 1)[a] (q_i, 1)[b]

where z adds up a vector for the value in each column of the context. The constants let a context shift a
user, an item or all ratings alike, and p_u . q_i is one more slice of the core, held at the identity. CP
fixes G to the diagonal. To the objective of `biased-mf`, each rating adds context_reg times the squares of G
and of its values' vectors.

Karatzoglou, Amatriain, Baltrunas and Oliver, "Multiverse Recommendation: N-dimensional Tensor Factorization
for Context-aware Collaborative Filtering", RecSys 2010.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import BlockedColumns, TrainedModel
from spark_rec.models.context.sgd import TuckerTrainer
from spark_rec.models.context.tensor import ContextVectors, context_term, rows_in_context
from spark_rec.models.factorization.penalized import DEFAULT_PENALTY, SGD_RATE, Penalized
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.least_squares import least_squares
from spark_rec.models.factorization.solvers.sgd import RatingObjective
from spark_rec.models.fm.inputs import ContextRecords
from spark_rec.models.training import Epoch, Initializer
from spark_rec.ranges import Around
from spark_rec.ranking.scorers.protocols import Scorer, Scores

log = logging.getLogger(__name__)

_CONTEXT_RANK = 4
_ENTRIES = 1 << 16  # that get a vector of their own at a time


class Tucker(Penalized):
    """Factorization of user x item x context, for ratings that depend on the situation."""

    name = "tucker"
    uses = frozenset({"context"})
    needs = "context"
    structure = ("rank", "decomposition", "context_rank")

    rank: Annotated[int | None, Around(2)] = Field(None, ge=1, le=256)
    """The number of factors of a user and of an item. Default: 16."""
    shrinkage: Annotated[float | None, Around(4, step=2)] = Field(None, ge=0)
    """The penalty on each vector of factors, however many ratings it has. Default: 11, and down to 1 as
    pairs are rated in more contexts."""
    iterations: int = Field(50, ge=1)
    """Epochs. The step size falls to zero over them."""
    learning_rate: Annotated[float, Around(3)] = Field(SGD_RATE, gt=0)
    """The size of the first steps."""
    decomposition: Literal["tucker", "cp"] = "tucker"
    """`cp` has a diagonal core: a context only reweights the factors. It is faster, and learns less."""
    context_rank: Annotated[int | None, Around(2)] = Field(None, ge=1, le=32)
    """For `tucker`, the number of factors of a context. Default: 4."""
    context_reg: Annotated[float, Around(10)] = Field(0.02, ge=0)
    """The penalty that each rating puts on the core and on the vectors of its context."""

    def with_defaults(self, data: Dataset) -> Self:
        """Where pairs are rated again and again, what is peculiar to a pair is worth learning."""
        ratings = map_blocks(
            lambda block: len(block.matrix.indices), data.side_data.context_interactions
        ).total()
        shrinkage = max(DEFAULT_PENALTY.shrinkage * (data.shape.interactions / ratings) ** 2, 1.0)
        model = super(Tucker, self.fill_defaults(shrinkage=shrinkage)).with_defaults(data)
        if self.decomposition == "tucker":
            return model.fill_defaults(context_rank=_CONTEXT_RANK)
        if self.context_rank:
            log.warning("model.context_rank has no effect with model.decomposition=cp.")
        return model.model_copy(update={"context_rank": None})

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        assert data.side_data.context_interactions is not None
        records = ContextRecords.of(data.side_data.context_interactions, data.side_data.context)
        objective = RatingObjective.linear(self.width, self.penalty, self.learning_rate, data.shape)
        trainer = TuckerTrainer(
            objective, self.context_rank or 0, self.context_reg, records, initializer, seed
        )
        return trainer.train(data, initializer, self.iterations, seed)

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Return each user's exact optimum. With the rest fixed, a prediction is linear in their row."""
        records, scaler = (
            side_data.context_interactions,
            Scaler(trained.shared["mean"], trained.shape.spread),
        )
        assert records is not None
        items = _vectors_of(map_blocks(lambda block: block.column_ids, records), trained)
        contexts = _context_vectors(map_blocks(lambda block: block.contexts, records), trained)
        core = _core(trained).transpose(0, 2, 1)
        return scaler.columns(
            map_blocks(self._solve_users, scaler.ratings(records), items, contexts, core, scaler)
        )

    def _solve_users(
        self, block: Block, items: Table, contexts: ContextVectors, core: np.ndarray, scaler: Scaler
    ) -> np.ndarray:
        matrix, solver, items = block.matrix, least_squares(self.penalty), items.lookup(block.column_ids)
        solved, ratings = np.zeros((len(matrix), self.width + 1), np.float32), matrix.data
        starts = np.unique(matrix.indptr[:-1] // _ENTRIES, return_index=True)[1]
        for first, last in pairwise([*starts, len(matrix)]):
            indptr = matrix.indptr[first : last + 1]
            at = slice(indptr[0], indptr[-1])
            in_context = rows_in_context(items.take(matrix.indices[at]), contexts[at], core)
            own = Csr(
                indptr - indptr[0], np.arange(len(in_context), dtype=np.int32), ratings[at], len(in_context)
            )
            rows = Rows(own, own.sizes, np.zeros(len(own), np.uint64))
            solved[first:last] = solver.update(
                rows, solved[first:last], scaler.rows(in_context), None
            ).factors
        return solved

    def scorer(self, trained: TrainedModel) -> Scorer:
        """Each user's context, where one is asked for, goes into their factors and bias."""

        def in_context(users: Table, contexts: ContextVectors, core: np.ndarray) -> Table:
            return rows_in_context(users, contexts[:], core) if "context" in users.columns else users

        def asked(users: Table) -> pa.Array:
            return users.columns.get("context", pa.array([], pa.string()))

        users = map_blocks(
            in_context,
            trained.users,
            _context_vectors(map_blocks(asked, trained.users), trained),
            _core(trained),
        )
        return super().scorer(replace(trained, users=users))

    def scores(
        self,
        trained: TrainedModel,
        users: Blocked[pa.Array],
        items: Blocked[pa.Array],
        contexts: Blocked[pa.Array] | None,
    ) -> Blocked[Scores]:
        base_scores = super().scorer(trained).score(users, items)
        if contexts is None:
            return base_scores
        sides = map_blocks(Table.select, trained.users, "factors"), users, _vectors_of(items, trained), items
        return map_blocks(
            _with_contexts, base_scores, *sides, _context_vectors(contexts, trained), _core(trained)
        )


def _core(trained: TrainedModel) -> np.ndarray:
    size = trained.model.width + 1
    return np.array(trained.shared["core"], np.float32).reshape(-1, size, size)


def _context_vectors(contexts: Blocked[pa.Array], trained: TrainedModel) -> Blocked[ContextVectors]:
    return ContextVectors.of(contexts, trained.context, trained.tables["contexts"])


def _vectors_of(items: Blocked[pa.Array], trained: TrainedModel) -> Blocked[Table]:
    return lookup(items, map_blocks(Table.select, trained.items, "factors", "bias"))


def _with_contexts(
    base_scores: Scores,
    users: Table,
    user_ids: pa.Array,
    items: Table,
    item_ids: pa.Array,
    contexts: ContextVectors,
    core: np.ndarray,
) -> Scores:
    """An unknown id has zero factors, so the context still acts on the other one."""
    scores = base_scores[0].copy()
    for first in range(0, len(scores), _ENTRIES):
        at = slice(first, first + _ENTRIES)
        added = context_term(users.lookup(user_ids[at])["factors"], contexts[at], core)
        scores[at] += (
            np.einsum("ij,ij->i", added[:, :-1], items.lookup(item_ids[at])["factors"]) + added[:, -1]
        )
    return scores, base_scores[1]
