"""Links and features, lined up with a model's users and items, and kept in its tables for later."""

import pyarrow as pa

from spark_rec.dataset.side_data import SideData, union
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.list_columns import from_columns, to_columns
from spark_rec.engine.routing import column_counts, filter_columns
from spark_rec.engine.tables import Table, ids_of

_FRIENDS, _FEATURES = ("friends", "friend_weights"), ("features", "feature_values")


def with_ids_of(ids: Blocked[pa.Array], *tables: Blocked[Block] | None) -> Blocked[pa.Array]:
    return map_blocks(union, ids, *(ids_of(table) for table in tables if table))


def shared_features(features: Blocked[Block]) -> Blocked[Block]:
    """Drop each feature that only one id has, such as its title: it tells nothing that the id does not."""
    holders = column_counts(features, "ids")
    return filter_columns(features, map_blocks(lambda table: table.ids.filter(table["ids"] > 1), holders))


def side_columns(
    links: Blocked[Block] | None, features: Blocked[Block] | None
) -> dict[str, Blocked[pa.Array]]:
    """Return the links and features as columns, which a model keeps in its tables for fold-in."""
    columns = to_columns(links, *_FRIENDS) if links else {}
    return columns | (to_columns(features, *_FEATURES) if features else {})


def latest_side_data(
    ids: Blocked[pa.Array], given: SideData, saved: Blocked[Table], schema: Table
) -> tuple[Blocked[Block] | None, Blocked[Block] | None]:
    """Return the links and the features of the users `ids`: as `given`, and otherwise as `saved`."""

    def newest(new: Blocked[Block] | None, names: tuple[str, str]) -> Blocked[Block] | None:
        if names[0] not in schema.columns:
            return None
        old = from_columns(
            map_blocks(lambda table, own: table.select(*names).lookup(own), saved, ids), *names
        )
        return map_blocks(_newest, old, new)

    links = newest(given.links, _FRIENDS)
    return links and filter_columns(links, ids_of(saved)), newest(given.users, _FEATURES)


def _newest(old: Block, new: Block | None) -> Block:
    if new is not None:
        kept = old.rows(old.ids.filter(find(old.ids, new.ids) < 0))
        old = Block.assemble([kept.entries(), new.entries()]).rows(old.ids)
    return old.with_values(old.matrix.values)
