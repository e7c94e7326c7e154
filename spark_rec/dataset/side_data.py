"""Side data, which comes with the ratings: social links, the features of users and items, and contexts."""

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

FeatureColumns = Mapping[str, Sequence[Feature]]
"""For `user` and `item`, how the columns of their table become features."""


@dataclass(frozen=True)
class SideSchema:
    """Describes how side data is read. It is saved with a model, so that later tables are read alike."""

    context: tuple[str, ...] = ()
    """The names of the context's columns."""
    features: FeatureColumns = field(default_factory=dict)

    def used_by(self, uses: frozenset[str]) -> "SideSchema":
        """Return only the kinds that a model `uses`."""
        return SideSchema(
            self.context if "context" in uses else (), self.features if "features" in uses else {}
        )


@dataclass(frozen=True)
class SideData:
    """Side data in blocks. It is passed to training and to fold-in, and is no part of a trained model."""

    links: Blocked[Block] | None = None
    """A row for each user, with friends as the columns and weights as the values."""
    users: Blocked[Block] | None = None
    """A row of features for each user."""
    items: Blocked[Block] | None = None
    context_interactions: Blocked[Block] | None = None
    """The ratings with their `contexts`."""
    schema: SideSchema = field(default_factory=SideSchema)
    titles: Blocked[Table] | None = None
    """The `title` of each item that has one, for reports."""
    counts: dict[str, Any] = field(default_factory=dict)
    """What was counted in each table, by its key, for the manifest."""
    new_items: bool = True
    """Whether an item with features and no ratings joins the catalog."""

    @property
    def context(self) -> tuple[str, ...]:
        return self.schema.context

    @property
    def kinds(self) -> frozenset[str]:
        """Which of `links`, `features` and `context` there are."""
        given = {"links": self.links, "features": self.users or self.items, "context": self.context}
        return frozenset(kind for kind, value in given.items() if value)

    def used_by(self, uses: frozenset[str]) -> "SideData":
        """Return only the kinds that a model `uses`."""
        return replace(
            self,
            links=self.links if "links" in uses else None,
            users=self.users if "features" in uses else None,
            items=self.items if "features" in uses else None,
            context_interactions=self.context_interactions if "context" in uses else None,
            schema=self.schema.used_by(uses),
        )

    def without_blocks(self) -> "SideData":
        """Return the schema, titles and counts, without the blocks that a model learns from."""
        return replace(self, links=None, users=None, items=None, context_interactions=None)


@dataclass(frozen=True)
class SideTables:
    """Side data that Spark has read, and that is not yet in blocks."""

    links: History | None = None
    users: FeatureTable | None = None
    items: FeatureTable | None = None
    context: tuple[str, ...] = ()
    new_items: bool = True

    def blocks(self, history: Blocked[Block], known: Sequence[Blocked[pa.Array]] = ()) -> SideData:
        """Build the blocks, and count and check how their ids match those of `history`.

        `known` are the users and the items of a saved model, which count as matches too.
        """
        if not (self.links or self.users or self.items):
            return SideData(schema=SideSchema(self.context), new_items=self.new_items)
        engine, raters = history.engine, ids_of(history)
        rated = ids_of(sum_by_id(map_blocks(lambda block: Table(block.column_ids), history)))
        if known:
            raters, rated = map_blocks(union, raters, known[0]), map_blocks(union, rated, known[1])
        links, features, columns, counts = None, {}, {}, {}
        if self.links:
            links, counts["input.links"] = _valid_links(self.links.all_pairs(engine), raters)
        for table, ids in ((self.users, raters), (self.items, rated)):
            if table:
                given = table.blocks(engine)
                rows = map_blocks(_without_totals, given, ids)
                counts[f"input.{table.role}s"] = map_blocks(_count_features, given, rows, ids)
                # A table of ids and titles only has nothing to learn from.
                features[table.role], columns[table.role] = rows if table.features else None, table.features
        return SideData(
            links,
            features.get("user"),
            features.get("item"),
            schema=SideSchema(self.context, columns),
            counts=dict(map(self._summary, counts, engine.collect(*counts.values()))),
            titles=self.items.titles(engine) if self.items else None,
            new_items=self.new_items,
        )

    def _summary(self, key: str, parts: list[Counter[str]]) -> tuple[str, dict[str, Any]]:
        """Add up a table's counts from all blocks, check them and log them."""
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


def _valid_links(
    given: Blocked[Block], raters: Blocked[pa.Array]
) -> tuple[Blocked[Block], Blocked[Counter[str]]]:
    valid = map_blocks(lambda block: block.where(~_to_self(block) & (block.matrix.data > 0)).trimmed(), given)
    people = map_blocks(_people, valid, raters)
    friends = lookup(map_blocks(lambda block: block.column_ids, valid), people)
    return valid, map_blocks(_count_links, given, valid, friends, raters)


def _people(links: Block, raters: pa.Array) -> Table:
    ids = union(links.ids, raters)
    return Table(ids, {"rates": find(ids, raters) >= 0})


def _to_self(links: Block) -> np.ndarray:
    return find(links.column_ids, links.ids)[links.matrix.indices] == links.matrix.entry_rows()


def _count_links(given: Block, valid: Block, friends: Table, raters: pa.Array) -> Counter[str]:
    distinct, own, kept = (
        len(given.matrix.indices),
        int(_to_self(given).sum()),
        valid.reindex_columns(friends.ids),
    )
    rates = find(valid.ids, raters) >= 0
    return Counter(
        links=len(kept.indices),
        self_links=own,
        links_without_positive_weight=distinct - own - len(valid.matrix.indices),
        links_to_unknown_users=len(valid.matrix.indices) - len(kept.indices),
        users_with_links_only=int((~rates).sum()),
        users_without_links=len(raters) - int(np.count_nonzero(kept.sizes[rates])),
        distinct=distinct,
        matches=int(np.count_nonzero(find(given.ids, raters) >= 0) + friends["rates"].sum()),
    )


def _without_totals(table: Block, rated: pa.Array) -> Block:
    """Drop a spreadsheet's row of totals, which would otherwise be an item to recommend."""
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
