"""What lists, predictions and the other tables need of a trained model."""

from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.tables import Table
from spark_rec.ranking.ranked import Ranked

Role = Literal["user", "item"]
Scores = tuple[np.ndarray, np.ndarray]
"""A score for each pair, and whether the model knew both of its ids."""
Reasons = tuple[pa.Array, np.ndarray]
"""Ids, and for each pair a row of positions among them: the strongest first, and -1 where they run out."""


class Ranker(Protocol):
    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[Ranked]:
        """A list for each row of `excluded`, without that row's items; empty for an unknown user.

        `eligible` holds, in the blocks of the items, those that may be listed at all.
        """


class Scorer(Ranker, Protocol):
    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        """The pairs stand in the blocks of their users. Ids may repeat, be unknown or be null."""

    def transposed(self, users: Blocked[Table], count: int) -> Ranker:
        """Ranks the users for each item by the same scores. There are `count` of these `users`."""

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[Ranked]:
        """For each of the `asked` ids, the most similar others among the `eligible`, of `count` in all."""

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        """What contributes most to each pair's score: some of the user's `likes`, or other users."""
