"""Scores of the form mean + user bias + item bias + user factors . item factors."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_gather, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError
from spark_rec.kernels.ranking.closest import closest, unit_rows
from spark_rec.kernels.ranking.dense_top import dense_cells, dense_top
from spark_rec.ranking.ranked import Ranked, among, identity
from spark_rec.ranking.scorers.protocols import Reasons, Role, Scores

_ID_ROOM = 16  # what an item takes in a tile besides its factors, counted in float32 values
_PAIRS = 1 << 14  # scored at a time


@dataclass(frozen=True)
class Dense:
    """The tables hold the ids that the model knows, with `factors`, `bias` or both."""

    users: Blocked[Table] | None
    """None when every user, known or not, gets the same scores."""
    items: Blocked[Table]
    catalog_size: int
    width: int = 0
    mean: float = 0.0
    listable: Blocked[pa.Array] | None = None
    """The only items that lists may hold, where there is such a limit. Pairs are scored without it."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        """A catalog too large for one task is ranked a tile at a time."""
        engine = excluded.engine
        tiles = math.ceil(self.catalog_size / engine.rows_that_fit(self.width + _ID_ROOM))
        if self.listable:
            eligible = map_blocks(among, eligible, self.listable)
        best = None
        for tile in range(tiles):
            catalog = all_gather(map_blocks(_tile, self.items, eligible, tile, tiles))
            ranked = map_blocks(_rank, self.users, excluded, catalog, size)
            best = ranked if best is None else map_blocks(Ranked.best_with, best, ranked, size)
            del catalog, ranked
            if tile + 1 < tiles:
                engine.checkpoint()
        return map_blocks(with_user_terms, best, self.users, self.mean)

    def rank_pairs(self, pairs: Blocked[Block], size: int) -> Blocked[Ranked]:
        """Rank only the entries of each row, in the order and with the scores that `rank` gives them."""
        scores = map_blocks(_of_known_users, self.users, pairs, self.pair_terms(pairs))
        return map_blocks(
            with_user_terms, map_blocks(Ranked.of_entries, pairs, scores, size), self.users, self.mean
        )

    def pair_terms(self, pairs: Blocked[Block]) -> Blocked[Scores]:
        """Return each entry's score without the user's terms, and whether its item may be listed."""
        items = map_blocks(_tile, self.items, self.listable, 0, 1) if self.listable else self.items
        return map_blocks(
            _pair_terms, self.users, lookup(map_blocks(lambda block: block.column_ids, pairs), items), pairs
        )

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return map_blocks(_score, self.users, lookup(items, self.items), users, items, self.mean)

    def transposed(self, users: Blocked[Table], count: int) -> "Dense":
        return replace(self, users=self.items, items=self._personal(), catalog_size=count, listable=None)

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[Ranked]:
        """By the cosine of the factors. Biases say how much is liked, not what, and are left out."""
        directions = map_blocks(_directions, self._personal() if role == "user" else self.items)
        return Dense(directions, directions, count, self.width).rank(
            map_blocks(identity, asked), eligible, size
        )

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        """Factors do not split a score by item, so these are the likes most similar to the listed item."""
        own = map_blocks(lambda block, ids: block.rows(ids.unique()).trimmed(), likes, users)
        wanted = map_blocks(lambda block, ids: pa.concat_arrays([block.column_ids, ids]), own, items)
        return "item", map_blocks(
            _explain, own, lookup(wanted, map_blocks(_directions, self.items)), users, items, size
        )

    def _personal(self) -> Blocked[Table]:
        if self.users is None:
            raise ConfigError("This model knows nothing about its users. Choose another, such as ials.")
        return self.users


def _directions(table: Table) -> Table:
    factors = factors_of(table)
    return Table(table.ids, {"factors": unit_rows(factors)}).where(np.count_nonzero(factors, axis=1) > 0)


def _explain(likes: Block, directions: Table, users: pa.Array, items: pa.Array, size: int) -> Reasons:
    rows, columns = find(users, likes.ids), find(items, directions.ids)
    known, reasons = (rows >= 0) & (columns >= 0), np.full((len(rows), size), -1, np.int32)
    own = likes.reindex_columns(directions.ids)
    reasons[known] = closest(directions["factors"], own, rows[known], columns[known], size)
    return directions.ids, reasons


def factors_of(table: Table) -> np.ndarray:
    return table.columns.get("factors", np.empty((len(table), 0), np.float32))


def bias_of(table: Table) -> np.ndarray:
    return table.columns.get("bias", np.zeros(len(table), np.float32))


def _tile(items: Table, eligible: pa.Array, tile: int, tiles: int) -> Table:
    rows = np.flatnonzero(find(items.ids, eligible) >= 0)[tile::tiles]
    return items.select("factors", "bias").take(rows)


def _rank(users: Table | None, excluded: Block, tile: list[Table], size: int) -> Ranked:
    users = Table(excluded.ids) if users is None else users
    known = np.flatnonzero(find(excluded.ids, users.ids) >= 0)
    served, items = excluded.rows(excluded.ids.take(known)), Table.concat(tile).sorted()
    vectors = factors_of(users.lookup(served.ids))
    best = dense_top(vectors, factors_of(items), bias_of(items), served.reindex_columns(items.ids), size)
    return Ranked(served.ids, items.ids, *best).trimmed().spread(excluded.ids, known)


def _pair_terms(users: Table | None, items: Table, pairs: Block) -> Scores:
    known, matrix = find(pairs.column_ids, items.ids) >= 0, pairs.matrix
    users, items = Table(pairs.ids) if users is None else users, items.lookup(pairs.column_ids)
    arrays = factors_of(users.select("factors").lookup(pairs.ids)), factors_of(items), bias_of(items)
    vectors, factors, bias = (np.ascontiguousarray(array, np.float32) for array in arrays)
    return dense_cells(vectors, factors, bias, matrix.indptr, matrix.indices), known[matrix.indices]


def _of_known_users(users: Table | None, pairs: Block, scores: Scores) -> Scores:
    if users is None:
        return scores
    return scores[0], scores[1] & np.repeat(find(pairs.ids, users.ids) >= 0, pairs.matrix.sizes)


def with_user_terms(ranked: Ranked, users: Table | None, mean: float) -> Ranked:
    """These terms cannot change a user's order, so selection leaves them out."""
    shift = mean if users is None else mean + bias_of(users.select("bias").lookup(ranked.ids))[:, None]
    return Ranked(ranked.ids, ranked.candidates, (ranked.scores + shift).astype(np.float32), ranked.indices)


def _score(users: Table | None, items: Table, user_ids: pa.Array, item_ids: pa.Array, mean: float) -> Scores:
    item_rows = find(item_ids, items.ids)
    scores = mean + np.append(bias_of(items), 0.0)[item_rows]
    if users is None:
        return scores, item_rows >= 0
    user_rows = find(user_ids, users.ids)
    scores += np.append(bias_of(users), 0.0)[user_rows]
    known = (user_rows >= 0) & (item_rows >= 0)
    both = np.flatnonzero(known)
    for first in range(0, len(both), _PAIRS):
        at = both[first : first + _PAIRS]
        scores[at] += np.einsum(
            "ij,ij->i", factors_of(users)[user_rows[at]], factors_of(items)[item_rows[at]]
        )
    return scores, known


def popularity(items: Blocked[Table], catalog_size: int) -> Dense:
    """Scores every item by the number of users who like it, or by what a half-life leaves of that."""

    def scores(table: Table) -> Table:
        return Table(
            table.ids, {"bias": table.columns.get("recent_likes", table["likes"]).astype(np.float32)}
        )

    return Dense(None, map_blocks(scores, items), catalog_size)
