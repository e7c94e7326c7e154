"""The SGD pass: user blocks stay in place, and the items' rows are sent to them a group at a time.

The items fall into as many groups as there are strata. In the stratum with shift s, block b trains on its
entries in group (b + s) mod strata, so that an epoch covers every entry once:

                 shift 0    shift 1
    block 0      group 0    group 1
    block 1      group 1    group 0

With no more blocks than strata, no two blocks hold the same row, and the pass equals serial SGD in the same
order (Gemulla et al., "Large-Scale Matrix Factorization with Distributed Stochastic Gradient Descent", KDD
2011). Further blocks share groups, and their changes merge (`merging.py`). A stratum costs two rounds, out
and back, so an epoch costs at most `2 * MAX_STRATA` rounds, however many blocks there are.

A pointwise model's groups are the blocks where the items live, and a block gets only the rows that it uses.
A pairwise model's groups are drawn again in every epoch, so that all items get compared, and a block also
gets negatives: the whole group, or a random part of it where the whole would not fit.

    strata = Strata.of(data.history, ids_of(data.items))
    for epoch in ...:
        users, items, loss = sgd_pass(strata, step, users, items, seed, epoch)
"""

import math
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, exchange, map_blocks, sum_of
from spark_rec.engine.ids import keys_of
from spark_rec.engine.merging import LocalUpdate, UpdateMessage, merge_updates
from spark_rec.engine.routing import RoutingTable, SelectedRows, plan_route
from spark_rec.kernels.columns import keep_columns
from spark_rec.kernels.hashing import mix
from spark_rec.kernels.lanes import aligned_rows
from spark_rec.kernels.sparse import Csr, copy_rows, tally

MAX_STRATA = 4
_MIN_NEGATIVES = 4096  # A block may hold this many under any memory budget.


@dataclass(frozen=True)
class SGDBatch:
    """The data that one block trains on in one stratum."""

    matrix: Csr
    """A row for each of the block's users, with the entries in this group. Columns index `items`."""
    items: np.ndarray
    """The items' rows, as float32 and aligned to a cache line. The step may change them in place."""
    negatives: np.ndarray
    """The positions in `items` of a uniform sample of the catalog. It is empty for a pointwise model."""
    seed: int
    """63 random bits that follow from the seed, the epoch, the stratum and the block."""


class SGDStep(Protocol):
    """A model's updates for one batch."""

    def __call__(self, batch: SGDBatch, users: Any, /, *arguments: Any) -> tuple[Any, LocalUpdate, Any]:
        """Return the users' new state, the updated items and a loss to sum. Leave `users` unchanged."""


