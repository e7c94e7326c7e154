"""Filtering and weighting of the links between users."""

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import column_counts, lookup
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.least_squares.products import times


def raters(users: Table) -> Table:
    return users.where(users["interactions"] > 0)


def of_raters(links: Block, history: Block) -> Block:
    """Return the links of the users who have ratings."""
    kept = links.where(np.repeat(history.matrix.sizes > 0, links.matrix.sizes))
    return kept.trimmed().rows(links.ids)


def to_known(links: Blocked[Block], users: Blocked[Table]) -> tuple[Blocked[Block], Blocked[Table]]:
    """Return the links that lead to `users`, and the row of `users` for each column, in two rounds."""
    friends = lookup(map_blocks(lambda block: block.column_ids, links), users)
    return map_blocks(Block.columns, links, ids_of(friends)), friends


def strengths(links: Block) -> Block:
    """Return the links with each user's weights divided by their largest, if that is above 1."""
    matrix, largest = links.matrix, np.ones(len(links.ids), np.float32)
    np.maximum.at(largest, matrix.entry_rows(), matrix.data)
    return links.with_values(matrix.data / np.repeat(largest, matrix.sizes))


def normalized(links: Block) -> Block:
    """Return the links with each user's weights scaled to add up to 1."""
    matrix = links.matrix
    return links.with_values(matrix.data / np.repeat(matrix.row_sums(matrix.data), matrix.sizes))


def friend_means(links: Block, rows: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each user's friends' `rows`, or zeros for a user with no friends."""
    return times(normalized(links).matrix, rows)


def count_followers(links: Blocked[Block], users: Blocked[Table]) -> Blocked[np.ndarray]:
    """Return how many links lead to each of `users`."""
    return map_blocks(
        lambda found, table: found.lookup(table.ids)["links"], column_counts(links, "links"), users
    )
