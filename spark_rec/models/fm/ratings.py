"""The half-steps on the users, on the items and on the values of each context column.

Without contexts these are the engine's own. With them, all three parties to a rating meet in its user's
block, where its moments are summed for whichever party is to move. Sums for items and for context values
then travel to their homes. A rating has at most one value of a column, so a whole column moves at once.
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
from spark_rec.kernels.least_squares.context_normal_equations import ContextMoments, joined, meeting_slices
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.problems import Problem, drawn, solve_side
from spark_rec.models.fm.inputs import FMInputs, FMInteractions, FMParameters

_FEWEST_ROWS = 1024  # that a tile may hold under any memory budget


class Ratings(Protocol):
    """Each step holds the other `rows` still, and gives what its problem solves."""

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        """Also each block's squared errors."""

    def items(self, problem: Blocked[Problem], rows: FMParameters) -> Blocked[np.ndarray]: ...

    def context_values(self, problem: Blocked[Problem], rows: FMParameters) -> Blocked[np.ndarray]:
        """Only the draws."""


def lay_out(inputs: FMInputs) -> Ratings:
    if inputs.records.values.fields:
        return Situated.of(inputs)
    return Plain(*inputs.data.sides(inputs.records.blocks, inputs.rank))


@dataclass(frozen=True)
class Plain:
    user_side: Side
    item_side: Side

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        return solve_side(self.user_side, problem, rows.items)

    def items(self, problem: Blocked[Any], rows: FMParameters) -> Blocked[np.ndarray]:
        return solve_side(self.item_side, problem, rows.users)[0]

    def context_values(self, problem: Blocked[Problem], rows: FMParameters) -> Blocked[np.ndarray]:
        return rows.context_values


class _Tile(NamedTuple):
    """Rows that move together: those of one field, or as many of them as a task has room for moments."""

    groups: Blocked[Csr]
    """The ratings of each such row that a block has, or for values, the contexts if those are pooled."""
    route: Blocked[RoutingTable]
    at: Blocked[np.ndarray]
    """Where the rows stand at home."""


@dataclass(frozen=True)
class Situated:
    records: FMInteractions
    meetings: Blocked[ContextMoments]
    route: Blocked[RoutingTable]
    """Of the items."""
    item_tiles: list[_Tile]
    value_tiles: list[_Tile]
    by_context: Blocked[Csr | None]
    """The ratings of each context, in a block that pools them."""

    @classmethod
    def of(cls, inputs: FMInputs) -> "Situated":
        data, records, values = inputs.data, inputs.records, inputs.records.values
        room = max(data.engine.rows_that_fit((inputs.rank + 2 + LANES) ** 2), _FEWEST_ROWS)
        rated, items = map_blocks(lambda block: block.column_ids, records.blocks), ids_of(data.items)
        by_item = map_blocks(lambda block: _grouped(block.matrix.indices, block.matrix.width), records.blocks)
        by_context = map_blocks(_by_context, values.matrix, records.contexts, inputs.rank)
        by_value = map_blocks(_by_value, values.matrix, records.contexts, by_context)
        item_tiles = _tiles(by_item, rated, items, None, math.ceil(data.shape.items / room))
        value_tiles = [
            tile
            for field, count in values.fields.items()
            for tile in _tiles(
                by_value, values.ids, ids_of(values.vocabulary), field, math.ceil(count / room)
            )
        ]
        del by_item, by_value
        meetings, route = map_blocks(meetings_of, records.blocks, records.contexts), plan_route(rated, items)
        data.engine.checkpoint()
        return cls(records, meetings, route, item_tiles, value_tiles, by_context)

    def users(self, problem: Blocked[Any], rows: FMParameters) -> tuple[Blocked[np.ndarray], Blocked[float]]:
        items, contexts = fetch(self.route, rows.items), self.records.values.describe(rows.context_values)
        solved = map_blocks(solve_users, problem, self.records.blocks, self.meetings, items, contexts)
        return map_blocks(lambda part: part.factors, solved), map_blocks(
            lambda part: part.losses.sum(), solved
        )

    def items(self, problem: Blocked[Problem], rows: FMParameters) -> Blocked[np.ndarray]:
        contexts = self.records.values.describe(rows.context_values)
        absent = map_blocks(
            lambda block, own: _absent(block.matrix.width, own), self.records.blocks, rows.items
        )
        both = map_blocks(lambda own: np.hstack([own, own]), rows.items)
        for tile in self.item_tiles:
            parts = map_blocks(_moments, tile.groups, self.meetings, rows.users, absent, contexts)
            both = map_blocks(_put, both, tile.at, _solved(tile, problem, parts))
            del parts
            if tile is not self.item_tiles[-1]:
                both.engine.checkpoint()
        return both

    def context_values(self, problem: Blocked[Problem], rows: FMParameters) -> Blocked[np.ndarray]:
        items, values = fetch(self.route, rows.items), rows.context_values
        pooled = map_blocks(_pooled, self.by_context, self.meetings, rows.users, items)
        for tile in self.value_tiles:
            rest = self.records.values.describe(map_blocks(_put, values, tile.at, 0))
            parts = map_blocks(_value_moments, tile.groups, pooled, self.meetings, rows.users, items, rest)
            values = map_blocks(_put, values, tile.at, map_blocks(drawn, _solved(tile, problem, parts)))
        return values


