"""What EASE and RP3beta share: a score is the sum of the weights from the user's likes to the item."""

from abc import abstractmethod
from typing import Any

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.recency import recency
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.list_columns import from_columns, to_columns
from spark_rec.engine.tables import ids_of
from spark_rec.models.base import BlockedColumns, Model, Parameters, TrainedModel
from spark_rec.ranking.scorers.protocols import Scorer
from spark_rec.ranking.scorers.sparse import SparseScorer, Term


class ItemWeights(Model):
    learns = "likes"

    @abstractmethod
    def weights(
        self, by_user: Blocked[Block], by_item: Blocked[Block]
    ) -> tuple[Blocked[Block], dict[str, Any]]:
        """Return each item's weights, largest first, and notes for the manifest, given the binary likes."""

    def train(self, data: Dataset, seed: int) -> Parameters:
        likes = map_blocks(_binary, data.history, data.feedback)
        weights, notes = self.weights(likes, transpose(likes))
        users, items = _user_columns(likes, data.feedback), to_columns(weights, "neighbors", "weights")
        return Parameters(users, items, {"notes": notes})

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        return _user_columns(map_blocks(_binary, history, trained.feedback), trained.feedback)

    def scorer(self, trained: TrainedModel) -> Scorer:
        likes = from_columns(trained.users, "items", "values")
        term = Term("item", likes, from_columns(trained.items, "neighbors", "weights"))
        return SparseScorer((term,), ids_of(trained.items))


def _user_columns(likes: Blocked[Block], feedback: Feedback) -> BlockedColumns:
    return to_columns(map_blocks(recency, likes), "items", "values" if feedback.half_life else None)


def _binary(block: Block, feedback: Feedback) -> Block:
    return only_likes(block, feedback).with_values(None)
