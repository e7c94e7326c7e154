"""The half-steps on the users, on the items and on the values of each context column.

Without contexts these are the engine's own. With them, a rating's item and context rows are fetched to its
user's block, where its moments are summed. The sums for items and for context values are then sent to the
blocks that own those. A rating has at most one value of a column, so a whole column is solved at once.
Where a block has few distinct contexts, their moments are summed once and serve every column.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from spark_rec.dataset.features import fields_of
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Side
from spark_rec.engine.ids import keys_of
from spark_rec.engine.routing import RoutingTable, add_back, fetch, plan_route
from spark_rec.engine.tables import ids_of
from spark_rec.kernels.hashing import mix
from spark_rec.kernels.lanes import LANES
from spark_rec.kernels.least_squares.context_normal_equations import (
    ContextMoments,
    context_moment_slices,
    joined,
)
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.row_problems import RidgeProblem, draws_of, solve_side
from spark_rec.models.fm.inputs import ContextRecords, FMInputs, FMParameters

_MIN_TILE_ROWS = 1024  # A tile may hold this many under any memory budget.


class HalfSteps(Protocol):
    """Each step holds the other `rows` fixed, and returns the solution of its problem."""

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        """Return the users' solutions and each block's squared errors."""

    def items(self, problem: Blocked[RidgeProblem], rows: FMParameters) -> Blocked[np.ndarray]: ...

    def context_values(self, problem: Blocked[RidgeProblem], rows: FMParameters) -> Blocked[np.ndarray]:
        """Return the context values' draws, without their optima."""


def plan_half_steps(inputs: FMInputs) -> HalfSteps:
    if inputs.records.values.fields:
        return ContextHalfSteps.of(inputs)
    return MatrixHalfSteps(*inputs.data.sides(inputs.records.blocks, inputs.rank))


@dataclass(frozen=True)
class MatrixHalfSteps:
    user_side: Side
    item_side: Side

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        return solve_side(self.user_side, problem, rows.items)

    def items(self, problem: Blocked[Any], rows: FMParameters) -> Blocked[np.ndarray]:
        return solve_side(self.item_side, problem, rows.users)[0]

    def context_values(self, problem: Blocked[RidgeProblem], rows: FMParameters) -> Blocked[np.ndarray]:
        return rows.context_values


class _Tile(NamedTuple):
    """Rows that are solved together: one field's, or as many of them as a task can hold moments for."""

    groups: Blocked[Csr]
    """The ratings of each such row that a block has, or for values, the contexts if those are pooled."""
    route: Blocked[RoutingTable]
    at: Blocked[np.ndarray]
    """The rows' positions in the blocks that own them."""


@dataclass(frozen=True)
class ContextHalfSteps:
    records: ContextRecords
    triples: Blocked[ContextMoments]
    route: Blocked[RoutingTable]
    """The route of the rated items."""
    item_tiles: list[_Tile]
    value_tiles: list[_Tile]
    by_context: Blocked[Csr | None]
    """The ratings of each context, in a block that pools them."""

    @classmethod
    def of(cls, inputs: FMInputs) -> "ContextHalfSteps":
        data, records, values = inputs.data, inputs.records, inputs.records.values
        capacity = max(data.engine.rows_that_fit((inputs.rank + 2 + LANES) ** 2), _MIN_TILE_ROWS)
        rated, items = map_blocks(lambda block: block.column_ids, records.blocks), ids_of(data.items)
        by_item = map_blocks(lambda block: _grouped(block.matrix.indices, block.matrix.width), records.blocks)
        by_context = map_blocks(_by_context, values.matrix, records.contexts, inputs.rank)
        by_value = map_blocks(_by_value, values.matrix, records.contexts, by_context)
        item_tiles = _tiles(by_item, rated, items, None, math.ceil(data.shape.items / capacity))
        value_tiles = [
            tile
            for field, count in values.fields.items()
            for tile in _tiles(
                by_value, values.ids, ids_of(values.vocabulary), field, math.ceil(count / capacity)
            )
        ]
        del by_item, by_value
        triples, route = (
            map_blocks(rating_triples, records.blocks, records.contexts),
            plan_route(rated, items),
        )
        data.engine.checkpoint()
        return cls(records, triples, route, item_tiles, value_tiles, by_context)

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        items, contexts = fetch(self.route, rows.items), self.records.values.describe(rows.context_values)
        solved = map_blocks(solve_users, problem, self.records.blocks, self.triples, items, contexts)
        return map_blocks(lambda part: part.factors, solved), map_blocks(
            lambda part: part.losses.sum(), solved
        )

    def items(self, problem: Blocked[RidgeProblem], rows: FMParameters) -> Blocked[np.ndarray]:
        contexts = self.records.values.describe(rows.context_values)
        no_items = map_blocks(
            lambda block, own: _zero_rows(block.matrix.width, own), self.records.blocks, rows.items
        )
        both = map_blocks(lambda own: np.hstack([own, own]), rows.items)
        for tile in self.item_tiles:
            parts = map_blocks(_moments, tile.groups, self.triples, rows.users, no_items, contexts)
            both = map_blocks(_put, both, tile.at, _solved(tile, problem, parts))
            del parts
            if tile is not self.item_tiles[-1]:
                both.engine.checkpoint()
        return both

    def context_values(self, problem: Blocked[RidgeProblem], rows: FMParameters) -> Blocked[np.ndarray]:
        items, values = fetch(self.route, rows.items), rows.context_values
        pooled = map_blocks(_pooled, self.by_context, self.triples, rows.users, items)
        for tile in self.value_tiles:
            rest = self.records.values.describe(map_blocks(_put, values, tile.at, 0))
            parts = map_blocks(_value_moments, tile.groups, pooled, self.triples, rows.users, items, rest)
            values = map_blocks(_put, values, tile.at, map_blocks(draws_of, _solved(tile, problem, parts)))
        return values


