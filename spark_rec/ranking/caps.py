"""`recommend.max_per`: lists that hold only so many items of one brand, and are still full.

A list is the start of the user's whole ranking, without the items that would break a cap. Nobody knows how
far down that reaches, so the users whose lists come out short are ranked again, four times as deep.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_rec.dataset.features import FeatureTable, fields_of, unmatched
from spark_rec.engine.blocks import Block
from spark_rec.engine.counts import column_counts
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.list_columns import from_columns, to_columns
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, attach
from spark_rec.kernels.ranking.caps import within_caps
from spark_rec.ranking.ranked import Lists

NO_ITEMS = "recommend.max_per names columns of input.items. Set that to a table of items."
_DEEPER = 4
_BYTES_PER_PLACE = 96  # while a list is merged, filled and capped


@dataclass(frozen=True)
class Caps:
    table: FeatureTable
    limits: dict[str, int]
    """By field, such as `item.brand`."""

    def lists(
        self,
        rank: Callable[[Blocked[Block], int], Blocked[Lists]],
        excluded: Blocked[Block],
        eligible: Blocked[pa.Array],
        size: int,
    ) -> Blocked[Lists]:
        """`rank(excluded, depth)` gives lists with no cap."""
        engine = excluded.engine
        given = self.table.blocks(engine)
        groups = map_blocks(Block.rows, given, eligible)
        members = column_counts(groups, "items")
        catalog, matched, *room = map_blocks(self._room, given, groups, members).total().tolist()
        if not matched:
            raise unmatched("input.items", "item")
        size = min(size, catalog, *room)
        by_item = attach(map_blocks(Table, eligible), to_columns(groups, "groups", None))

        def capped(rows: Blocked[Block], depth: int) -> Blocked[tuple[Lists, pa.Array]]:
            deep = rank(rows, depth)
            listed = lookup(map_blocks(lambda part: part.ranked.candidates, deep), by_item)
            reach = depth if depth < catalog else catalog + 1  # no ranking goes on below the whole catalog
            return map_blocks(self._cut, deep, from_columns(listed, "groups", "values"), size, reach)

        done, pending, depth = None, excluded, size
        while waiting := max(map_blocks(lambda block: len(block.ids), pending).collect()):
            depth = min(_DEEPER * depth, catalog)
            slices = math.ceil(waiting * depth * _BYTES_PER_PLACE / engine.task_memory)
            short = map_blocks(lambda block: block.ids[:0], pending)
            for at in range(min(slices, waiting)):
                cut = capped(map_blocks(_slice, pending, at, min(slices, waiting)), depth)
                done = map_blocks(_placed, done, cut, excluded)
                short = map_blocks(lambda ids, both: pa.concat_arrays([ids, both[1]]), short, cut)
                del cut
                if at + 1 < slices:
                    engine.checkpoint()
            pending = map_blocks(lambda block, ids: block.rows(ids.sort()), pending, short)
        return done or rank(excluded, size)

    def _room(self, given: Block, groups: Block, members: Table) -> np.ndarray:
        """The eligible items, those that the table has, and the longest list that each field allows."""
        room, fields, holders = [], fields_of(groups.column_ids), fields_of(members.ids)
        for field, limit in self.limits.items():
            own = find(fields, pa.array([field])) >= 0
            free = np.count_nonzero(groups.matrix.row_sums(own[groups.matrix.indices]) == 0)
            room.append(
                free + np.minimum(members["items"][find(holders, pa.array([field])) >= 0], limit).sum()
            )
        return np.array([len(groups.ids), np.count_nonzero(find(groups.ids, given.ids) >= 0), *room])

    def _cut(self, deep: Lists, listed: Block, size: int, depth: int) -> tuple[Lists, pa.Array]:
        """The capped lists, and the users whose ranking goes on below a list that is still short."""
        ranked = deep.ranked
        groups, limits = listed.rows(ranked.candidates).matrix, np.array(list(self.limits.values()), np.int32)
        caps = limits[find(fields_of(listed.column_ids), pa.array(list(self.limits)))]
        places = within_caps(np.ascontiguousarray(ranked.indices), groups.indptr, groups.indices, caps, size)
        lists = Lists(ranked.at(places).trimmed(), ((places >= 0) & (places < deep.own[:, None])).sum(axis=1))
        return lists, ranked.ids.filter((lists.ranked.lengths < size) & (ranked.lengths >= depth))


def _slice(block: Block, at: int, slices: int) -> Block:
    return block.rows(block.ids.take(np.arange(at, len(block.ids), slices)))


def _placed(done: Lists | None, cut: tuple[Lists, pa.Array], everyone: Block) -> Lists:
    """`done`, with the new lists in the place of those of the same users."""
    new, rows = cut[0], find(cut[0].ranked.ids, everyone.ids)
    ranked = new.ranked.spread(everyone.ids, rows)
    own = np.zeros(len(everyone.ids), np.int64) if done is None else done.own.copy()
    own[rows] = new.own
    if done is not None:
        others = done.ranked.only(everyone.ids.filter(find(everyone.ids, new.ranked.ids) < 0))
        ranked = ranked.followed_by(
            others.spread(everyone.ids, find(others.ids, everyone.ids)), ranked.indices.shape[1]
        )
    return Lists(ranked, own)
