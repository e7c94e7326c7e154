"""The SGD pass: user blocks stay, and the items' rows visit them a group at a time.

The items fall into as many groups as there are strata. In the stratum with shift s, block b trains on its
entries in group (b + s) mod strata, so that an epoch covers every entry once:

                 shift 0    shift 1
    block 0      group 0    group 1
    block 1      group 1    group 0

With no more blocks than strata, no two blocks hold the same row, and the pass equals serial SGD in the same
order (Gemulla et al., "Large-Scale Matrix Factorization with Distributed Stochastic Gradient Descent", KDD
2011). Further blocks share groups, and their changes merge (`merging.py`). A stratum costs two rounds, out
and home, so an epoch costs at most `2 * MOST_STRATA` however many blocks there are.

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
from spark_rec.engine.merging import Moved, Returned, merged
from spark_rec.engine.routing import RoutingTable, SelectedRows, plan_route
from spark_rec.kernels.columns import keep_columns
from spark_rec.kernels.hashing import mix
from spark_rec.kernels.lanes import aligned_rows
from spark_rec.kernels.sparse import Csr, copy_rows, tally

MOST_STRATA = 4
_FEWEST_NEGATIVES = 4096  # that a block may hold under any memory budget


@dataclass(frozen=True)
class Visit:
    """One block's work in one stratum."""

    matrix: Csr
    """A row for each of the block's users, with the entries in this group. Columns index `items`."""
    items: np.ndarray
    """The visiting rows: float32, on a cache line, and the step's own to change in place."""
    negatives: np.ndarray
    """Which of `items` to draw negatives from: a uniform sample of the catalog. Empty if pointwise."""
    seed: int
    """63 random bits that follow from the seed, the epoch, the stratum and the block."""


class SGDStep(Protocol):
    """A model's arithmetic."""

    def __call__(self, visit: Visit, users: Any, /, *extras: Any) -> tuple[Any, Moved, Any]:
        """The users' new state, the items' rows, and a loss that adds up. `users` must stay unchanged."""


