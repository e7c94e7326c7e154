"""A random walk from a user's items, through their other users, to new items. With n a number of likes,

    W_ij = n_i^-alpha  n_j^-beta  sum over the users u who like both of n_u^-alpha

Paudel et al., "Updatable, Accurate, Diverse, and Scalable Recommendations for Interactive Applications",
ACM TiiS 2016.
"""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table
from spark_rec.models.cost import Workload
from spark_rec.models.neighbors.item_weights import ItemWeights
from spark_rec.models.neighbors.limits import check_work, long_row_notes, without_long_rows
from spark_rec.models.neighbors.settings import JoinSettings, item_neighbors
from spark_rec.ranges import Around, Between
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.similarity_join import PLAIN_PRODUCT, Profiles, RowComparison


class RP3beta(ItemWeights, JoinSettings):
    """Three steps of a random walk over the likes, with popular items held back."""

    name = "rp3beta"

    neighbors: Annotated[int | None, Around(5)] = Field(None, ge=1, le=100_000)
    """How many weights each item keeps. Default: 300, and 100 for large data."""
    alpha: Annotated[float | None, Between(0, 1.5, step=0.25)] = Field(None, ge=0, le=4)
    """The power of each step's probability: 1 is a plain walk. Default: from the data."""
    beta: Annotated[float | None, Between(0, 1, step=0.15)] = Field(None, ge=0, le=4)
    """How much an item's popularity counts against it. Default: from the data."""

    def cost(self, workload: Workload) -> float:
        return self.join_cost("item", workload)

    def with_defaults(self, data: Dataset) -> Self:
        """Short histories say little about a taste, so popularity must be left more of its weight."""
        likes = data.shape.likes / data.shape.users
        alpha, beta = np.clip(0.2 * np.log(likes), 0.3, 0.7), np.clip(0.05 * likes**0.5, 0.1, 0.45)
        return self.fill_defaults(alpha=float(alpha), beta=float(beta), neighbors=item_neighbors(data.shape))

    def weights(
        self, by_user: Blocked[Block], by_item: Blocked[Block]
    ) -> tuple[Blocked[Block], dict[str, Any]]:
        assert self.neighbors is not None
        users = lookup(
            map_blocks(lambda block: block.column_ids, by_item),
            map_blocks(_power, by_user, "weight", self.alpha),
        )
        asking = map_blocks(Profiles, by_item, map_blocks(_power, by_item, "size", self.alpha), users)
        walks = RowComparison(asking, map_blocks(_power, by_item, "size", self.beta), by_user, PLAIN_PRODUCT)
        walks = without_long_rows(walks, self.max_history)
        check_work(walks, "item", self.max_pairs)
        weights = map_blocks(RankedLists.as_block, walks.nearest(self.neighbors))
        return weights, long_row_notes(by_user, self.max_history)


def _power(likes: Block, name: str, exponent: float) -> Table:
    return Table(likes.ids, {name: np.maximum(likes.matrix.sizes, 1) ** -float(exponent)})
