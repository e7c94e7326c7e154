"""The training data, as a model sees it."""

from dataclasses import astuple, dataclass, field, replace

import numpy as np

from spark_rec.data.feedback import Feedback
from spark_rec.engine.blocks import Block, by_pair, transpose
from spark_rec.engine.dataflow import Blocked, Engine, each
from spark_rec.engine.extras import Extras
from spark_rec.engine.half_step import Side
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.splits import hash_split
from spark_rec.engine.tables import Table, ids_of
from spark_rec.kernels.sparse import tally
from spark_rec.models.extras import among, shared_features, used, with_ids_of


@dataclass(frozen=True)
class Shape:
    """Counts and sums over the whole data, with repeats settled."""

    users: int
    items: int
    interactions: int
    likes: int
    value_sum: float
    square_sum: float

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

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
    shape: Shape
    extras: Extras = field(default_factory=Extras)
    """After `seen_by`, with a row for each of `users` or `items`."""
    plain: "Dataset | None" = None
    """What `seen_by` started from."""

    @classmethod
    def of(cls, records: Blocked[Block], feedback: Feedback, extras: Extras | None = None) -> "Dataset":
        extras = extras or Extras()
        history = pairs_only(records, feedback) if extras.context else records
        users = each(count_by_user, history, feedback)
        items = sum_by_id(each(_count_by_item, history, feedback))
        extras = replace(extras, situated=records if extras.context else None)
        return cls(history, feedback, users, items, each(_shape, history, users, items).total(), extras)

    def split(self, share: float, seed: int) -> tuple["Dataset", Blocked[Block]]:
        """The data without a seeded share of its pairs, and the records of those."""
        plain = self.plain or self
        kept, held = hash_split(plain.extras.situated or plain.history, share, seed)
        return Dataset.of(kept, self.feedback, plain.extras), held

    def seen_by(self, uses: frozenset[str]) -> "Dataset":
        """For a model that `uses` some extras: with the users and items that only those tell of."""
        plain = self.plain or self
        extras = used(plain.extras, uses)
        if not (extras.links or extras.users or extras.items):
            return replace(plain, extras=extras, plain=plain)
        user_ids = with_ids_of(ids_of(plain.users), extras.links, extras.users)
        item_ids = with_ids_of(ids_of(plain.items), extras.items if extras.new_items else None)
        extras = replace(
            extras,
            links=extras.links and among(each(Block.rows, extras.links, user_ids), user_ids),
            users=extras.users and shared_features(each(Block.rows, extras.users, user_ids)),
            items=extras.items and shared_features(each(Block.rows, extras.items, item_ids)),
            situated=extras.situated and each(Block.rows, extras.situated, user_ids),
        )
        history = each(Block.rows, plain.history, user_ids)
        users, items = each(Table.lookup, plain.users, user_ids), each(Table.lookup, plain.items, item_ids)
        shape = each(_shape, history, users, items).total()
        return Dataset(history, self.feedback, users, items, shape, extras, plain)

    @property
    def engine(self) -> Engine:
        return self.history.engine

    def likes(self) -> Blocked[Block]:
        """Events are all likes, and as rounds a second copy of them would have to be stored."""
        plain = self.feedback.kind == "events" and not self.feedback.half_life
        return self.history if plain else each(only_likes, self.history, self.feedback)

    def sides(self, by_user: Blocked[Block], rank: int) -> tuple[Side, Side]:
        """`history`, or blocks made from it, laid out for half-steps on the users and on the items."""
        users = Side.of(by_user, ids_of(self.items), rank)
        items = Side.of(each(Block.rows, transpose(by_user), ids_of(self.items)), ids_of(self.users), rank)
        self.engine.checkpoint()
        return users, items


def pairs_only(records: Blocked[Block], feedback: Feedback) -> Blocked[Block]:
    """An entry for each pair: the mean of its ratings in all contexts, or the sum of its counts."""
    return each(by_pair, records, "mean" if feedback.kind == "ratings" else "sum")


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


def _shape(block: Block, users: Table, items: Table) -> Shape:
    count, values = len(block.matrix.indices), block.matrix.values
    sums = (
        (count, count)
        if values is None
        else (values.sum(dtype=float), np.einsum("i,i", values, values, dtype=float))
    )
    return Shape(len(users), len(items), count, int(users["likes"].sum()), *map(float, sums))