@dataclass(frozen=True)
class _Groups:
    """One division of the items into groups."""

    blocks: int
    count: int
    salts: tuple[int, ...] = ()
    """Empty for the groups that follow the items' blocks."""
    stride: int = 0
    """A block gets one in so many of a group's rows as negatives, or none with 0."""

    def of(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's group, and which part of the group's negatives it is in."""
        drawn = mix(keys, *self.salts) if self.salts else keys % np.uint64(self.blocks)
        part, group = np.divmod(drawn, np.uint64(self.count))
        return group, part % np.uint64(max(self.stride, 1))


_Entries = tuple[Csr, dict[int, np.ndarray]]
"""A block's entries in one stratum, and which of their columns the rows from each block fill."""


@dataclass(frozen=True)
class _Share:
    """What one block holds of the entries, of the items, and of the route between them."""

    block: int
    entries: Csr | list[_Entries]
    """Whole if the groups change, and otherwise cut once, for each shift."""
    column_keys: np.ndarray
    item_keys: np.ndarray
    stops: RoutingTable


@dataclass(frozen=True)
class _Loans:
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
    """As in `_Groups`: 0 for a pointwise model."""
    shares: Blocked[_Share]

    @staticmethod
    def of(by_user: Blocked[Block], item_ids: Blocked[pa.Array], most: int = MOST_STRATA) -> "Strata":
        """For a pointwise model. `item_ids` are the ids behind the rows. Ends with a checkpoint."""
        engine = by_user.engine
        groups = _Groups(engine.blocks, min(engine.blocks, most))
        shares = map_blocks(_cut_once, _shares(by_user, item_ids), groups)
        engine.checkpoint()
        return Strata(groups.count, 0, shares)

    @staticmethod
    def pairwise(
        by_user: Blocked[Block], item_ids: Blocked[pa.Array], items: int, width: int, most: int = MOST_STRATA
    ) -> "Strata":
        """For a model that draws negatives from `items` rows of `width` numbers. Ends with a checkpoint."""
        engine = by_user.engine
        count, shares = min(engine.blocks, most), _shares(by_user, item_ids)
        room = max(engine.rows_that_fit(width), _FEWEST_NEGATIVES)
        engine.checkpoint()
        return Strata(count, max(1, math.ceil(items / count / room)), shares)


def sgd_pass(
    strata: Strata,
    step: SGDStep,
    users: Blocked[Any],
    items: Blocked[np.ndarray],
    seed: int,
    epoch: int,
    *extras: Any,
) -> tuple[Blocked[Any], Blocked[np.ndarray], Blocked[Any]]:
    """One epoch: the users' new state, the items' new rows, and each block's loss.

    `users` is whatever the step keeps in a block. `items` is a float32 matrix in the order of the items' ids,
    with the factors, the bias and any optimizer state. `extras`, Blocked or not, go to the step as they are.
    """
    blocks, shares, losses = items.engine.blocks, strata.shares, []
    groups = _Groups(blocks, strata.count, (seed, epoch) if strata.stride else (), strata.stride)
    for shift in map(int, np.argsort(mix(np.arange(strata.count, dtype=np.uint64), seed, epoch))):
        at_home = blocks == 1 or (blocks == strata.count and not strata.stride and not shift)
        lent = map_blocks(_lend, shares, groups, shift, items)
        arrived = lent if at_home else exchange(lent)
        done = map_blocks(_visit, step, shares, groups, shift, (seed, epoch), arrived, users, *extras)
        users, returned, loss = (map_blocks(itemgetter(at), done) for at in range(3))
        items = map_blocks(
            _take_back, shares, groups, shift, items, returned if at_home else exchange(returned)
        )
        losses.append(loss)
    return users, items, map_blocks(lambda *parts: sum_of(parts), *losses)


def numbered(block: Block) -> Block:
    """For a step that needs more of an entry than one value: that value's bits are its place in the block."""
    places = np.arange(len(block.matrix.indices), dtype=np.int32).view(np.float32)
    return Block(block.ids, block.column_ids, replace(block.matrix, values=places))


def _shares(by_user: Blocked[Block], item_ids: Blocked[pa.Array]) -> Blocked[_Share]:
    def share(index: int, block: Block, ids: pa.Array, stops: RoutingTable) -> _Share:
        return _Share(index, block.matrix, keys_of(block.column_ids), keys_of(ids), stops)

    def used(block: Block) -> Block:
        keep = tally(block.matrix.indices, block.matrix.width) > 0
        return Block(block.ids, block.column_ids.filter(keep), keep_columns(block.matrix, keep))

    by_user = map_blocks(used, by_user)
    route = plan_route(map_blocks(lambda block: block.column_ids, by_user), item_ids)
    return map_blocks(share, by_user.engine.index(), by_user, item_ids, route)


def _cut_once(share: _Share, groups: _Groups) -> _Share:
    return replace(share, entries=[_entries(share, groups, shift) for shift in range(groups.count)])


def _entries(share: _Share, groups: _Groups, shift: int) -> _Entries:
    if isinstance(share.entries, list):
        return share.entries[shift]
    keep = groups.of(share.column_keys)[0] == (share.block + shift) % groups.count
    places = np.cumsum(keep, dtype=np.int32) - 1
    receive_indices = {home: places[put[keep[put]]] for home, put in share.stops.receive_indices.items()}
    return keep_columns(share.entries, keep), receive_indices


def _loans(share: _Share, groups: _Groups, shift: int) -> _Loans:
    (group, part), loans = groups.of(share.item_keys), _Loans({}, {})
    for block, used in share.stops.send_indices.items():
        wanted = (block + shift) % groups.count
        if groups.stride:
            used = used[group[used] == wanted]
            drawn = (group == wanted) & (part == block // groups.count % groups.stride)
            unused = drawn.copy()
            unused[used] = False
            loans.send_indices[block] = np.concatenate([used, np.flatnonzero(unused)], dtype=np.int32)
            loans.negatives[block] = np.flatnonzero(drawn[loans.send_indices[block]]).astype(np.int32)
        elif share.block % groups.count == wanted:
            loans.send_indices[block], loans.negatives[block] = used, used[:0]
    return loans


def _lend(
    share: _Share, groups: _Groups, shift: int, items: np.ndarray
) -> dict[int, tuple[SelectedRows, np.ndarray]]:
    loans = _loans(share, groups, shift)
    return {
        block: (SelectedRows(items, take), loans.negatives[block])
        for block, take in loans.send_indices.items()
    }


def _visit(
    step: SGDStep,
    share: _Share,
    groups: _Groups,
    shift: int,
    salts: tuple[int, ...],
    inbox: dict[int, tuple[SelectedRows, np.ndarray]],
    users: Any,
    *extras: Any,
) -> tuple[Any, dict[int, Returned], Any]:
    matrix, receive_indices = _entries(share, groups, shift)
    places, count = {}, matrix.width
    for home, (picked, _) in inbox.items():
        unused = len(picked.take) - len(receive_indices[home])
        places[home] = np.concatenate(
            [receive_indices[home], np.arange(count, count + unused)], dtype=np.int32
        )
        count += unused
    items = aligned_rows(count, next(iter(inbox.values()))[0].source.shape[1])
    for home, (picked, _) in inbox.items():
        copy_rows(picked.source, picked.take, items, places[home])
    negatives = np.sort(np.concatenate([places[home][drawn] for home, (_, drawn) in inbox.items()]))
    seed = int(mix(np.array([share.block], np.uint64), *salts, shift)[0]) >> 1
    visit = Visit(replace(matrix, width=count), items, negatives, seed)
    users, moved, loss = step(visit, users, *extras)
    return users, {home: moved.pick(rows) for home, rows in places.items()}, loss


def _take_back(
    share: _Share, groups: _Groups, shift: int, items: np.ndarray, inbox: dict[int, Returned]
) -> np.ndarray:
    return merged(items, _loans(share, groups, shift).send_indices, inbox)
