"""Folding new users and items into a trained model, whose other parameters stay as they are."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Protocol, runtime_checkable

from spark_rec.dataset.dataset import count_by_user, pairs_only
from spark_rec.dataset.side_columns import latest_side_data, side_columns
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import filter_columns
from spark_rec.engine.tables import Table, attach, ids_of
from spark_rec.errors import DataError
from spark_rec.models.base import BlockedColumns, TrainedModel, inspect_tables
from spark_rec.progress import stage

log = logging.getLogger(__name__)

_SHORTEST_HISTORY = 0.5  # of what the model saw of the same users


@runtime_checkable
class ColdStartModel(Protocol):
    """A model that can score an item from its features alone."""

    def fold_in_items(self, features: Blocked[Block], trained: TrainedModel) -> BlockedColumns:
        """Return the item columns for new items, which have only these features."""


def fold_in_users(
    trained: TrainedModel, records: Blocked[Block], keep_others: bool = False, given: SideData | None = None
) -> TrainedModel:
    """Return the model for the users of `records`, learned from them and from any links and features `given`.

    `keep_others` keeps the users that `records` lacks. Those who never had a history always stay.
    """
    given = given or SideData()
    with stage("Folding in"):
        history = filter_columns(records, ids_of(trained.items))
        in_context = history if trained.context else None
        if trained.context or given.context:
            records, history = pairs_only(records, trained.feedback), pairs_only(history, trained.feedback)
        _check_histories(map_blocks(_count_interactions, records, history, trained.users).total())
        links, features = latest_side_data(ids_of(history), given, trained.users, trained.schemas["users"])
        side_data = SideData(links, features, context_interactions=in_context, schema=trained.side_schema)
        tables = [_user_table(part, history, side_data) for part in (trained, *trained.aligned_members())]
        inspect_tables(trained.model, {str(number): table for number, table in enumerate(tables)})

    def with_users(part: TrainedModel, users: Blocked[Table]) -> TrainedModel:
        if keep_others or trained.model.uses:
            users = map_blocks(_with_others, users, part.users, keep_others)
        return replace(part, users=users)

    members = tuple(map(with_users, trained.members, tables[1:]))
    return replace(with_users(trained, tables[0]), members=members)


def _user_table(trained: TrainedModel, history: Blocked[Block], side_data: SideData) -> Blocked[Table]:
    side_data = side_data.used_by(trained.model.uses)
    learned = trained.model.fold_in(history, trained, side_data)
    counts = map_blocks(count_by_user, history, trained.feedback)
    return attach(counts, learned | side_columns(side_data.links, side_data.users))


def fold_in_items(trained: TrainedModel, features: Blocked[Block]) -> TrainedModel:
    """Return the model with those items of `features` that it lacks."""
    new = map_blocks(
        lambda block, old: block.rows(block.ids.filter(find(block.ids, old.ids) < 0)), features, trained.items
    )
    if not (count := map_blocks(lambda block: len(block.ids), new).total()):
        return trained

    def with_items(part: TrainedModel) -> TrainedModel:
        if "features" not in part.model.uses:
            return part
        blank = map_blocks(lambda block, old: old.lookup(block.ids), new, part.items)
        learned = part.model.fold_in_items(new, part) if isinstance(part.model, ColdStartModel) else {}
        added = attach(blank, learned | side_columns(None, new))
        return replace(part, items=map_blocks(_with_others, added, part.items, True))

    shape = replace(trained.shape, items=trained.shape.items + count)
    return replace(with_items(trained), shape=shape, members=tuple(map(with_items, trained.members)))


def _count_interactions(records: Block, usable: Block, users: Table) -> Counter[str]:
    rows = find(records.ids, users.ids)
    return Counter(
        now=int(records.matrix.sizes[rows >= 0].sum()),
        then=int(users["interactions"][rows[rows >= 0]].sum()),
        all=len(records.matrix.indices),
        usable=len(usable.matrix.indices),
    )


def _check_histories(counts: Counter[str]) -> None:
    if counts["all"] and not counts["usable"]:
        raise DataError(
            "The model knows no item of the input. Check that it is the right model and the right column."
        )
    if counts["now"] < _SHORTEST_HISTORY * counts["then"]:
        raise DataError(
            f"The input has {counts['now']:,} interactions of users who had {counts['then']:,}. "
            "It must hold each user's whole history, not only the newest rows: "
            "the lists are learned from it, and only its items count as seen."
        )
    if unknown := counts["all"] - counts["usable"]:
        log.warning("%s interactions are with items that the model does not have.", f"{unknown:,}")


def _with_others(folded: Table, saved: Table, with_history: bool) -> Table:
    others = saved.where((find(saved.ids, folded.ids) < 0) & (with_history | (saved["interactions"] == 0)))
    return Table.concat([folded, others]).sorted() if len(others) else folded
