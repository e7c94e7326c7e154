"""What EASE and RP3beta share: a score is the sum of the weights from the user's likes to the item."""

from abc import abstractmethod
from typing import Any

from spark_rec.data.feedback import Feedback
from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.listed import from_columns, to_columns
from spark_rec.engine.tables import ids_of
from spark_rec.models.base import Learned, Model, Parameters
from spark_rec.models.dataset import Dataset, only_likes
from spark_rec.models.recency import recency
from spark_rec.models.trained import Trained
from spark_rec.recommend.scorer import Scorer
from spark_rec.recommend.sparse import Sparse, Term


class ItemWeights(Model):
    learns = "likes"

    @abstractmethod
    def weights(
        self, by_user: Blocked[Block], by_item: Blocked[Block]
    ) -> tuple[Blocked[Block], dict[str, Any]]:
        """From the likes, with no values: a row for each item, best first, and notes for the manifest."""

    def train(self, data: Dataset, seed: int) -> Parameters:
        likes = each(_binary, data.history, data.feedback)
        weights, notes = self.weights(likes, transpose(likes))
        users, items = _user_columns(likes, data.feedback), to_columns(weights, "neighbors", "weights")
        return Parameters(users, items, {"notes": notes})

    def fold_in(self, history: Blocked[Block], trained: Trained) -> Learned:
        return _user_columns(each(_binary, history, trained.feedback), trained.feedback)

    def scorer(self, trained: Trained) -> Scorer:
        likes = from_columns(trained.users, "items", "values")
        term = Term("item", likes, from_columns(trained.items, "neighbors", "weights"))
        return Sparse((term,), ids_of(trained.items))


def _user_columns(likes: Blocked[Block], feedback: Feedback) -> Learned:
    return to_columns(each(recency, likes), "items", "values" if feedback.half_life else None)


def _binary(block: Block, feedback: Feedback) -> Block:
    return only_likes(block, feedback).with_values(None)
