"""What the social models share: they train on the users who have ratings, and the rest follow their friends.

A user with links and no ratings gets

    mean row + resemblance x (their friends' mean row - mean row)

where the resemblance is the slope of that line among the users who do have ratings. The papers' own terms
leave such a user at zero unless somebody else links to the same friends.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spark_rec.dataset.dataset import Dataset, count_by_user
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, attach
from spark_rec.models.base import BlockedColumns, Parameters, TrainedModel
from spark_rec.models.factorization.scaling import UNSCALED
from spark_rec.models.factorization.solvers.row_problems import by_column
from spark_rec.models.social.links import friend_means, of_raters, raters, to_known
from spark_rec.models.training import Epoch, Initializer, Iterative
from spark_rec.ranking.scorers.protocols import Scorer

_PRIOR_RESEMBLANCE, _PRIOR_USERS = 0.5, 5  # This prior decides if few users have both ratings and links.
_MIN_RESEMBLANCE = 0.1  # keeps a list personal


class Social(Iterative):
    uses = frozenset({"links"})
    needs = "links"

    @abstractmethod
    def linked_epochs(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> Iterator[Epoch]:
        """Train, and yield after each epoch. `links` holds only those of the users who have ratings."""

    @abstractmethod
    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> BlockedColumns:
        """Return the user columns for new histories, whose friends may be unknown to the model."""

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        links = _links_or_empty(data.side_data.links, data.history)
        for epoch in self.linked_epochs(data, map_blocks(of_raters, links, data.history), seed, initializer):
            yield Epoch(epoch.loss, partial(_with_unrated, epoch, links, data.users))

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        links = _links_or_empty(side_data.links, history)
        learned = self.linked_fold_in(history, map_blocks(of_raters, links, history), trained)
        users = attach(map_blocks(count_by_user, history, trained.feedback), learned)
        return learned | _impute_unrated(
            users, _friend_summaries(links, trained.users), trained.shared["unrated"]
        )

    def scorer(self, trained: TrainedModel) -> Scorer:
        return super().scorer(replace(trained, users=map_blocks(_count_imputed_as_known, trained.users)))


def _links_or_empty(links: Blocked[Block] | None, history: Blocked[Block]) -> Blocked[Block]:
    return links or map_blocks(
        lambda block: Block(block.ids, block.ids[:0], block.reindex_columns(block.column_ids[:0])), history
    )


def _count_imputed_as_known(users: Table) -> Table:
    """The scorer knows the users with interactions, and so must those whose friends gave them factors."""
    return users.with_columns({"interactions": users["interactions"] + users["factors"].any(axis=1)})


def _friend_summaries(links: Blocked[Block], users: Blocked[Table]) -> Blocked[Table]:
    """Return whether each user is `linked` to friends with ratings, and those friends' `mean` row."""

    def summarize(block: Block, friends: Table) -> Table:
        return Table(
            block.ids, {"linked": block.matrix.sizes > 0, "mean": friend_means(block, UNSCALED.rows(friends))}
        )

    return map_blocks(
        summarize, *to_known(links, map_blocks(lambda table: raters(table).select("factors", "bias"), users))
    )


def _with_unrated(epoch: Epoch, links: Blocked[Block], counts: Blocked[Table]) -> Parameters:
    learned = epoch.learned()
    users = attach(counts, learned.users)
    friends = _friend_summaries(links, users)
    line = _fit_line(map_blocks(_line_sums, users, friends).total())
    imputed = learned.users | _impute_unrated(users, friends, line)
    return replace(learned, users=imputed, shared=learned.shared | {"unrated": line})


def _line_sums(users: Table, friends: Table) -> np.ndarray:
    """Sum 1, y and y y over the raters, and 1, x, y, x x and x y over the linked ones, for each column."""
    rated, rows = users["interactions"] > 0, UNSCALED.rows(users).astype(float)
    own, x, y = (
        rows[rated],
        friends["mean"][rated & friends["linked"]].astype(float),
        rows[rated & friends["linked"]],
    )
    return np.array([part.sum(axis=0) for part in (own**0, own, own * own, x**0, x, y, x * x, x * y)])


def _fit_line(sums: np.ndarray) -> dict[str, Any]:
    """Return the `mean` row, and the `resemblance` of the factors and of the bias."""
    count, total, squares, linked, x, y, xx, xy = sums
    mean = total / count
    prior = _PRIOR_USERS * np.maximum(squares / count - mean**2, 1e-12)
    across = xy - mean * (x + y) + linked * mean**2 + prior * _PRIOR_RESEMBLANCE
    along = xx - 2 * mean * x + linked * mean**2 + prior
    slopes = across[:-1].sum() / along[:-1].sum(), across[-1] / along[-1]
    return {"mean": mean.tolist(), "resemblance": np.clip(slopes, _MIN_RESEMBLANCE, 1).tolist()}


def _impute_unrated(users: Blocked[Table], friends: Blocked[Table], line: dict[str, Any]) -> BlockedColumns:
    def impute(table: Table, summary: Table) -> np.ndarray:
        mean, rows, unrated = np.array(line["mean"]), UNSCALED.rows(table), table["interactions"] == 0
        slopes = by_column(line["resemblance"], len(mean))
        rows[unrated] = (mean + slopes * (summary["mean"][unrated] - mean)) * summary["linked"][unrated, None]
        return rows

    return UNSCALED.columns(map_blocks(impute, users, friends))
