"""The training data, as a model sees it."""

from dataclasses import astuple, dataclass, field, replace

import numpy as np

from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_columns import among, shared_features, used, with_ids_of
from spark_rec.dataset.side_data import SideData
from spark_rec.dataset.splits import hash_split
from spark_rec.engine.blocks import Block, by_pair, transpose
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.half_step import Side
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.sparse import tally


@dataclass(frozen=True)
class DatasetStats:
    """Counts and sums over the whole data, with repeats settled."""

    users: int
    items: int
    interactions: int
    likes: int
    value_sum: float
    square_sum: float

    def __add__(self, other: "DatasetStats") -> "DatasetStats":
        return DatasetStats(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean(self) -> float:
        return self.value_sum / self.interactions

    @property
    def deviation(self) -> float:
        return max(self.square_sum / self.interactions - self.mean**2, 0.0) ** 0.5

    @property
    def spread(self) -> float:
        """A unit for ratings on any scale: their deviation, or 1 where they are all the same."""
        return self.deviation if self.deviation > 1e-6 * abs(self.mean) else 1.0


@dataclass(frozen=True)
class Dataset:
    history: Blocked[Block]
    """Everything that each user has seen, with its rating or count."""
    feedback: Feedback
    users: Blocked[Table]
    """The ids of `history`, with their numbers of `interactions` and `likes`."""
    items: Blocked[Table]
    """The same for the items, each in the block of its id."""
    shape: DatasetStats
    extras: SideData = field(default_factory=SideData)
    """After `with_side_data`, with a row for each of `users` or `items`."""
    plain: "Dataset | None" = None
    """What `with_side_data` started from."""

    @classmethod
    def of(cls, records: Blocked[Block], feedback: Feedback, extras: SideData | None = None) -> "Dataset":
        extras = extras or SideData()
        history = pairs_only(records, feedback) if extras.context else records
        users = map_blocks(count_by_user, history, feedback)
        items = sum_by_id(map_blocks(_count_by_item, history, feedback))
        extras = replace(extras, context_interactions=records if extras.context else None)
        return cls(history, feedback, users, items, map_blocks(_shape, history, users, items).total(), extras)

    def split(self, share: float, seed: int) -> tuple["Dataset", Blocked[Block]]:
        """The data without a seeded share of its pairs, and the records of those."""
        plain = self.plain or self
        kept, held = hash_split(plain.extras.context_interactions or plain.history, share, seed)
        return Dataset.of(kept, self.feedback, plain.extras), held

    def with_side_data(self, uses: frozenset[str]) -> "Dataset":
        """For a model that `uses` some extras: with the users and items that only those tell of."""
        plain = self.plain or self
        extras = used(plain.extras, uses)
        if not (extras.links or extras.users or extras.items):
            return replace(plain, extras=extras, plain=plain)
        user_ids = with_ids_of(ids_of(plain.users), extras.links, extras.users)
        item_ids = with_ids_of(ids_of(plain.items), extras.items if extras.new_items else None)
        extras = replace(
            extras,
            links=extras.links and among(map_blocks(Block.rows, extras.links, user_ids), user_ids),
            users=extras.users and shared_features(map_blocks(Block.rows, extras.users, user_ids)),
            items=extras.items and shared_features(map_blocks(Block.rows, extras.items, item_ids)),
            context_interactions=extras.context_interactions
            and map_blocks(Block.rows, extras.context_interactions, user_ids),
        )
        history = map_blocks(Block.rows, plain.history, user_ids)
        users, items = (
            map_blocks(Table.lookup, plain.users, user_ids),
            map_blocks(Table.lookup, plain.items, item_ids),
        )
        shape = map_blocks(_shape, history, users, items).total()
        return Dataset(history, self.feedback, users, items, shape, extras, plain)

    @property
    def engine(self) -> Engine:
        return self.history.engine

    def likes(self) -> Blocked[Block]:
        """Events are all likes, and as rounds a second copy of them would have to be stored."""
        plain = self.feedback.kind == "events" and not self.feedback.half_life
        return self.history if plain else map_blocks(only_likes, self.history, self.feedback)

    def sides(self, by_user: Blocked[Block], rank: int) -> tuple[Side, Side]:
        """`history`, or blocks made from it, laid out for half-steps on the users and on the items."""
        users = Side.of(by_user, ids_of(self.items), rank)
        items = Side.of(
            map_blocks(Block.rows, transpose(by_user), ids_of(self.items)), ids_of(self.users), rank
        )
        self.engine.checkpoint()
        return users, items


def pairs_only(records: Blocked[Block], feedback: Feedback) -> Blocked[Block]:
    """An entry for each pair: the mean of its ratings in all contexts, or the sum of its counts."""
    return map_blocks(by_pair, records, "mean" if feedback.kind == "ratings" else "sum")


def only_likes(block: Block, feedback: Feedback) -> Block:
    """The entries that are likes, with their strength as the value. Age has lowered that by `weights`."""
    if block.matrix.values is None and block.weights is None and feedback.kind != "ratings":
        return block
    strength = feedback.strength(block.matrix.data)
    if block.weights is not None:
        strength = strength * block.weights
    return block.where(strength > 0).with_values(strength[strength > 0])


def count_by_user(block: Block, feedback: Feedback) -> Table:
    return Table(
        block.ids, {"interactions": block.matrix.sizes, "likes": only_likes(block, feedback).matrix.sizes}
    )


def _count_by_item(block: Block, feedback: Feedback) -> Table:
    likes, width = only_likes(block, feedback), block.matrix.width
    columns = {
        "interactions": tally(block.matrix.indices, width),
        "likes": tally(likes.matrix.indices, width),
    }
    if feedback.half_life:
        # In whole steps, which add up alike in any order.
        steps = None if likes.weights is None else np.round(likes.weights * 2**16)
        columns["recent_likes"] = np.bincount(likes.matrix.indices, steps, width) / 2**16
    return Table(block.column_ids, columns)


def _shape(block: Block, users: Table, items: Table) -> DatasetStats:
    count, values = len(block.matrix.indices), block.matrix.values
    sums = (
        (count, count)
        if values is None
        else (values.sum(dtype=float), np.einsum("i,i", values, values, dtype=float))
    )
    return DatasetStats(len(users), len(items), count, int(users["likes"].sum()), *map(float, sums))
