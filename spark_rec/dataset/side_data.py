"""What comes with the ratings: social links, the features of users and items, and contexts."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.dataset.features import Feature, FeatureTable, is_total, unmatched
from spark_rec.dataset.history import History
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find, merge
from spark_rec.engine.routing import lookup, sum_by_id
from spark_rec.engine.tables import Table, ids_of

log = logging.getLogger(__name__)

Described = Mapping[str, Sequence[Feature]]
"""For `user` and `item`, how the columns of their table become features."""


@dataclass(frozen=True)
class SideData:
    links: Blocked[Block] | None = None
    """A row for each user, with friends as the columns and weights as the values."""
    users: Blocked[Block] | None = None
    """A row of features for each user."""
    items: Blocked[Block] | None = None
    context_interactions: Blocked[Block] | None = None
    """The ratings with their `contexts`."""
    context: tuple[str, ...] = ()
    """The names of the context's columns."""
    titles: Blocked[Table] | None = None
    """The `title` of each item that has one."""
    described: Described = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    """For the manifest, by key."""
    new_items: bool = True
    """Whether an item with features and no ratings joins the catalog."""

    @property
    def kinds(self) -> frozenset[str]:
        """Which of `links`, `features` and `context` there are."""
        given = {"links": self.links, "features": self.users or self.items, "context": self.context}
        return frozenset(kind for kind, value in given.items() if value)

    def bare(self) -> "SideData":
        """Without the blocks that a model learns from."""
        return replace(self, links=None, users=None, items=None, context_interactions=None)


@dataclass(frozen=True)
class SideTables:
    """Read by Spark, and not yet in blocks."""

    links: History | None = None
    users: FeatureTable | None = None
    items: FeatureTable | None = None
    context: tuple[str, ...] = ()
    new_items: bool = True

    def blocks(self, history: Blocked[Block], known: Sequence[Blocked[pa.Array]] = ()) -> SideData:
        """`known` are the users and the items of a saved model, which match as those of `history` do."""
        extras, engine = SideData(context=self.context, new_items=self.new_items), history.engine
        if not (self.links or self.users or self.items):
            return extras
        raters = ids_of(history)
        rated = ids_of(sum_by_id(map_blocks(lambda block: Table(block.column_ids), history)))
        if known:
            raters, rated = map_blocks(union, raters, known[0]), map_blocks(union, rated, known[1])
        tallies = {}
        if self.links:
            links, tallies["input.links"] = _links(self.links.blocks(engine), raters)
            extras = replace(extras, links=links)
        for table, ids in ((self.users, raters), (self.items, rated)):
            if table:
                given = table.blocks(engine)
                rows = map_blocks(_without_totals, given, ids)
                tallies[f"input.{table.role}s"] = map_blocks(_count_features, given, rows, ids)
                # A table of ids and titles only has nothing to learn from.
                learned: dict[str, Any] = {f"{table.role}s": rows} if table.features else {}
                extras = replace(
                    extras, **learned, described={**extras.described, table.role: table.features}
                )
        counts = dict(map(self._settled, tallies, engine.collect(*tallies.values())))
        return replace(extras, titles=self.items.titles(engine) if self.items else None, counts=counts)

    def _settled(self, key: str, parts: list[Counter[str]]) -> tuple[str, dict[str, Any]]:
        """A table's counts, added up, checked and logged."""
        found = {name: sum(part[name] for part in parts) for name in parts[0]}
        if not found.pop("matches"):
            raise unmatched(key, "item" if key == "input.items" else "user")
        table = getattr(self, key.removeprefix("input."))
        if isinstance(table, History):
            found["repeated_links"] = table.summary["rows_kept"] - found.pop("distinct")
            skipped = table.summary["skipped"]
        else:
            if not table.features:
                del found["rated_ids_without_features"]
            lost = table.skipped + found.pop("totals")
            skipped = {"no usable id": {"rows": lost, "samples": []}} if lost else {}
        log.info(
            "%s: %s", key, ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in found.items())
        )
        return key, found | {"skipped": skipped}


def union(*parts: pa.Array) -> pa.Array:
    return merge(parts)[0]


def _links(given: Blocked[Block], raters: Blocked[pa.Array]) -> tuple[Blocked[Block], Blocked[Counter[str]]]:
    sound = map_blocks(lambda block: block.where(~_to_self(block) & (block.matrix.data > 0)).trimmed(), given)
    people = map_blocks(_people, sound, raters)
    friends = lookup(map_blocks(lambda block: block.column_ids, sound), people)
    return sound, map_blocks(_count_links, given, sound, friends, raters)


def _people(links: Block, raters: pa.Array) -> Table:
    ids = union(links.ids, raters)
    return Table(ids, {"rates": find(ids, raters) >= 0})


def _to_self(links: Block) -> np.ndarray:
    return find(links.column_ids, links.ids)[links.matrix.indices] == links.matrix.entry_rows()


def _count_links(given: Block, sound: Block, friends: Table, raters: pa.Array) -> Counter[str]:
    distinct, own, kept = (
        len(given.matrix.indices),
        int(_to_self(given).sum()),
        sound.reindex_columns(friends.ids),
    )
    rates = find(sound.ids, raters) >= 0
    return Counter(
        links=len(kept.indices),
        self_links=own,
        links_without_positive_weight=distinct - own - len(sound.matrix.indices),
        links_to_unknown_users=len(sound.matrix.indices) - len(kept.indices),
        users_with_links_only=int((~rates).sum()),
        users_without_links=len(raters) - int(np.count_nonzero(kept.sizes[rates])),
        distinct=distinct,
        matches=int(np.count_nonzero(find(given.ids, raters) >= 0) + friends["rates"].sum()),
    )


def _without_totals(table: Block, rated: pa.Array) -> Block:
    """A spreadsheet's last row would otherwise be an item to recommend."""
    unwanted = is_total(table.ids) & (find(table.ids, rated) < 0)
    return table.rows(table.ids.filter(~unwanted))


def _count_features(given: Block, table: Block, rated: pa.Array) -> Counter[str]:
    matched = find(table.ids, rated) >= 0
    return Counter(
        ids=len(table.ids),
        ids_without_ratings=int((~matched).sum()),
        rated_ids_without_features=len(rated) - int(np.count_nonzero(table.matrix.sizes[matched])),
        matches=int(matched.sum()),
        totals=len(given.ids) - len(table.ids),
    )
