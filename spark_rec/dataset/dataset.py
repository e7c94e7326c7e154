"""The training data, as a model sees it."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_columns import shared_features, with_ids_of
from spark_rec.dataset.side_data import SideData
from spark_rec.dataset.splits import hash_split
from spark_rec.engine.blocks import Block, by_pair, transpose
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.half_step import Side
from spark_rec.engine.routing import filter_columns, sum_by_id
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.sparse import tally


@dataclass(frozen=True)
class DatasetStats:
    """Counts and sums over the whole data, with repeats merged."""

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
    repeats: str
    """The rule that merged repeated pairs, such as `latest` or `sum`."""
    side_data: SideData
    """After `with_side_data`, its blocks have a row for each of `users` or `items`."""
    original: "Dataset | None" = None
    """The dataset that `with_side_data` started from."""

    @classmethod
    def of(
        cls,
        records: Blocked[Block],
        feedback: Feedback,
        side_data: SideData | None = None,
        repeats: str | None = None,
    ) -> "Dataset":
        """Count the users and items of `records`, which have an entry for each pair in each context."""
        side_data = side_data or SideData()
        history = pairs_only(records, feedback) if side_data.context else records
        users = map_blocks(count_by_user, history, feedback)
        items = sum_by_id(map_blocks(_count_by_item, history, feedback))
        shape = map_blocks(_statistics, history, users, items).total()
        side_data = replace(side_data, context_interactions=records if side_data.context else None)
        repeats = repeats or ("latest" if feedback.kind == "ratings" else "sum")
        return cls(history, feedback, users, items, shape, repeats, side_data)

    def split(self, share: float, seed: int) -> tuple["Dataset", Blocked[Block]]:
        """Return the data without a seeded share of its pairs, and the records of those pairs."""
        data = self.original or self
        kept, held = hash_split(data.side_data.context_interactions or data.history, share, seed)
        return Dataset.of(kept, self.feedback, data.side_data, self.repeats), held

    def with_side_data(self, uses: frozenset[str]) -> "Dataset":
        """Return the data for a model that `uses` these kinds, with the ids that only their tables have."""
        data = self.original or self
        side = data.side_data.used_by(uses)
        if not (side.links or side.users or side.items):
            return replace(data, side_data=side, original=data)
        user_ids = with_ids_of(ids_of(data.users), side.links, side.users)
        item_ids = with_ids_of(ids_of(data.items), side.items if side.new_items else None)
        side = replace(
            side,
            links=side.links and filter_columns(map_blocks(Block.rows, side.links, user_ids), user_ids),
            users=side.users and shared_features(map_blocks(Block.rows, side.users, user_ids)),
            items=side.items and shared_features(map_blocks(Block.rows, side.items, item_ids)),
            context_interactions=side.context_interactions
            and map_blocks(Block.rows, side.context_interactions, user_ids),
        )
        history = map_blocks(Block.rows, data.history, user_ids)
        users = map_blocks(Table.lookup, data.users, user_ids)
        items = map_blocks(Table.lookup, data.items, item_ids)
        shape = map_blocks(_statistics, history, users, items).total()
        return Dataset(history, self.feedback, users, items, shape, self.repeats, side, data)

    @property
    def engine(self) -> Engine:
        return self.history.engine

    def likes(self) -> Blocked[Block]:
        """Return only the likes. Where those are the whole history, no second copy has to be stored."""
        all_likes = self.feedback.kind == "events" and not self.feedback.half_life
        return self.history if all_likes else map_blocks(only_likes, self.history, self.feedback)

    def sides(self, by_user: Blocked[Block], rank: int) -> tuple[Side, Side]:
        """Lay out `history`, or blocks made from it, for half-steps on the users and on the items."""
        users = Side.of(by_user, ids_of(self.items), rank)
        items = Side.of(
            map_blocks(Block.rows, transpose(by_user), ids_of(self.items)), ids_of(self.users), rank
        )
        self.engine.checkpoint()
        return users, items


def pairs_only(records: Blocked[Block], feedback: Feedback) -> Blocked[Block]:
    """Return an entry for each pair: the mean of its ratings in all contexts, or the sum of its counts."""
    return map_blocks(by_pair, records, "mean" if feedback.kind == "ratings" else "sum")


def only_likes(block: Block, feedback: Feedback) -> Block:
    """Return the entries that are likes. Each value is the like's strength times its time-decay weight."""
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
        # Weights are rounded to whole steps, so that they add up alike in any order.
        steps = None if likes.weights is None else np.round(likes.weights * 2**16)
        columns["recent_likes"] = np.bincount(likes.matrix.indices, steps, width) / 2**16
    return Table(block.column_ids, columns)


def _statistics(block: Block, users: Table, items: Table) -> DatasetStats:
    count, values = len(block.matrix.indices), block.matrix.values
    sums = (
        (count, count)
        if values is None
        else (values.sum(dtype=float), np.einsum("i,i", values, values, dtype=float))
    )
    return DatasetStats(len(users), len(items), count, int(users["likes"].sum()), *map(float, sums))