def _solved(tile: _Tile, problem: Blocked[Problem], parts: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
    nothing = map_blocks(lambda at, part: np.zeros((len(at), *part.shape[1:]), np.float32), tile.at, parts)
    sums = add_back(tile.route, nothing, parts)
    return map_blocks(lambda posed, at, moments: posed[at].solve([moments]).factors, problem, tile.at, sums)


def meetings_of(block: Block, contexts: np.ndarray) -> ContextMoments:
    matrix = block.matrix
    return ContextMoments(np.column_stack([matrix.entry_rows(), matrix.indices, contexts]), matrix.data)


def solve_users(
    problem: Any, block: Block, meetings: ContextMoments, items: np.ndarray, contexts: np.ndarray
) -> Any:
    count = len(meetings.values)
    groups = Csr(block.matrix.indptr, np.arange(count, dtype=np.int32), None, count)
    return problem.solve(meeting_slices(groups, meetings, (_absent(len(groups), items), items, contexts)))


def _absent(count: int, like: np.ndarray) -> np.ndarray:
    """Rows that leave a party out of the score."""
    return np.zeros((count, like.shape[1]), np.float32)


def _grouped(codes: np.ndarray, count: int) -> Csr:
    """The ratings that have each code."""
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


def _moments(groups: Csr, meetings: ContextMoments, *parties: np.ndarray) -> np.ndarray:
    """Without their padding, for travel."""
    size = parties[0].shape[1] + 1
    return np.concatenate([part[:, :size, :size] for part in meeting_slices(groups, meetings, parties)])


def _pooled(
    by_context: Csr | None, meetings: ContextMoments, users: np.ndarray, items: np.ndarray
) -> np.ndarray | None:
    if by_context is None:
        return None
    return _moments(by_context, meetings, users, items, _absent(len(by_context), users))


def _value_moments(
    groups: Csr, pooled: np.ndarray | None, meetings: ContextMoments, *parties: np.ndarray
) -> np.ndarray:
    """The last of the `parties` is what the other columns add to each context."""
    if pooled is None:
        return _moments(groups, meetings, *parties)
    by_context = joined(pooled, parties[-1]).reshape(len(pooled), -1)
    return times(groups, by_context).reshape(len(groups), *pooled.shape[1:])


def _put(rows: np.ndarray, at: np.ndarray, new: np.ndarray | float) -> np.ndarray:
    rows = rows.copy()
    rows[at] = new
    return rows
