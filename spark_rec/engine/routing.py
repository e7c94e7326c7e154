"""Routing, which sends each block only the rows that it uses from the blocks that own them.

In the example in `blocks`, block 0 has ratings of [i1, i3], and block 1 of [i2, i3]. Say that block 0 owns
the factors of [i1, i2], and block 1 those of [i3]. `plan_route` then gives each block this `RoutingTable`:

             owns      wants     send_indices      receive_indices
    block 0  [i1, i2]  [i1, i3]  {0: [0], 1: [1]}  {0: [0], 1: [1]}
    block 1  [i3]      [i2, i3]  {0: [0], 1: [0]}  {0: [0], 1: [1]}

Block 0 sends its row 1, which is i2, to block 1. Block 1 puts what comes from block 0 at position 0 of the
rows that it wants. The ids travel only once, while the route is planned, and each `fetch` moves bare rows. A
row goes to a block once, however many ratings there use it. Spark's ALS calls the send indices out-blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.ids import by_partition, find, merge
from spark_rec.engine.tables import Table, column_ids_of, ids_of
from spark_rec.kernels.lanes import aligned_rows
from spark_rec.kernels.sparse import copy_rows, tally

_Answers = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class RoutingTable:
    """The rows that one block sends and receives in a `fetch`."""

    block: int
    send_indices: dict[int, np.ndarray]
    """For each destination block, the positions of the owned rows that it wants."""
    receive_indices: dict[int, np.ndarray]
    """For each sending block, the positions of its rows among those that this block wants."""

    def send(self, rows: np.ndarray) -> dict[int, "SelectedRows"]:
        return {
            block: SelectedRows(rows, take)
            for block, take in self.send_indices.items()
            if block != self.block
        }

    def receive(self, owned: np.ndarray, inbox: dict[int, "SelectedRows"]) -> np.ndarray:
        shape = sum(map(len, self.receive_indices.values())), *owned.shape[1:]
        factors = owned.ndim == 2 and owned.dtype == np.float32
        rows = aligned_rows(*shape) if factors else np.empty(shape, owned.dtype)
        inbox = inbox | {self.block: SelectedRows(owned, self.send_indices[self.block])}
        for block, sent in inbox.items():
            copy_rows(_as_matrix(sent.source), sent.take, _as_matrix(rows), self.receive_indices[block])
        return rows

    def send_back(self, rows: np.ndarray) -> dict[int, "SelectedRows"]:
        return {block: SelectedRows(rows, positions) for block, positions in self.receive_indices.items()}


@dataclass(frozen=True)
class SelectedRows:
    """The rows `take` of `source`, which are copied only if they are pickled to leave the process."""

    source: np.ndarray
    take: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_rows, (self.copied(),)

    def copied(self) -> np.ndarray:
        return self.source.take(self.take, axis=0)


def _unpickle_rows(rows: np.ndarray) -> SelectedRows:
    return SelectedRows(rows, np.arange(len(rows), dtype=np.int32))


def _as_matrix(rows: np.ndarray) -> np.ndarray:
    return rows if rows.ndim == 2 else rows[:, None]


def plan_route(wanted: Blocked[pa.Array], owned: Blocked[pa.Array]) -> Blocked[RoutingTable]:
    """Return the routing tables for repeated calls of `fetch`. Every wanted id must be an owned id."""
    receive_indices = map_blocks(by_partition, wanted, wanted.engine.blocks)
    requested = exchange(map_blocks(_requests, wanted, receive_indices))
    send_indices = map_blocks(
        lambda requests, ids: {block: find(request, ids) for block, request in requests.items()},
        requested,
        owned,
    )
    return map_blocks(RoutingTable, wanted.engine.index(), send_indices, receive_indices)


def column_route(blocks: Blocked[Block], owners: Blocked[Table]) -> Blocked[RoutingTable]:
    """Plan the route that brings each block the rows of `owners` for its column ids."""
    return plan_route(column_ids_of(blocks), ids_of(owners))


def _requests(ids: pa.Array, groups: dict[int, np.ndarray]) -> dict[int, pa.Array]:
    return {block: ids.take(positions) for block, positions in groups.items()}


def fetch(route: Blocked[RoutingTable], rows: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
    """Return the rows of each block's wanted ids, in the order of those ids. This takes one round."""
    return map_blocks(RoutingTable.receive, route, rows, exchange(map_blocks(RoutingTable.send, route, rows)))