def _solved(tile: _Tile, problem: Blocked[RidgeProblem], parts: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
    nothing = map_blocks(lambda at, part: np.zeros((len(at), *part.shape[1:]), np.float32), tile.at, parts)
    sums = add_back(tile.route, nothing, parts)
    return map_blocks(lambda whole, at, moments: whole[at].solve([moments]).factors, problem, tile.at, sums)


def rating_triples(block: Block, contexts: np.ndarray) -> ContextMoments:
    matrix = block.matrix
    return ContextMoments(np.column_stack([matrix.entry_rows(), matrix.indices, contexts]), matrix.data)


def solve_users(
    problem: Any, block: Block, triples: ContextMoments, items: np.ndarray, contexts: np.ndarray
) -> Any:
    count = len(triples.values)
    groups = Csr(block.matrix.indptr, np.arange(count, dtype=np.int32), None, count)
    return problem.solve(
        context_moment_slices(groups, triples, (_zero_rows(len(groups), items), items, contexts))
    )


def _zero_rows(count: int, like: np.ndarray) -> np.ndarray:
    """Return rows that leave the user, the item or the context out of the score."""
    return np.zeros((count, like.shape[1]), np.float32)


def _grouped(codes: np.ndarray, count: int) -> Csr:
    """Return the ratings that have each code."""
    return Csr(np.arange(len(codes) + 1), codes, None, count).transposed()


def _by_context(values: Csr, contexts: np.ndarray, rank: int) -> Csr | None:
    """Pooling pays where the contexts' moments are fewer numbers than the ratings."""
    return _grouped(contexts, len(values)) if len(values) * (rank + 2) ** 2 < len(contexts) else None


def _by_value(values: Csr, contexts: np.ndarray, by_context: Csr | None) -> Csr:
    return (values.take(contexts) if by_context is None else values).transposed()


def _tiles(
    groups: Blocked[Csr], used: Blocked[pa.Array], owned: Blocked[pa.Array], field: str | None, count: int
) -> list[_Tile]:
    def members(tile: int) -> Callable[[pa.Array], np.ndarray]:
        def among(ids: pa.Array) -> np.ndarray:
            keep = mix(keys_of(ids)) % np.uint64(count) == tile
            return np.flatnonzero(keep if field is None else keep & (np.asarray(fields_of(ids)) == field))

        return among

    tiles = []
    for among in map(members, range(count)):
        here, at = map_blocks(among, used), map_blocks(among, owned)
        route = plan_route(map_blocks(pa.Array.take, used, here), map_blocks(pa.Array.take, owned, at))
        tiles.append(_Tile(map_blocks(Csr.take, groups, here), route, at))
    return tiles


def _moments(groups: Csr, triples: ContextMoments, *tables: np.ndarray) -> np.ndarray:
    """Return the moments of each group, without the padding that would make them larger to send."""
    size = tables[0].shape[1] + 1
    return np.concatenate([part[:, :size, :size] for part in context_moment_slices(groups, triples, tables)])


def _pooled(
    by_context: Csr | None, triples: ContextMoments, users: np.ndarray, items: np.ndarray
) -> np.ndarray | None:
    if by_context is None:
        return None
    return _moments(by_context, triples, users, items, _zero_rows(len(by_context), users))


def _value_moments(
    groups: Csr, pooled: np.ndarray | None, triples: ContextMoments, *tables: np.ndarray
) -> np.ndarray:
    """The last of the `tables` is what the other columns add to each context."""
    if pooled is None:
        return _moments(groups, triples, *tables)
    by_context = joined(pooled, tables[-1]).reshape(len(pooled), -1)
    return times(groups, by_context).reshape(len(groups), *pooled.shape[1:])


def _put(rows: np.ndarray, at: np.ndarray, new: np.ndarray | float) -> np.ndarray:
    rows = rows.copy()
    rows[at] = new
    return rows
