"""The filters that decide which users are served, and which items each of them may get."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.ids import difference, intersection
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, build_table, column_ids_of, ids_of
from spark_rec.errors import DataError
from spark_rec.ranking.candidates import Candidates
from spark_rec.ranking.caps import Caps
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.ranked import RankedLists

log = logging.getLogger(__name__)

_ID_SETS = (("item", True), ("user", False), ("item", False))
_PREFIXES = {"allow": "allowed", "deny": "denied"}


@dataclass(frozen=True)
class Filters:
    """The tables behind `recommend.users`, `.allow` and `.deny`, with ids of the model's types."""

    users: Source[pa.Table] | None = None
    allow: Source[pa.Table] | None = None
    """Rows of `item` alone, or of `user`, `item` and `everyone`, which is True where a row names no user."""
    deny: Source[pa.Table] | None = None
    """Rows of the same form as those of `allow`."""
    recast_users: bool = False
    """Whether the ids of `users` had to be cast to the type of the input's."""
    rows: dict[str, int] = field(default_factory=dict)
    """The number of rows in each table, by the key of its setting."""
    spelled: frozenset[str] = frozenset()
    """Which of `allow` and `deny` were read as text or cast, so that their ids may not match the input's."""
    contexts: Contexts | None = None
    caps: Caps | None = None

    def count_matches(self, history: Blocked[Block], catalog: Blocked[pa.Array]) -> Blocked[Counter[str]]:
        """Count the rows of each kind in `allow` and `deny`, and how many of their ids are known."""
        engine = history.engine
        counts: Blocked[Counter[str]] = map_blocks(lambda _: Counter(), history)
        for name, source in self._tables().items():
            ids = [_id_set(engine, source, role, everyone) for role, everyone in _ID_SETS]
            requested = self.users and _id_set(engine, self.users, "user")
            table_counts = map_blocks(
                _count_known,
                _PREFIXES[name],
                _count_row_kinds(engine, source),
                history,
                requested,
                catalog,
                *ids,
            )
            counts = map_blocks(add, counts, table_counts)
        return counts

    def check_matches(self, counts: Counter[str]) -> dict[str, int]:
        """Log the counts of `count_matches`, and return those for the manifest.

        A table whose pairs match nothing stops the job if it has probably been misread.
        """
        summary: dict[str, int] = {}
        for name in self._tables():
            prefix = _PREFIXES[name]
            items, pairs = counts[f"{prefix}_items"], counts[f"{prefix}_pairs"]
            log.info("recommend.%s: %d known items for everyone, and %d pairs", name, items, pairs)
            if counts[f"{prefix}_item_rows"] and not items:
                log.warning("The model has none of the items that recommend.%s names for everyone.", name)
            for role in ("user", "item"):
                if pairs and not counts[f"{prefix}_paired_{role}s"]:
                    cause = f"No {role} of the (user, item) pairs in recommend.{name} is known."
                    if name in self.spelled or (name == "allow" and not items):
                        raise DataError(
                            f"{cause} Check that its ids are spelled as in the input (7 is not 7.0), and "
                            f"give it the header `user,item`, or `item` over items that are {prefix} to all."
                        )
                    log.warning(cause)
            summary |= {f"{prefix}_items": items, f"{prefix}_pairs": pairs}
        return summary

    def _tables(self) -> dict[str, Source[pa.Table]]:
        return {name: source for name in _PREFIXES if (source := getattr(self, name))}

    def check_no_pairs(self, engine: Engine) -> None:
        """Refuse allowed pairs and warn of denied ones, because similar items are the same for every user."""
        paired = [
            name for name, source in self._tables().items() if _count_row_kinds(engine, source).total()[0]
        ]
        if "allow" in paired:
            raise DataError(
                "recommend.allow holds (user, item) pairs, but similar items have no user to apply them to. "
                "Give this job a table of items alone."
            )
        if paired:
            log.warning("The (user, item) pairs of recommend.deny have no meaning for similar items.")

    def candidates(self, engine: Engine) -> Candidates | None:
        """Return each user's own candidates, or None if no row of `allow` names a user."""
        if self.allow is None:
            return None
        pair_rows, item_rows = _count_row_kinds(engine, self.allow).total()
        if not pair_rows:
            return None
        pairs = map_blocks(_as_block, engine.scatter(self.allow, partial(_split_pairs, engine.blocks)))
        if not item_rows:
            return Candidates(pairs, None)
        common = _id_set(engine, self.allow, "item", everyone=True)
        both = lookup(column_ids_of(pairs), map_blocks(Table, common))
        pairs = map_blocks(
            lambda block, table: block.columns(difference(block.column_ids, table.ids)), pairs, both
        )
        return Candidates(pairs, common)

    def excluded(self, history: Blocked[Block], exclude_seen: bool) -> Blocked[Block]:
        """Return a row for each user to serve, with the items that this user must not get."""
        engine = history.engine
        served = _id_set(engine, self.users, "user") if self.users else ids_of(history)
        pairs = self.deny and engine.scatter(self.deny, partial(_split_pairs, engine.blocks))
        return map_blocks(_exclusions, history, served, exclude_seen, pairs)

    def requested(self, lists: Blocked[RankedLists]) -> Blocked[RankedLists]:
        """Return only the lists of the users to serve."""
        return (
            map_blocks(RankedLists.only, lists, _id_set(lists.engine, self.users, "user"))
            if self.users
            else lists
        )

    def eligible(self, catalog: Blocked[pa.Array]) -> Blocked[pa.Array]:
        """Return the items of the catalog that at least one user may get."""
        engine = catalog.engine
        if self.allow:
            catalog = map_blocks(intersection, catalog, _id_set(engine, self.allow, "item"))
        if self.deny:
            catalog = map_blocks(difference, catalog, _id_set(engine, self.deny, "item", everyone=True))
        return catalog


