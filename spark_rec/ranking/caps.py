"""The rule `recommend.max_per`, which limits how many items of one brand or category a list may hold.

A capped list is the start of the user's whole ranking, skipping the items that would exceed a cap. How deep
that reaches is not known in advance, so the users whose lists come out short are ranked again, four times as
deep.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_rec.dataset.features import FeatureTable, fields_of, unmatched
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import difference, find
from spark_rec.engine.list_columns import from_columns, to_columns
from spark_rec.engine.routing import column_counts, lookup
from spark_rec.engine.tables import Table, attach
from spark_rec.kernels.ranking.caps import within_caps
from spark_rec.ranking.ranked import FilledLists

NO_ITEMS = "recommend.max_per names columns of input.items. Set that to a table of items."
_DEPTH_FACTOR = 4
_BYTES_PER_PLACE = 96  # while a list is merged, filled and capped


@dataclass(frozen=True)
class Caps:
    table: FeatureTable
    limits: dict[str, int]
    """The most items that may share a value, for each field, such as `item.brand`."""

    def lists(
        self,
        rank: Callable[[Blocked[Block], int], Blocked[FilledLists]],
        excluded: Blocked[Block],
        eligible: Blocked[pa.Array],
        size: int,
    ) -> Blocked[FilledLists]:
        """Return capped lists of `size` items, taken from the uncapped lists of `rank(excluded, depth)`."""
        engine = excluded.engine
        given = self.table.blocks(engine)
        groups = map_blocks(Block.rows, given, eligible)
        members = column_counts(groups, "items")
        catalog, matched, *capacities = map_blocks(self._capacity, given, groups, members).total().tolist()
        if not matched:
            raise unmatched("input.items", "item")
        size = min(size, catalog, *capacities)
        by_item = attach(map_blocks(Table, eligible), to_columns(groups, "groups", None))

        def capped(rows: Blocked[Block], depth: int) -> Blocked[tuple[FilledLists, pa.Array]]:
            uncapped = rank(rows, depth)
            listed = lookup(map_blocks(lambda part: part.ranked.candidates, uncapped), by_item)
            reach = depth if depth < catalog else catalog + 1  # no ranking goes on below the whole catalog
            return map_blocks(self._apply, uncapped, from_columns(listed, "groups", "values"), size, reach)

        done, pending, depth = None, excluded, size
        while waiting := max(map_blocks(lambda block: len(block.ids), pending).collect()):
            depth = min(_DEPTH_FACTOR * depth, catalog)
            slices = math.ceil(waiting * depth * _BYTES_PER_PLACE / engine.task_memory)
            short = map_blocks(lambda block: block.ids[:0], pending)
            for number in range(min(slices, waiting)):
                cut = capped(map_blocks(_slice, pending, number, min(slices, waiting)), depth)
                done = map_blocks(_replace_lists, done, cut, excluded)
                short = map_blocks(lambda ids, both: pa.concat_arrays([ids, both[1]]), short, cut)
                del cut
                if number + 1 < slices:
                    engine.checkpoint()
            pending = map_blocks(lambda block, ids: block.rows(ids.sort()), pending, short)
        return done or rank(excluded, size)

    def _capacity(self, given: Block, groups: Block, members: Table) -> np.ndarray:
        """Count the eligible items, those of them in the table, and each field's longest possible list."""
        capacities, fields, member_fields = [], fields_of(groups.column_ids), fields_of(members.ids)
        for field, limit in self.limits.items():
            in_field = find(fields, pa.array([field])) >= 0
            free = np.count_nonzero(groups.matrix.row_sums(in_field[groups.matrix.indices]) == 0)
            capacities.append(
                free + np.minimum(members["items"][find(member_fields, pa.array([field])) >= 0], limit).sum()
            )
        return np.array([len(groups.ids), np.count_nonzero(find(groups.ids, given.ids) >= 0), *capacities])

    def _apply(
        self, uncapped: FilledLists, listed: Block, size: int, depth: int
    ) -> tuple[FilledLists, pa.Array]:
        """Return the capped lists, and the users whose lists are still short and need a deeper ranking."""
        ranked = uncapped.ranked
        groups, limits = listed.rows(ranked.candidates).matrix, np.array(list(self.limits.values()), np.int32)
        caps = limits[find(fields_of(listed.column_ids), pa.array(list(self.limits)))]
        positions = within_caps(
            np.ascontiguousarray(ranked.indices), groups.indptr, groups.indices, caps, size
        )
        from_model = (positions >= 0) & (positions < uncapped.model_lengths[:, None])
        lists = FilledLists(ranked.at(positions).trimmed(), from_model.sum(axis=1))
        return lists, ranked.ids.filter((lists.ranked.lengths < size) & (ranked.lengths >= depth))


def _slice(block: Block, number: int, slices: int) -> Block:
    return block.rows(block.ids.take(np.arange(number, len(block.ids), slices)))


def _replace_lists(
    done: FilledLists | None, cut: tuple[FilledLists, pa.Array], everyone: Block
) -> FilledLists:
    """Return the lists in `done`, with the new lists replacing those of the same users."""
    new = cut[0]
    ranked = new.ranked.for_ids_of(everyone)
    model_lengths = np.zeros(len(everyone.ids), np.int64) if done is None else done.model_lengths.copy()
    model_lengths[find(new.ranked.ids, everyone.ids)] = new.model_lengths
    if done is not None:
        others = done.ranked.only(difference(everyone.ids, new.ranked.ids))
        ranked = ranked.followed_by(others.for_ids_of(everyone), ranked.indices.shape[1])
    return FilledLists(ranked, model_lengths)
