"""What a user's friends like. With t the weights of the links and x the likes, an item scores

    sum over friends v of t_uv x_vi / sqrt(sum over friends v of t_uv)

It is too weak to be a model of its own, but it needs no like of the user's.
"""

import numpy as np

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.listed import from_columns, to_columns
from spark_rec.engine.tables import ids_of
from spark_rec.models.base import Learned, Model, Parameters
from spark_rec.models.dataset import Dataset
from spark_rec.models.recency import recency
from spark_rec.models.trained import Trained
from spark_rec.recommend.scorer import Scorer
from spark_rec.recommend.sparse import Sparse, Term

_TIE = 0.01  # the most that an item loses for having few likes, which orders the many equal sums


class Friends(Model):
    name = "friends"
    learns = "likes"
    uses = frozenset({"links"})
    needs = "links"

    def train(self, data: Dataset, seed: int) -> Parameters:
        by_item = each(Block.rows, transpose(each(recency, data.likes())), ids_of(data.items))
        return Parameters(items=to_columns(each(_untied, by_item), "users", "values"))

    def fold_in(self, history: Blocked[Block], trained: Trained) -> Learned:
        """Every model's user table has the links already."""
        return {}

    def scorer(self, trained: Trained) -> Scorer:
        links = each(_shares, from_columns(trained.users, "friends", "friend_weights"))
        likes = transpose(from_columns(trained.items, "users", "values"))
        return Sparse((Term("user", links, likes),), ids_of(trained.items))


def _untied(by_item: Block) -> Block:
    matrix = by_item.matrix
    return by_item.with_values(matrix.data * (1 - _TIE / np.repeat(matrix.sizes, matrix.sizes)))


def _shares(links: Block) -> Block:
    matrix = links.matrix
    return links.with_values(matrix.data / np.repeat(matrix.row_sums(matrix.data), matrix.sizes) ** 0.5)