@dataclass(frozen=True)
class _ItemGroups:
    """One division of the items into groups."""

    blocks: int
    count: int
    salts: tuple[int, ...] = ()
    """The salts of a random division. Without any, an item's group follows from its block."""
    stride: int = 0
    """A block gets one in so many of a group's rows as negatives, or none with 0."""

    def of(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's group, and which part of the group's negatives it is in."""
        drawn = mix(keys, *self.salts) if self.salts else keys % np.uint64(self.blocks)
        part, group = np.divmod(drawn, np.uint64(self.count))
        return group, part % np.uint64(max(self.stride, 1))


_Entries = tuple[Csr, dict[int, np.ndarray]]
"""A block's entries in one stratum, and which of their columns the rows from each block fill."""


@dataclass(frozen=True)
class _BlockLayout:
    """One block's entries, the hashes of its item ids, and its routing table."""

    block: int
    entries: Csr | list[_Entries]
    """The whole matrix if the groups change in each epoch, and otherwise one part for each shift."""
    column_keys: np.ndarray
    item_keys: np.ndarray
    routing: RoutingTable


@dataclass(frozen=True)
class _SendPlan:
    """Which of a block's own items go to each other block in one stratum."""

    send_indices: dict[int, np.ndarray]
    """The rows that the other block has entries for, then those that are only negatives."""
    negatives: dict[int, np.ndarray]
    """The positions in `send_indices` of the negatives."""


@dataclass(frozen=True)
class Strata:
    """Blocks of users, laid out for SGD passes."""

    count: int
    stride: int
    """This is the `stride` of `_ItemGroups`, and 0 for a pointwise model."""
    layouts: Blocked[_BlockLayout]

    @staticmethod
    def of(by_user: Blocked[Block], item_ids: Blocked[pa.Array], max_strata: int = MAX_STRATA) -> "Strata":
        """Lay out the strata of a pointwise model, and checkpoint. `item_ids` name the items' rows."""
        engine = by_user.engine
        groups = _ItemGroups(engine.blocks, min(engine.blocks, max_strata))
        layouts = map_blocks(_split_by_stratum, _block_layouts(by_user, item_ids), groups)
        engine.checkpoint()
        return Strata(groups.count, 0, layouts)

    @staticmethod
    def pairwise(by_user: Blocked[Block], item_ids: Blocked[pa.Array], items: int, width: int) -> "Strata":
        """Lay out strata that draw negatives from `items` rows of `width` numbers, and checkpoint."""
        engine = by_user.engine
        count, layouts = min(engine.blocks, MAX_STRATA), _block_layouts(by_user, item_ids)
        capacity = max(engine.rows_that_fit(width), _MIN_NEGATIVES)
        engine.checkpoint()
        return Strata(count, max(1, math.ceil(items / count / capacity)), layouts)


def sgd_pass(
    strata: Strata,
    step: SGDStep,
    users: Blocked[Any],
    items: Blocked[np.ndarray],
    seed: int,
    epoch: int,
    *arguments: Any,
) -> tuple[Blocked[Any], Blocked[np.ndarray], Blocked[Any]]:
    """Run one epoch, and return the users' new state, the items' new rows and each block's loss.

    `users` is whatever the step keeps in a block. `items` is a float32 matrix in the order of the items' ids,
    with the factors, the bias and any optimizer state. The `arguments` are passed on to the step.
    """
    blocks, layouts, losses = items.engine.blocks, strata.layouts, []
    groups = _ItemGroups(blocks, strata.count, (seed, epoch) if strata.stride else (), strata.stride)
    for shift in map(int, np.argsort(mix(np.arange(strata.count, dtype=np.uint64), seed, epoch))):
        local = blocks == 1 or (blocks == strata.count and not strata.stride and not shift)
        outboxes = map_blocks(_send_items, layouts, groups, shift, items)
        inboxes = outboxes if local else exchange(outboxes)
        results = map_blocks(
            _run_step, step, layouts, groups, shift, (seed, epoch), inboxes, users, *arguments
        )
        users, updates, loss = (map_blocks(itemgetter(at), results) for at in range(3))
        items = map_blocks(
            _merge_items, layouts, groups, shift, items, updates if local else exchange(updates)
        )
        losses.append(loss)
    return users, items, map_blocks(lambda *parts: sum_of(parts), *losses)


def with_entry_positions(block: Block) -> Block:
    """Store each entry's position in the bits of its value, so that a step can look up more about it."""
    positions = np.arange(len(block.matrix.indices), dtype=np.int32).view(np.float32)
    return Block(block.ids, block.column_ids, replace(block.matrix, values=positions))


def _block_layouts(by_user: Blocked[Block], item_ids: Blocked[pa.Array]) -> Blocked[_BlockLayout]:
    def layout(index: int, block: Block, ids: pa.Array, routing: RoutingTable) -> _BlockLayout:
        return _BlockLayout(index, block.matrix, keys_of(block.column_ids), keys_of(ids), routing)

    def used(block: Block) -> Block:
        keep = tally(block.matrix.indices, block.matrix.width) > 0
        return Block(block.ids, block.column_ids.filter(keep), keep_columns(block.matrix, keep))

    by_user = map_blocks(used, by_user)
    route = plan_route(map_blocks(lambda block: block.column_ids, by_user), item_ids)
    return map_blocks(layout, by_user.engine.index(), by_user, item_ids, route)


def _split_by_stratum(layout: _BlockLayout, groups: _ItemGroups) -> _BlockLayout:
    return replace(layout, entries=[_entries(layout, groups, shift) for shift in range(groups.count)])


def _entries(layout: _BlockLayout, groups: _ItemGroups, shift: int) -> _Entries:
    if isinstance(layout.entries, list):
        return layout.entries[shift]
    keep = groups.of(layout.column_keys)[0] == (layout.block + shift) % groups.count
    positions = np.cumsum(keep, dtype=np.int32) - 1
    receive_indices = {
        sender: positions[indices[keep[indices]]]
        for sender, indices in layout.routing.receive_indices.items()
    }
    return keep_columns(layout.entries, keep), receive_indices


def _send_plan(layout: _BlockLayout, groups: _ItemGroups, shift: int) -> _SendPlan:
    (group, part), plan = groups.of(layout.item_keys), _SendPlan({}, {})
    for block, used in layout.routing.send_indices.items():
        wanted = (block + shift) % groups.count
        if groups.stride:
            used = used[group[used] == wanted]
            drawn = (group == wanted) & (part == block // groups.count % groups.stride)
            unused = drawn.copy()
            unused[used] = False
            plan.send_indices[block] = np.concatenate([used, np.flatnonzero(unused)], dtype=np.int32)
            plan.negatives[block] = np.flatnonzero(drawn[plan.send_indices[block]]).astype(np.int32)
        elif layout.block % groups.count == wanted:
            plan.send_indices[block], plan.negatives[block] = used, used[:0]
    return plan


def _send_items(
    layout: _BlockLayout, groups: _ItemGroups, shift: int, items: np.ndarray
) -> dict[int, tuple[SelectedRows, np.ndarray]]:
    plan = _send_plan(layout, groups, shift)
    return {
        block: (SelectedRows(items, take), plan.negatives[block]) for block, take in plan.send_indices.items()
    }


def _run_step(
    step: SGDStep,
    layout: _BlockLayout,
    groups: _ItemGroups,
    shift: int,
    salts: tuple[int, ...],
    inbox: dict[int, tuple[SelectedRows, np.ndarray]],
    users: Any,
    *arguments: Any,
) -> tuple[Any, dict[int, UpdateMessage], Any]:
    matrix, receive_indices = _entries(layout, groups, shift)
    positions, count = {}, matrix.width
    for sender, (selected, _) in inbox.items():
        unused = len(selected.take) - len(receive_indices[sender])
        positions[sender] = np.concatenate(
            [receive_indices[sender], np.arange(count, count + unused)], dtype=np.int32
        )
        count += unused
    items = aligned_rows(count, next(iter(inbox.values()))[0].source.shape[1])
    for sender, (selected, _) in inbox.items():
        copy_rows(selected.source, selected.take, items, positions[sender])
    negatives = np.sort(np.concatenate([positions[sender][drawn] for sender, (_, drawn) in inbox.items()]))
    seed = int(mix(np.array([layout.block], np.uint64), *salts, shift)[0]) >> 1
    batch = SGDBatch(replace(matrix, width=count), items, negatives, seed)
    users, update, loss = step(batch, users, *arguments)
    return users, {sender: update.select(rows) for sender, rows in positions.items()}, loss


def _merge_items(
    layout: _BlockLayout, groups: _ItemGroups, shift: int, items: np.ndarray, inbox: dict[int, UpdateMessage]
) -> np.ndarray:
    return merge_updates(items, _send_plan(layout, groups, shift).send_indices, inbox)