def add_back(
    route: Blocked[RoutingTable], rows: Blocked[np.ndarray], updates: Blocked[np.ndarray]
) -> Blocked[np.ndarray]:
    """Send `updates` back along the route, and return `rows` with them added in block order, in one round."""
    return map_blocks(_add_updates, route, rows, exchange(map_blocks(RoutingTable.send_back, route, updates)))


def _add_updates(routing: RoutingTable, rows: np.ndarray, inbox: dict[int, SelectedRows]) -> np.ndarray:
    rows = rows.copy()
    for block, selected in inbox.items():
        rows[routing.send_indices[block]] += selected.copied()
    return rows


def lookup(wanted: Blocked[pa.Array], table: Blocked[Table]) -> Blocked[Table]:
    """Return the table's rows for the wanted ids that it has, sorted. This needs no route, but two rounds."""
    blocks = wanted.engine.blocks
    requested = exchange(
        map_blocks(lambda ids: _requests(ids, by_partition(ids, blocks)), map_blocks(pc.unique, wanted))
    )
    return map_blocks(
        lambda inbox: Table.concat(list(inbox.values())).sorted(),
        exchange(map_blocks(_requested_rows, requested, table)),
    )


def _requested_rows(requests: dict[int, pa.Array], table: Table) -> dict[int, Table]:
    found = {block: find(request, table.ids) for block, request in requests.items()}
    return {block: table.take(rows[rows >= 0]) for block, rows in found.items()}


def filter_columns(blocks: Blocked[Block], ids: Blocked[pa.Array]) -> Blocked[Block]:
    """Return the blocks with only the columns in `ids`, each of which is given in its own block."""
    kept = lookup(column_ids_of(blocks), map_blocks(Table, ids))
    return map_blocks(lambda block, table: block.columns(table.ids), blocks, kept)


def sum_by_id(parts: Blocked[Table]) -> Blocked[Table]:
    """Send rows to the blocks of their ids and add them up there. A part holds an id at most once."""
    return map_blocks(_add_up, exchange(map_blocks(Table.split, parts, parts.engine.blocks)))


def _add_up(inbox: dict[int, Table]) -> Table:
    parts = list(inbox.values())
    ids, positions = merge([part.ids for part in parts])
    sums = {
        name: np.zeros((len(ids), *column.shape[1:]), column.dtype)
        for name, column in parts[0].columns.items()
    }
    for part, rows in zip(parts, positions, strict=True):
        for name, column in sums.items():
            column[rows] += part[name]
    return Table(ids, sums)


def column_counts(blocks: Blocked[Block], name: str) -> Blocked[Table]:
    """Count each column's entries over all blocks, and return the counts as the column `name` of a table."""
    return sum_by_id(map_blocks(_count_columns, blocks, name))


def _count_columns(block: Block, name: str) -> Table:
    return Table(block.column_ids, {name: tally(block.matrix.indices, block.matrix.width)})


def score_on_owner(
    answer: Callable[[Blocked[pa.Array], Blocked[pa.Array]], Blocked[Any]],
    firsts: Blocked[pa.Array],
    seconds: Blocked[pa.Array],
) -> Blocked[Any]:
    """Send pairs to the blocks of their first ids, call `answer` there, and bring its arrays back.

    This takes two rounds more than `answer` does.
    """
    groups = map_blocks(by_partition, firsts, firsts.engine.blocks)
    inbox = exchange(map_blocks(_send_pairs, firsts, seconds, groups))
    answers = answer(map_blocks(_received, inbox, 0), map_blocks(_received, inbox, 1))
    return map_blocks(_in_original_order, groups, exchange(map_blocks(_send_answers, inbox, answers)))


def _send_pairs(firsts: pa.Array, seconds: pa.Array, groups: dict[int, np.ndarray]) -> dict[int, Any]:
    return {block: (firsts.take(positions), seconds.take(positions)) for block, positions in groups.items()}


def _received(inbox: dict[int, Any], side: int) -> pa.Array:
    return pa.concat_arrays([pairs[side] for pairs in inbox.values()])


def _send_answers(inbox: dict[int, Any], answers: _Answers) -> dict[int, _Answers]:
    bounds = np.cumsum([len(firsts) for firsts, _ in inbox.values()])[:-1]
    return dict(zip(inbox, zip(*(np.split(array, bounds) for array in answers), strict=True), strict=True))


def _in_original_order(groups: dict[int, np.ndarray], inbox: dict[int, _Answers]) -> _Answers:
    order = np.argsort(np.concatenate([groups[block] for block in inbox]))
    return tuple(np.concatenate(parts)[order] for parts in zip(*inbox.values(), strict=True))
