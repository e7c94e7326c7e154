"""Whom to serve, and which items each of them may get."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.dataflow import Blocked, Engine, Source, each
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError
from spark_rec.recommend.caps import Caps
from spark_rec.recommend.contexts import Contexts
from spark_rec.recommend.ranked import Ranked

log = logging.getLogger(__name__)

_DENIED = (("item", True), ("user", False), ("item", False))


@dataclass(frozen=True)
class Filters:
    """The tables behind `recommend.users`, `.allow` and `.deny`, with ids of the model's types."""

    users: Source[pa.Table] | None = None
    allow: Source[pa.Table] | None = None
    """Rows of `user`, `item` and `everyone`, which marks those that name no user; or of `item` alone."""
    deny: Source[pa.Table] | None = None
    """Rows like those of `allow`."""
    recast_users: bool = False
    rows: dict[str, int] = field(default_factory=dict)
    spelled: frozenset[str] = frozenset()
    """Which of `allow` and `deny` came as text or another type, and so may be spelled unlike the input."""
    contexts: Contexts | None = None
    caps: Caps | None = None

    def denials(self, history: Blocked[Block], catalog: Blocked[pa.Array]) -> Blocked[Counter[str]]:
        """How many rows of each kind `deny` has, and how many of their ids are known."""
        engine = history.engine
        if self.deny is None:
            return each(lambda _: Counter(), history)
        kinds = engine.scatter(
            self.deny, lambda chunk: {0: np.bincount(chunk["everyone"].to_numpy(), minlength=2)}
        )
        ids = [_id_set(engine, self.deny, role, everyone) for role, everyone in _DENIED]
        return each(_count_denials, kinds, history, catalog, *ids)

    def check_denials(self, counts: Counter[str]) -> dict[str, int]:
        """A misread deny table lets its items through, so one whose pairs match nothing stops the job."""
        if self.deny is None:
            return {}
        log.info(
            "recommend.deny: %d known items for everyone, and %d pairs",
            counts["denied_items"],
            counts["denied_pairs"],
        )
        if counts["item_rows"] and not counts["denied_items"]:
            log.warning("The model has none of the items that recommend.deny denies to everyone.")
        for role in ("user", "item"):
            if counts["denied_pairs"] and not counts[f"paired_{role}s"]:
                cause = f"No {role} of the (user, item) pairs in recommend.deny is known."
                if "deny" in self.spelled:
                    raise DataError(
                        f"{cause} Check that its ids are spelled as in the input (7 is not 7.0), and give it "
                        "the header `user,item`, or `item` over the column of items that nobody gets."
                    )
                log.warning(cause)
        return {name: counts[name] for name in ("denied_items", "denied_pairs")}

    def excluded(self, history: Blocked[Block], exclude_seen: bool) -> Blocked[Block]:
        """A row for each user to serve, with the items that this user must not get."""
        engine = history.engine
        served = _id_set(engine, self.users, "user") if self.users else each(lambda block: block.ids, history)
        pairs = self.deny and engine.scatter(self.deny, partial(_split_pairs, engine.blocks))
        return each(_exclusions, history, served, exclude_seen, pairs)

    def requested(self, lists: Blocked[Ranked]) -> Blocked[Ranked]:
        """Of some users' lists, those of the users to serve."""
        return each(Ranked.only, lists, _id_set(lists.engine, self.users, "user")) if self.users else lists

    def eligible(self, catalog: Blocked[pa.Array]) -> Blocked[pa.Array]:
        """The items of the catalog that anyone may get."""
        engine = catalog.engine
        if self.allow:
            catalog = each(_keep, catalog, _id_set(engine, self.allow, "item"), True)
        if self.deny:
            catalog = each(_keep, catalog, _id_set(engine, self.deny, "item", everyone=True), False)
        return catalog


def check_eligible(items: int) -> None:
    if not items:
        raise DataError(
            "recommend.allow and recommend.deny leave no item of the model to recommend. "
            "Check that their ids are spelled as in the input."
        )


def _id_set(
    engine: Engine, source: Source[pa.Table], role: str, everyone: bool | None = None
) -> Blocked[pa.Array]:
    def convert(chunk: pa.Table) -> Table:
        ids = (chunk if everyone is None else chunk.filter(pc.equal(chunk["everyone"], everyone)))[role]
        return Table(pc.unique(ids).drop_null())

    return each(lambda table: pc.unique(table.ids), build_table(engine, source, convert))


def _count_denials(
    kinds: list[np.ndarray], history: Block, catalog: pa.Array, items: pa.Array, *paired: pa.Array
) -> Counter[str]:
    pairs, item_rows = sum(kinds, np.zeros(2, int)).tolist()
    return Counter(
        denied_pairs=pairs,
        item_rows=item_rows,
        denied_items=len(_keep(items, catalog, True)),
        paired_users=len(_keep(paired[0], history.ids, True)),
        paired_items=len(_keep(paired[1], catalog, True)),
    )


def _keep(ids: pa.Array, listed: pa.Array, wanted: bool) -> pa.Array:
    return ids.filter((find(ids, listed) >= 0) == wanted)


def _split_pairs(blocks: int, chunk: pa.Table) -> dict[int, Entries]:
    return Entries.of(chunk.filter(pc.invert(chunk["everyone"])).drop_null()).split(blocks)


def _exclusions(history: Block, served: pa.Array, exclude_seen: bool, denied: list[Entries] | None) -> Block:
    block = history.with_values(None).rows(served)
    if not exclude_seen:
        block = block.where(np.zeros(len(block.matrix.indices), bool))
    if denied and any(len(piece.rows) for piece in denied):
        block = Block.assemble([block.entries(), *denied]).rows(served)
    return block
