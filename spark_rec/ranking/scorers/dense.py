"""The scorer of factor models: mean + user bias + item bias + the dot product of their factors."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_gather, map_blocks
from spark_rec.engine.ids import find, intersection
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, column_ids_of
from spark_rec.errors import ConfigError
from spark_rec.kernels.ranking.closest import closest, unit_rows
from spark_rec.kernels.ranking.dense_top import dense_cells, dense_top
from spark_rec.ranking.ranked import RankedLists, identity
from spark_rec.ranking.scorers.protocols import Reasons, Role, Scores

_ID_WIDTH = 16  # the memory of an item in a tile besides its factors, counted in float32 values
_PAIRS_PER_BATCH = 1 << 14


@dataclass(frozen=True)
class DenseScorer:
    """A scorer over tables of the ids that the model knows, with the columns `factors`, `bias` or both."""

    users: Blocked[Table] | None
    """This is None if every user, known or not, gets the same scores."""
    items: Blocked[Table]
    catalog_size: int
    width: int = 0
    mean: float = 0.0
    listable: Blocked[pa.Array] | None = None
    """If this is set, lists hold only these items. It does not limit which pairs can be scored."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        """Rank the whole catalog, one tile at a time if it is too large for a task."""
        engine = excluded.engine
        tiles = math.ceil(self.catalog_size / engine.rows_that_fit(self.width + _ID_WIDTH))
        if self.listable:
            eligible = map_blocks(intersection, eligible, self.listable)
        best = None
        for tile in range(tiles):
            catalog = all_gather(map_blocks(_tile, self.items, eligible, tile, tiles))
            ranked = map_blocks(_rank, self.users, excluded, catalog, size)
            best = ranked if best is None else map_blocks(RankedLists.best_with, best, ranked, size)
            del catalog, ranked
            if tile + 1 < tiles:
                engine.checkpoint()
        return map_blocks(with_user_terms, best, self.users, self.mean)

    def rank_pairs(self, pairs: Blocked[Block], size: int) -> Blocked[RankedLists]:
        """Rank only the entries of each row, in the order and with the scores that `rank` gives them."""
        scores = map_blocks(_of_known_users, self.users, pairs, self.pair_terms(pairs))
        return map_blocks(
            with_user_terms, map_blocks(RankedLists.of_entries, pairs, scores, size), self.users, self.mean
        )

    def pair_terms(self, pairs: Blocked[Block]) -> Blocked[Scores]:
        """Return each entry's score without the user's terms, and whether its item may be listed."""
        items = map_blocks(_tile, self.items, self.listable, 0, 1) if self.listable else self.items
        return map_blocks(_pair_terms, self.users, lookup(column_ids_of(pairs), items), pairs)

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        return map_blocks(_score, self.users, lookup(items, self.items), users, items, self.mean)

    def transposed(self, users: Blocked[Table], count: int) -> "DenseScorer":
        return replace(
            self, users=self.items, items=self._required_users(), catalog_size=count, listable=None
        )

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[RankedLists]:
        """Rank by the cosine of the factors. Biases measure popularity, not taste, and are left out."""
        unit_factors = map_blocks(_unit_factors, self._required_users() if role == "user" else self.items)
        return DenseScorer(unit_factors, unit_factors, count, self.width).rank(
            map_blocks(identity, asked), eligible, size
        )

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        """Return the user's likes that are most similar to each item, as factors do not split a score."""
        liked = map_blocks(lambda block, ids: block.rows(ids.unique()).trimmed(), likes, users)
        wanted = map_blocks(lambda block, ids: pa.concat_arrays([block.column_ids, ids]), liked, items)
        return "item", map_blocks(
            _explain, liked, lookup(wanted, map_blocks(_unit_factors, self.items)), users, items, size
        )

    def _required_users(self) -> Blocked[Table]:
        if self.users is None:
            raise ConfigError("This model knows nothing about its users. Choose another, such as ials.")
        return self.users


def _unit_factors(table: Table) -> Table:
    factors = factors_of(table)
    return Table(table.ids, {"factors": unit_rows(factors)}).where(np.count_nonzero(factors, axis=1) > 0)


def _explain(likes: Block, unit_factors: Table, users: pa.Array, items: pa.Array, size: int) -> Reasons:
    rows, columns = find(users, likes.ids), find(items, unit_factors.ids)
    known, reasons = (rows >= 0) & (columns >= 0), np.full((len(rows), size), -1, np.int32)
    liked = likes.reindex_columns(unit_factors.ids)
    reasons[known] = closest(unit_factors["factors"], liked, rows[known], columns[known], size)
    return unit_factors.ids, reasons


def factors_of(table: Table) -> np.ndarray:
    return table.columns.get("factors", np.empty((len(table), 0), np.float32))


def bias_of(table: Table) -> np.ndarray:
    return table.columns.get("bias", np.zeros(len(table), np.float32))


def _tile(items: Table, eligible: pa.Array, tile: int, tiles: int) -> Table:
    rows = np.flatnonzero(find(items.ids, eligible) >= 0)[tile::tiles]
    return items.select("factors", "bias").take(rows)


def _rank(users: Table | None, excluded: Block, tile: list[Table], size: int) -> RankedLists:
    users = Table(excluded.ids) if users is None else users
    served, items = excluded.rows(intersection(excluded.ids, users.ids)), Table.concat(tile).sorted()
    vectors = factors_of(users.lookup(served.ids))
    best = dense_top(vectors, factors_of(items), bias_of(items), served.reindex_columns(items.ids), size)
    return RankedLists(served.ids, items.ids, *best).trimmed().for_ids_of(excluded)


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


def with_user_terms(ranked: RankedLists, users: Table | None, mean: float) -> RankedLists:
    """Add the mean and the user's bias to the scores. Ranking leaves them out, since they change no order."""
    shift = mean if users is None else mean + bias_of(users.select("bias").lookup(ranked.ids))[:, None]
    return replace(ranked, scores=(ranked.scores + shift).astype(np.float32))


def _score(users: Table | None, items: Table, user_ids: pa.Array, item_ids: pa.Array, mean: float) -> Scores:
    item_rows = find(item_ids, items.ids)
    scores = mean + np.append(bias_of(items), 0.0)[item_rows]
    if users is None:
        return scores, item_rows >= 0
    user_rows = find(user_ids, users.ids)
    scores += np.append(bias_of(users), 0.0)[user_rows]
    known = (user_rows >= 0) & (item_rows >= 0)
    both = np.flatnonzero(known)
    for first in range(0, len(both), _PAIRS_PER_BATCH):
        batch = both[first : first + _PAIRS_PER_BATCH]
        scores[batch] += np.einsum(
            "ij,ij->i", factors_of(users)[user_rows[batch]], factors_of(items)[item_rows[batch]]
        )
    return scores, known


def popularity(items: Blocked[Table], catalog_size: int) -> DenseScorer:
    """Return a scorer that scores each item by its number of likes, time-decayed if there is a half-life."""

    def scores(table: Table) -> Table:
        return Table(
            table.ids, {"bias": table.columns.get("recent_likes", table["likes"]).astype(np.float32)}
        )

    return DenseScorer(None, map_blocks(scores, items), catalog_size)
