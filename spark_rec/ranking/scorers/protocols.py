"""The interfaces through which lists, predictions and the other tables use a trained model."""

from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.tables import Table
from spark_rec.ranking.ranked import RankedLists

Role = Literal["user", "item"]
Scores = tuple[np.ndarray, np.ndarray]
"""A score for each pair, and whether the model knew both of its ids."""
Reasons = tuple[pa.Array, np.ndarray]
"""Some ids, and for each pair a row of positions among them, strongest first and padded with -1."""


class Retriever(Protocol):
    """A retriever proposes each user's best candidates, which is the first stage of ranking."""

    def rank(self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int) -> Blocked[RankedLists]:
        """Return the top `size` items for each row of `excluded`, leaving out the items of that row.

        `eligible` holds the items that may be listed at all, each in its own block. An unknown user gets an
        empty list.
        """


class Scorer(Retriever, Protocol):
    """A scorer is a retriever that also scores given pairs, finds similar ids and explains its scores."""

    def score(self, users: Blocked[pa.Array], items: Blocked[pa.Array]) -> Blocked[Scores]:
        """Score pairs, given in the blocks of their users. Ids may repeat, be unknown or be null."""

    def transposed(self, users: Blocked[Table], count: int) -> Retriever:
        """Return a retriever that ranks the `count` `users` for each item, by the same scores."""

    def similar(
        self, role: Role, asked: Blocked[pa.Array], eligible: Blocked[pa.Array], size: int, count: int
    ) -> Blocked[RankedLists]:
        """Return the most similar `eligible` ids for each `asked` id. There are `count` ids in all."""

    def explain(
        self, likes: Blocked[Block], users: Blocked[pa.Array], items: Blocked[pa.Array], size: int
    ) -> tuple[Role, Blocked[Reasons]]:
        """Return what contributes most to each pair's score: some of the user's `likes`, or other users."""
