"""A ridge regression of each item on all the others. With X the binary matrix of likes, minimize

    |X - X B|^2 + reg |B|^2  with a zero diagonal:  B_ij = -Z_ij / Z_jj,  Z = (X'X + reg I)^-1

X'X comes from the block join. Its inverse is dense and is computed in one task, so only the most liked
items take part. Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", WWW 2019.
"""

import logging
import math
from operator import add
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_gather, exchange, map_blocks
from spark_rec.engine.ids import by_partition, find
from spark_rec.engine.join import Tile, block_join
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError
from spark_rec.kernels.neighbors.item_regression import Band, lower_bands, regression_weights
from spark_rec.kernels.sparse import Csr, recode
from spark_rec.models.cost import Workload
from spark_rec.models.neighbors.item_weights import ItemWeights
from spark_rec.ranges import Around

log = logging.getLogger(__name__)

_BYTES_PER_CELL = 7  # the float32 matrix, and the sparse triangle that it is filled from
_SMALL = 1000  # items, whose matrix fits any task


def items_that_fit(task_memory: int) -> int:
    return max(_SMALL, math.isqrt(task_memory // _BYTES_PER_CELL))


class EASE(ItemWeights):
    """A linear model that predicts each item from the user's other items."""

    name = "ease"

    reg: Annotated[float | None, Around(10, step=3)] = Field(None, gt=0)
    """The penalty on the squared weights. Default: 100, and more where items have many likes."""
    neighbors: Annotated[int, Around(4)] = Field(500, ge=1)
    """How many weights each item keeps, the largest in size."""
    max_items: int | None = Field(None, ge=1, le=65_536)
    """Only this many of the most liked items take part; the others are listed only as fallbacks.
    Default: as many as fit in engine.task_memory_mb, about 12,000."""

    def cost(self, workload: Workload) -> float:
        items = min(self.max_items or workload.items, workload.items)
        return 1.3e-11 * items**3 + 1.5e-9 * workload.item_pairs + 1.2e-9 * self.neighbors * workload.rows

    def with_defaults(self, data: Dataset) -> Self:
        room, shape = items_that_fit(data.engine.task_memory), data.shape
        if (wanted := min(self.max_items or 0, shape.items)) > room:
            raise ConfigError(
                f"The matrix of {wanted:,} items does not fit in a task. Lower model.max_items to {room:,}, "
                f"raise engine.task_memory_mb to {math.ceil(wanted**2 * _BYTES_PER_CELL / 2**20):,}, "
                "or use rp3beta, which has no such limit."
            )
        limit = min(room, 65_536)
        if self.max_items is None and shape.items > limit:
            log.warning(
                "ease uses at most the %d most liked of %d items (model.max_items).", limit, shape.items
            )
        return self.fill_defaults(max_items=limit, reg=max(100.0, 20 * (shape.likes / shape.items) ** 0.5))

    def weights(
        self, by_user: Blocked[Block], by_item: Blocked[Block]
    ) -> tuple[Blocked[Block], dict[str, Any]]:
        chosen = map_blocks(self._choose, all_gather(map_blocks(self._most_liked, by_item)))
        own = map_blocks(
            lambda block, ids: block.rows(block.ids.filter(find(block.ids, ids) >= 0)), by_item, chosen
        )
        bands = block_join(
            map_blocks(lambda block: Table(block.ids), own), [by_user], _gram, add, own, chosen
        )
        solved = exchange(
            map_blocks(
                self._solve,
                exchange(map_blocks(lambda part: {0: part}, bands)),
                chosen,
                by_user.engine.blocks,
            )
        )
        weights = map_blocks(lambda inbox, block: inbox[0].rows(block.ids), solved, by_item)
        failed, used, liked = map_blocks(_count, weights, own, by_item).total().tolist()
        if failed:
            raise ConfigError(f"ease cannot invert its matrix with model.reg={self.reg}. Raise model.reg.")
        return weights, {"items_in_ease": used, "items_over_max_items": liked - used}

    def _most_liked(self, by_item: Block) -> Table:
        """Return the block's most liked items. One more than `max_items` tells whether any is left out."""
        assert self.max_items is not None
        table = Table(by_item.ids, {"likes": by_item.matrix.sizes}).where(by_item.matrix.sizes > 0)
        return table.take(np.argsort(-table["likes"], kind="stable")[: self.max_items + 1])

    def _choose(self, parts: list[Table]) -> pa.Array:
        """Return the most liked items. Ties with an item that is left out go too, unless few would remain."""
        assert self.max_items is not None
        table = Table.concat(parts).sorted()
        order = np.argsort(-table["likes"], kind="stable")
        if len(order) > self.max_items:
            above = np.count_nonzero(table["likes"] > table["likes"][order[self.max_items]])
            order = order[: above if above > self.max_items // 4 else self.max_items]
        return pc.take(table.ids, np.sort(order))

    def _solve(self, inbox: dict[int, list[Band]], ids: pa.Array, blocks: int) -> dict[int, Block]:
        if not inbox:
            return {}
        assert self.reg is not None
        bands = [band for part in inbox.values() for band in part]
        weights = regression_weights(bands, len(ids), self.reg, self.neighbors)
        return {
            block: Block(ids.take(rows), ids, weights.take(rows))
            for block, rows in by_partition(ids, blocks).items()
        }


def _gram(tile: Tile, own: Block, chosen: pa.Array) -> list[Band]:
    index, places = tile.matrix(0, own.column_ids)
    rows = Csr(own.matrix.indptr, recode(own.matrix.indices, places), None, len(index))
    return lower_bands(rows, index, find(own.ids, chosen), find(tile.candidates.ids, chosen))


def _count(weights: Block, own: Block, by_item: Block) -> np.ndarray:
    failed = not np.isfinite(weights.matrix.data).all()
    return np.array([failed, len(own.ids), np.count_nonzero(by_item.matrix.sizes)])
