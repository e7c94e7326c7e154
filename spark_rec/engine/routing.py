"""Bringing each block the rows that it uses from the blocks where they live, and no others."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.ids import by_partition, find, merge
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.lanes import aligned_rows
from spark_rec.kernels.sparse import copy_rows


@dataclass(frozen=True)
class RoutingTable:
    """One block's share of a route."""

    block: int
    send_indices: dict[int, np.ndarray]
    """For each block that asks, which of this block's rows it wants."""
    receive_indices: dict[int, np.ndarray]
    """For each block that answers, where its rows go among those that this block wants."""

    def send(self, rows: np.ndarray) -> dict[int, "SelectedRows"]:
        return {
            block: SelectedRows(rows, take)
            for block, take in self.send_indices.items()
            if block != self.block
        }

    def receive(self, own: np.ndarray, inbox: dict[int, "SelectedRows"]) -> np.ndarray:
        shape = sum(map(len, self.receive_indices.values())), *own.shape[1:]
        factors = own.ndim == 2 and own.dtype == np.float32
        rows = aligned_rows(*shape) if factors else np.empty(shape, own.dtype)
        for block, picked in (inbox | {self.block: SelectedRows(own, self.send_indices[self.block])}).items():
            copy_rows(_as_matrix(picked.source), picked.take, _as_matrix(rows), self.receive_indices[block])
        return rows

    def send_back(self, rows: np.ndarray) -> dict[int, "SelectedRows"]:
        return {block: SelectedRows(rows, put) for block, put in self.receive_indices.items()}


@dataclass(frozen=True)
class SelectedRows:
    """Rows that are copied out only if they leave the process."""

    source: np.ndarray
    take: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return _all_of, (self.copied(),)

    def copied(self) -> np.ndarray:
        return self.source.take(self.take, axis=0)


def _all_of(rows: np.ndarray) -> SelectedRows:
    return SelectedRows(rows, np.arange(len(rows), dtype=np.int32))


def _as_matrix(rows: np.ndarray) -> np.ndarray:
    return rows if rows.ndim == 2 else rows[:, None]


def plan_route(wanted: Blocked[pa.Array], owned: Blocked[pa.Array]) -> Blocked[RoutingTable]:
    """For fetching again and again. Every wanted id must be among the owned ids of its block."""
    receive_indices = map_blocks(by_partition, wanted, wanted.engine.blocks)
    asked = exchange(map_blocks(_ask, wanted, receive_indices))
    send_indices = map_blocks(
        lambda asks, ids: {block: find(ask, ids) for block, ask in asks.items()}, asked, owned
    )
    return map_blocks(RoutingTable, wanted.engine.index(), send_indices, receive_indices)


def column_route(blocks: Blocked[Block], owners: Blocked[Table]) -> Blocked[RoutingTable]:
    """`plan_route` for the ids of each block's columns."""
    return plan_route(map_blocks(attrgetter("column_ids"), blocks), ids_of(owners))


def _ask(ids: pa.Array, places: dict[int, np.ndarray]) -> dict[int, pa.Array]:
    return {block: ids.take(positions) for block, positions in places.items()}


def fetch(route: Blocked[RoutingTable], rows: Blocked[np.ndarray]) -> Blocked[np.ndarray]:
    """The rows of each block's wanted ids, in their order. Costs one round."""
    return map_blocks(RoutingTable.receive, route, rows, exchange(map_blocks(RoutingTable.send, route, rows)))


def add_back(
    route: Blocked[RoutingTable], rows: Blocked[np.ndarray], updates: Blocked[np.ndarray]
) -> Blocked[np.ndarray]:
    """The reverse of `fetch`: `rows` plus the updates to each wanted id, in block order. One round."""
    return map_blocks(_add_updates, route, rows, exchange(map_blocks(RoutingTable.send_back, route, updates)))


def _add_updates(stops: RoutingTable, rows: np.ndarray, inbox: dict[int, SelectedRows]) -> np.ndarray:
    rows = rows.copy()
    for block, picked in inbox.items():
        rows[stops.send_indices[block]] += picked.copied()
    return rows


def lookup(wanted: Blocked[pa.Array], table: Blocked[Table]) -> Blocked[Table]:
    """For fetching once: the table's rows for those of the wanted ids that it has, sorted. Two rounds."""
    blocks = wanted.engine.blocks
    asked = exchange(
        map_blocks(lambda ids: _ask(ids, by_partition(ids, blocks)), map_blocks(pc.unique, wanted))
    )
    return map_blocks(
        lambda inbox: Table.concat(list(inbox.values())).sorted(), exchange(map_blocks(_answer, asked, table))
    )


def _answer(asks: dict[int, pa.Array], table: Table) -> dict[int, Table]:
    found = {block: find(ask, table.ids) for block, ask in asks.items()}
    return {block: table.take(rows[rows >= 0]) for block, rows in found.items()}


def sum_by_id(parts: Blocked[Table]) -> Blocked[Table]:
    """Send rows to the blocks of their ids and add them up there. A part holds an id at most once."""
    return map_blocks(_add_up, exchange(map_blocks(Table.split, parts, parts.engine.blocks)))


def _add_up(inbox: dict[int, Table]) -> Table:
    parts = list(inbox.values())
    ids, places = merge([part.ids for part in parts])
    sums = {
        name: np.zeros((len(ids), *column.shape[1:]), column.dtype)
        for name, column in parts[0].columns.items()
    }
    for part, place in zip(parts, places, strict=True):
        for name, column in sums.items():
            column[place] += part[name]
    return Table(ids, sums)