def check_eligible(items: int) -> None:
    if not items:
        raise DataError(
            "recommend.allow and recommend.deny leave no item of the model to recommend. "
            "Check that their ids are spelled as in the input."
        )


def _rows(chunk: pa.Table, everyone: bool) -> pa.Table:
    """Return the `user` and `item` of the rows that name no user, or else of those that do."""
    if "everyone" not in chunk.column_names:
        return chunk.append_column("user", pa.nulls(len(chunk), pa.int64())).slice(0, None if everyone else 0)
    return chunk.filter(pc.equal(chunk["everyone"], everyone)).select(["user", "item"])


def _id_set(
    engine: Engine, source: Source[pa.Table], role: str, everyone: bool | None = None
) -> Blocked[pa.Array]:
    def convert(chunk: pa.Table) -> Table:
        ids = (chunk if everyone is None else _rows(chunk, everyone))[role]
        return Table(pc.unique(ids).drop_null())

    return map_blocks(lambda table: pc.unique(table.ids), build_table(engine, source, convert))


def _count_row_kinds(engine: Engine, source: Source[pa.Table]) -> Blocked[np.ndarray]:
    """Count the rows that are (user, item) pairs, and the rows that apply to everyone."""

    def count(chunk: pa.Table) -> dict[int, np.ndarray]:
        item_rows = len(_rows(chunk, True))
        return {0: np.array([len(chunk) - item_rows, item_rows])}

    return map_blocks(lambda counts: sum(counts, np.zeros(2, int)), engine.scatter(source, count))


def _count_known(
    prefix: str,
    kinds: np.ndarray,
    history: Block,
    requested: pa.Array | None,
    catalog: pa.Array,
    items: pa.Array,
    *paired: pa.Array,
) -> Counter[str]:
    users = [history.ids] if requested is None else [history.ids, requested]
    counts = {
        "pairs": int(kinds[0]),
        "item_rows": int(kinds[1]),
        "items": len(intersection(items, catalog)),
        "paired_users": sum(len(intersection(paired[0], ids)) for ids in users) if len(paired[0]) else 0,
        "paired_items": len(intersection(paired[1], catalog)),
    }
    return Counter({f"{prefix}_{name}": count for name, count in counts.items()})


def _split_pairs(blocks: int, chunk: pa.Table) -> dict[int, Entries]:
    return Entries.of(_rows(chunk, False).drop_null()).split(blocks)


def _as_block(pieces: list[Entries]) -> Block:
    return Block.assemble(pieces).with_values(None)


def _exclusions(history: Block, served: pa.Array, exclude_seen: bool, denied: list[Entries] | None) -> Block:
    block = history.with_values(None).rows(served)
    if not exclude_seen:
        block = block.where(np.zeros(len(block.matrix.indices), bool))
    if denied and any(len(piece.rows) for piece in denied):
        block = Block.assemble([block.entries(), *denied]).rows(served)
    return block
