"""How many entries each column id has, over all blocks."""

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import tally


def column_counts(blocks: Blocked[Block], name: str) -> Blocked[Table]:
    """The counts as the column `name`, in the blocks where the column ids live. One round."""
    return sum_by_id(map_blocks(_count, blocks, name))


def _count(block: Block, name: str) -> Table:
    return Table(block.column_ids, {name: tally(block.matrix.indices, block.matrix.width)})
