"""The half-step of an alternating solver, such as ALS: update one side's factors while the other's are fixed.

Normally a block fetches the fixed factors that its rows use, and solves those rows. A row with more entries
than a task has room for, such as a bestseller or a bot, is a split row. Its entries are stored in the blocks
that hold the fixed factors, and only their partial sums travel to the block that solves the row.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_reduce, exchange, map_blocks, sum_of
from spark_rec.engine.ids import by_partition, find, keys_of
from spark_rec.engine.routing import RoutingTable, fetch, plan_route
from spark_rec.kernels.sparse import Csr, compact


@dataclass(frozen=True)
class Rows:
    """The rows that a solver updates. The columns of `matrix` index the fixed factors that come with them."""

    matrix: Csr
    sizes: np.ndarray
    """The number of entries in each row, including those of a split row, which `matrix` leaves out."""
    keys: np.ndarray
    """A hash of each row's id, from which to derive its random numbers."""


class Solved(NamedTuple):
    """New factors with their losses, which a solver may return in place of bare factors."""

    factors: np.ndarray
    losses: np.ndarray
    """Each row's share of the loss."""


class Solver(Protocol):
    """A model's arithmetic for one half-step.

    `own` holds the current factors of the rows, and `fixed` those of the other side. `totals` is what the
    model asked to have summed over all blocks, such as a Gram matrix.
    """

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: Any) -> np.ndarray | Solved:
        """Return the new factors of the rows."""

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        """Return, for each split row, the partial sums over these entries that `finish` needs."""

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: Any) -> np.ndarray | Solved:
        """Return the new factors of the split rows from their `sums`. Their `matrix` is empty."""


@dataclass(frozen=True)
class Side:
    """The users or the items, laid out for half-steps."""

    rows: Blocked[Rows]
    route: Blocked[RoutingTable]
    split_row_parts: Blocked[dict[int, Csr]]
    """For each block with split rows, the entries of those rows whose fixed factors are in this block."""

    @staticmethod
    def of(blocks: Blocked[Block], other_ids: Blocked[pa.Array], rank: int) -> "Side":
        """Lay out `blocks` for half-steps that read the factors of `other_ids`."""
        count, limit = blocks.engine.blocks, blocks.engine.rows_that_fit(rank)
        whole = map_blocks(_whole_rows, blocks, limit)
        arrivals = exchange(map_blocks(_split_rows, blocks, limit, count))
        return Side(
            map_blocks(lambda pair: pair[0], whole),
            plan_route(map_blocks(lambda pair: pair[1], whole), other_ids),
            map_blocks(_place_split_rows, arrivals, other_ids),
        )


def _whole_rows(block: Block, limit: int) -> tuple[Rows, pa.Array]:
    matrix, sizes = block.matrix, block.matrix.sizes
    if sizes.max(initial=0) > limit:
        matrix = matrix.where(np.repeat(sizes <= limit, sizes))
    used, indices = compact(matrix.indices, matrix.width)
    rows = Rows(Csr(matrix.indptr, indices, matrix.values, len(used)), sizes, keys_of(block.ids))
    return rows, block.column_ids.take(used)


def _split_rows(block: Block, limit: int, blocks: int) -> dict[int, tuple[pa.Array, Csr]]:
    split = block.matrix.take(np.flatnonzero(block.matrix.sizes > limit))
    if not len(split):
        return {}
    by_column = split.transposed()
    return {
        destination: (block.column_ids.take(columns), by_column.take(columns).transposed())
        for destination, columns in by_partition(block.column_ids, blocks).items()
    }


def _place_split_rows(arrivals: dict[int, tuple[pa.Array, Csr]], ids: pa.Array) -> dict[int, Csr]:
    return {
        block: part.renumbered(find(columns, ids), len(ids)) for block, (columns, part) in arrivals.items()
    }


def half_step(
    side: Side,
    solver: Solver,
    own: Blocked[np.ndarray],
    fixed: Blocked[np.ndarray],
    totals: Blocked[Any] | None = None,
) -> Blocked[np.ndarray]:
    """Return the side's new factors, in one round. The solver gets the sum of the parts of `totals`."""
    return measured_half_step(side, solver, own, fixed, totals)[0]


def measured_half_step(
    side: Side,
    solver: Solver,
    own: Blocked[np.ndarray],
    fixed: Blocked[np.ndarray],
    totals: Blocked[Any] | None = None,
) -> tuple[Blocked[np.ndarray], Blocked[float]]:
    """Run `half_step`, and also return each block's sum of the losses that the solver reports."""
    sums = exchange(map_blocks(_split_row_sums, solver, side.split_row_parts, fixed))
    solved = map_blocks(
        _update, solver, side.rows, own, fetch(side.route, fixed), sums, totals and all_reduce(totals)
    )
    factors = map_blocks(lambda part: part.factors, solved)
    return factors, map_blocks(lambda part: part.losses.sum(dtype=float), solved)


def _split_row_sums(
    solver: Solver, split_row_parts: dict[int, Csr], fixed: np.ndarray
) -> dict[int, np.ndarray]:
    return {block: solver.sums(part, fixed) for block, part in split_row_parts.items()}


def _update(
    solver: Solver, rows: Rows, own: np.ndarray, fixed: np.ndarray, sums: dict[int, np.ndarray], totals: Any
) -> Solved:
    updated = _as_solved(solver.update(rows, own, fixed, totals))
    if sums:
        positions = np.flatnonzero(rows.sizes > rows.matrix.sizes)
        split = Rows(rows.matrix.take(positions), rows.sizes[positions], rows.keys[positions])
        finished = _as_solved(solver.finish(split, own[positions], sum_of(sums.values()), totals))
        updated.factors[positions], updated.losses[positions] = finished
    return updated


def _as_solved(result: np.ndarray | Solved) -> Solved:
    return result if isinstance(result, Solved) else Solved(result, np.zeros(len(result)))
