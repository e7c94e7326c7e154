"""What a user's friends like. With t the weights of the links and x the likes, an item scores

    sum over friends v of t_uv x_vi / sqrt(sum over friends v of t_uv)

It is too weak to be a model of its own, but it needs no like of the user's.
"""

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.recency import recency
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.list_columns import from_columns, to_columns
from spark_rec.engine.tables import ids_of
from spark_rec.models.base import BlockedColumns, Model, Parameters, TrainedModel
from spark_rec.models.cost import Workload
from spark_rec.ranking.scorers.protocols import Scorer
from spark_rec.ranking.scorers.sparse import SparseScorer, Term

_TIE = 0.01  # the most that an item loses for having few likes, which orders the many equal sums


class Friends(Model):
    name = "friends"
    learns = "likes"
    uses = frozenset({"links"})
    needs = "links"

    def cost(self, workload: Workload) -> float:
        return 5e-8 * workload.rows + 2e-9 * workload.links * workload.rows / workload.users

    def train(self, data: Dataset, seed: int) -> Parameters:
        by_item = map_blocks(Block.rows, transpose(map_blocks(recency, data.likes())), ids_of(data.items))
        return Parameters(items=to_columns(map_blocks(_with_ties_broken, by_item), "users", "values"))

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        """Return no columns: the user table holds the links already."""
        return {}

    def scorer(self, trained: TrainedModel) -> Scorer:
        links = map_blocks(_normalized, from_columns(trained.users, "friends", "friend_weights"))
        likes = transpose(from_columns(trained.items, "users", "values"))
        return SparseScorer((Term("user", links, likes),), ids_of(trained.items))


def _with_ties_broken(by_item: Block) -> Block:
    matrix = by_item.matrix
    return by_item.with_values(matrix.data * (1 - _TIE / np.repeat(matrix.sizes, matrix.sizes)))


def _normalized(links: Block) -> Block:
    matrix = links.matrix
    return links.with_values(matrix.data / np.repeat(matrix.row_sums(matrix.data), matrix.sizes) ** 0.5)
