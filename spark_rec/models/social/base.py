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
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, attach
from spark_rec.models.base import Learned, Parameters
from spark_rec.models.social.links import friend_means, of_raters, raters, to_known
from spark_rec.models.trained import TrainedModel
from spark_rec.models.training import Epoch, Initializer, Iterative
from spark_rec.ranking.scorers.protocols import Scorer

_PRIOR_RESEMBLANCE, _PRIOR_USERS = 0.5, 5  # what stands where few users have both ratings and links
_LEAST_RESEMBLANCE = 0.1  # keeps a list personal


class Social(Iterative):
    uses = frozenset({"links"})
    needs = "links"

    @abstractmethod
    def linked_epochs(
        self, data: Dataset, links: Blocked[Block], seed: int, origin: Initializer
    ) -> Iterator[Epoch]:
        """The training program. `links` holds only those of the users who have ratings."""

    @abstractmethod
    def linked_fold_in(
        self, history: Blocked[Block], links: Blocked[Block], trained: TrainedModel
    ) -> Learned:
        """The same for new histories. Their friends may be unknown to the model."""

    def epochs(self, data: Dataset, seed: int, origin: Initializer) -> Iterator[Epoch]:
        links = _or_none(data.extras.links, data.history)
        for epoch in self.linked_epochs(data, map_blocks(of_raters, links, data.history), seed, origin):
            yield Epoch(epoch.loss, partial(_with_unrated, epoch, links, data.users))

    def fold_in(self, history: Blocked[Block], trained: TrainedModel) -> Learned:
        links = _or_none(trained.extras.links, history)
        learned = self.linked_fold_in(history, map_blocks(of_raters, links, history), trained)
        users = attach(map_blocks(count_by_user, history, trained.feedback), learned)
        return learned | _followed(users, _circles(links, trained.users), trained.shared["unrated"])

    def scorer(self, trained: TrainedModel) -> Scorer:
        return super().scorer(replace(trained, users=map_blocks(_counting_friends, trained.users)))


def _or_none(links: Blocked[Block] | None, history: Blocked[Block]) -> Blocked[Block]:
    return links or map_blocks(
        lambda block: Block(block.ids, block.ids[:0], block.reindex_columns(block.column_ids[:0])), history
    )


def _counting_friends(users: Table) -> Table:
    """The scorer knows the users with interactions, and so must those whose friends gave them factors."""
    return users.with_columns({"interactions": users["interactions"] + users["factors"].any(axis=1)})


def _rows(users: Table) -> np.ndarray:
    return np.column_stack([users["factors"], users["bias"]])


def _circles(links: Blocked[Block], users: Blocked[Table]) -> Blocked[Table]:
    """Whether each user is `linked` to friends with ratings, and those friends' `mean` row."""

    def circles(block: Block, friends: Table) -> Table:
        return Table(
            block.ids, {"linked": block.matrix.sizes > 0, "mean": friend_means(block, _rows(friends))}
        )

    return map_blocks(
        circles, *to_known(links, map_blocks(lambda table: raters(table).select("factors", "bias"), users))
    )


def _with_unrated(epoch: Epoch, links: Blocked[Block], counts: Blocked[Table]) -> Parameters:
    learned = epoch.learned()
    users = attach(counts, learned.users)
    circles = _circles(links, users)
    line = _line(map_blocks(_sums, users, circles).total())
    followed = learned.users | _followed(users, circles, line)
    return replace(learned, users=followed, shared=learned.shared | {"unrated": line})


def _sums(users: Table, circles: Table) -> np.ndarray:
    """For each column, the sums of 1, y and y y over raters, and of 1, x, y, x x and x y over linked ones."""
    rated, rows = users["interactions"] > 0, _rows(users).astype(float)
    own, x, y = (
        rows[rated],
        circles["mean"][rated & circles["linked"]].astype(float),
        rows[rated & circles["linked"]],
    )
    return np.array([part.sum(axis=0) for part in (own**0, own, own * own, x**0, x, y, x * x, x * y)])


def _line(sums: np.ndarray) -> dict[str, Any]:
    """The `mean` row, and the `resemblance` of the factors and of the bias."""
    count, total, squares, linked, x, y, xx, xy = sums
    mean = total / count
    prior = _PRIOR_USERS * np.maximum(squares / count - mean**2, 1e-12)
    across = xy - mean * (x + y) + linked * mean**2 + prior * _PRIOR_RESEMBLANCE
    along = xx - 2 * mean * x + linked * mean**2 + prior
    slopes = across[:-1].sum() / along[:-1].sum(), across[-1] / along[-1]
    return {"mean": mean.tolist(), "resemblance": np.clip(slopes, _LEAST_RESEMBLANCE, 1).tolist()}


def _followed(users: Blocked[Table], circles: Blocked[Table], line: dict[str, Any]) -> Learned:
    def follow(table: Table, circle: Table) -> np.ndarray:
        mean, rows, unrated = np.array(line["mean"]), _rows(table), table["interactions"] == 0
        slopes = np.repeat(line["resemblance"], [len(mean) - 1, 1])
        rows[unrated] = (mean + slopes * (circle["mean"][unrated] - mean)) * circle["linked"][unrated, None]
        return rows

    rows = map_blocks(follow, users, circles)
    return {
        "factors": map_blocks(lambda part: part[:, :-1].copy(), rows),
        "bias": map_blocks(lambda part: part[:, -1].copy(), rows),
    }
