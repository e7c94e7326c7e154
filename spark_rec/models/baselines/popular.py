"""Popularity: an item's score is the number of users who like it."""

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked
from spark_rec.models.base import BlockedColumns, Model, Parameters, TrainedModel
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Scorer


class Popular(Model):
    """The items that the most users like, the same for everyone."""

    name = "popular"
    learns = "likes"
    personal = False

    def train(self, data: Dataset, seed: int) -> Parameters:
        """Every model's item table has the counts already, for the fallback."""
        return Parameters()

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        return {}

    def scorer(self, trained: TrainedModel) -> Scorer:
        return popularity(trained.items, trained.shape.items)
