"""The few users, such as crawlers, whose histories are far longer than anyone else's.

One of them can hold most of the pairs of items, and most of the catalog. `auto` therefore chooses and trains
its members without them, and folds them in afterward.
"""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import filter_columns
from spark_rec.engine.tables import Table, ids_of
from spark_rec.errors import ConfigError
from spark_rec.models.base import TrainedModel
from spark_rec.models.fold_in import fold_in_users

log = logging.getLogger(__name__)

_LOWEST_LIMIT = 1024  # items
_FEW_SHARE, _FEW = 0.01, (3, 100)  # how many users may have extreme histories
_TIMES_LONGER = 8  # than the longest history of all the other users


@dataclass(frozen=True)
class LongHistories:
    limit: int | None
    count: int
    """The number of users with more items than `limit`."""
    rest: Dataset
    """The data without those users, and without the items that only they have."""
    records: Blocked[Block] | None = None
    """The interactions of those users."""

    @classmethod
    def of(cls, data: Dataset, limit: int | None) -> "LongHistories":
        """Set aside the users with more than `limit` items, or by default those who stand out."""
        lengths = map_blocks(_lengths, data.users).total()
        chosen = limit or default_limit(lengths)
        if not (count := sum(users for length, users in lengths.items() if length > chosen)):
            return cls(chosen, 0, data)
        records = data.side_data.context_interactions or data.history
        rest = Dataset.of(
            map_blocks(_select_users, records, data.users, chosen, False), data.feedback, data.side_data
        )
        if not rest.shape.interactions or (data.shape.likes and not rest.shape.likes):
            if limit:
                raise ConfigError(f"model.max_history={limit} leaves nothing to learn from. Raise it.")
            return cls(None, 0, data)
        log.warning(
            "Users with more than %s items (model.max_history), who are served but not learned from: %d.",
            f"{chosen:,}",
            count,
        )
        return cls(chosen, count, rest, map_blocks(_select_users, records, data.users, chosen, True))

    def folded_into(self, member: TrainedModel) -> TrainedModel:
        """Return a model that was trained on `rest`, with these users added."""
        if self.records is None:
            return member
        folded = fold_in_users(
            member, filter_columns(self.records, ids_of(member.items)), True, self.rest.side_data
        )
        return replace(folded, users=map_blocks(_with_every_column, folded.users, member.users))


def default_limit(lengths: Counter[int]) -> int:
    """Return the longest history that is not extreme, given the number of users with each length.

    The limit is a power of two, so that a few more users seldom change it.
    """
    ordered = sorted(lengths, reverse=True)
    longer = np.cumsum([lengths[length] for length in ordered])
    few = np.clip(_FEW_SHARE * longer[-1], *_FEW)
    usual = ordered[min(int(np.searchsorted(longer, few, side="right")), len(ordered) - 1)]
    return max(_LOWEST_LIMIT, 1 << (_TIMES_LONGER * usual - 1).bit_length())


def _with_every_column(folded: Table, trained: Table) -> Table:
    """Add the columns that only training gives, which folding in leaves out and the saved model needs."""
    return trained.lookup(folded.ids).with_columns(folded.columns)


def _lengths(users: Table) -> Counter[int]:
    lengths, counts = np.unique(users["interactions"], return_counts=True)
    return Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))


def _select_users(records: Block, users: Table, limit: int, long: bool) -> Block:
    wanted = (users["interactions"][find(records.ids, users.ids)] > limit) == long
    return records.where(np.repeat(wanted, records.matrix.sizes)).trimmed()
