"""What `auto` may try, and what each costs.

Work is in seconds of one usual core, estimated from the data's shape. The clock never decides anything.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from spark_rec.auto.members import member_class
from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.tables import Table
from spark_rec.models.base import Model
from spark_rec.models.implicit.ials import IALS
from spark_rec.models.neighbors.ease import items_that_fit
from spark_rec.models.neighbors.settings import item_neighbors

Target = Literal["likes", "ratings"]

_EASE_ITEMS = 1000, 6000  # the cost of its inverse grows with the cube
_LIKES_PER_EASE_ITEM = 15


@dataclass(frozen=True)
class Load:
    """The sizes that work follows. `rows` are the likes or the ratings."""

    users: float
    items: float
    rows: float
    item_pairs: float
    """Pairs of items within a user's rows."""
    user_pairs: float
    links: float
    features: float

    @classmethod
    def of(cls, data: Dataset, target: Target) -> "Load":
        column, extras = "likes" if target == "likes" else "interactions", data.extras
        counts = map_blocks(
            _counts, column, data.users, data.items, extras.links, extras.users, extras.items
        ).total()
        return cls(data.shape.users, data.shape.items, getattr(data.shape, column), *counts.tolist())

    def sampled(self, share: float) -> "Load":
        """For a share of the users."""
        rows = share * self.rows
        pairs = share * self.item_pairs, share**2 * self.user_pairs
        return Load(
            share * self.users, min(self.items, rows), rows, *pairs, share * self.links, self.features
        )


def _counts(
    column: str, users: Table, items: Table, links: Block | None, *features: Block | None
) -> np.ndarray:
    pairs = [np.square(table[column], dtype=float).sum() for table in (users, items)]
    entries = [len(block.matrix.indices) if block else 0 for block in (links, *features)]
    return np.array([*pairs, entries[0], sum(entries[1:])])


def _alternating(model: Any, load: Load) -> float:
    per_factor = 2e-9 * load.rows + 2e-10 * model.width * (load.users + load.items)
    return model.iterations * model.width * per_factor


def _item_join(model: Any, load: Load) -> float:
    return 1.5e-9 * load.item_pairs + model.width * (1.2e-7 * load.items + 1.2e-9 * load.rows)


def _user_join(model: Any, load: Load) -> float:
    return 2e-9 * load.user_pairs + model.width * (1.2e-7 * load.users + 1.2e-9 * load.rows)


def _friends(model: Any, load: Load) -> float:
    return 5e-8 * load.rows + 2e-9 * load.links * load.rows / load.users


def _inversion(model: Any, load: Load) -> float:
    items = min(model.max_items, load.items)
    return 1.3e-11 * items**3 + 1.5e-9 * load.item_pairs + 1.2e-9 * model.neighbors * load.rows


def _sampling(model: Any, load: Load) -> float:
    entries = load.rows * (1 + 2 * getattr(model, "rated_items", False)) + load.features
    return model.iterations * model.rank**2 * (2.4e-10 * entries + 1.2e-8 * (load.users + load.items))


def _descent(model: Any, load: Load) -> float:
    steps = load.rows * (getattr(model, "negatives", None) or 1) + load.links + load.features
    return model.iterations * model.width * 4e-9 * (steps + load.users + load.items)


class Move(NamedTuple):
    """One move of a setting away from its default."""

    key: str
    factor: float = 1
    shift: float = 0

    def moved(self, default: float, moves: int) -> float:
        value = default * self.factor**moves + self.shift * moves
        return round(value) if isinstance(default, int) else float(f"{value:.3g}")


@dataclass(frozen=True)
class Family:
    name: str
    work: Callable[[Any, Load], float]
    """Of training and ranking."""
    steps: Sequence[Move] = ()
    """The most telling first. A default may follow from the settings after it."""
    share: float = 0.5
    """Of the budget, for tuning."""
    settings: dict[str, Any] = field(default_factory=dict)
    trial_overrides: dict[str, Any] = field(default_factory=dict)
    """Settings that make a trial cheaper."""
    least_weight: float = 0
    """What it gets even if it gains nothing, for the sake of users whom no other member knows."""

    @property
    def unmoved(self) -> tuple[int, ...]:
        return (0,) * len(self.steps)

    def model(self, data: Dataset, moves: Sequence[int]) -> tuple[Model, dict[str, Any]]:
        """The model, and its moved settings. Moves carry over from a sample where values would not."""
        kind = member_class(self.name)
        moved: dict[str, Any] = {}
        for step, count in reversed(list(zip(self.steps, moves, strict=True))):
            if count:
                default = kind(**self.settings | moved).with_defaults(data)
                moved[step.key] = step.moved(getattr(default, step.key), count)
        return kind(**self.settings | moved), moved

    def for_trials(self) -> "Family":
        return replace(self, settings=self.settings | self.trial_overrides)

    def cost(self, data: Dataset, load: Load) -> float:
        return self.work(member_class(self.name)(**self.settings).with_defaults(data), load)


def families(data: Dataset, target: Target) -> list[Family]:
    """Those that suit the data. The first is the one to trust unseen."""
    return (_for_lists if target == "likes" else _for_ratings)(data)


def _for_lists(data: Dataset) -> list[Family]:
    """Sizes are settled on the whole data, since a sample would ask for others."""
    rank, neighbors = IALS().with_defaults(data).rank, item_neighbors(data.shape)
    wanted = int(np.clip(data.shape.likes // _LIKES_PER_EASE_ITEM, *_EASE_ITEMS))
    ease = {"max_items": min(wanted, items_that_fit(data.engine.task_memory)), "neighbors": 2 * neighbors}
    penalty = Move("reg", 1.35), Move("reg_exponent", shift=0.4), Move("alpha", 2)
    walk = Move("beta", shift=0.15), Move("alpha", shift=0.25)
    found = [
        Family("ials", _alternating, penalty, 1, {"rank": rank}, {"iterations": 6}),
        Family("rp3beta", _item_join, walk, 0.5, {"neighbors": neighbors}),
        Family("ease", _inversion, [Move("reg", 3)], 0.3, ease),
        Family("user-knn", _user_join, [Move("neighbors", 3)], 0.2, {"target": "likes", "neighbors": 50}),
    ]
    if data.extras.kinds & {"features", "context"}:
        found.append(Family("fm", _descent, [Move("reg", 2)], 0.5, {"target": "likes"}))
    if "links" in data.extras.kinds:
        found.append(Family("friends", _friends, least_weight=0.01))
    return found


def _for_ratings(data: Dataset) -> list[Family]:
    """A sampler is not hurried: a short chain would lose to models that a full one beats."""
    kinds = data.extras.kinds
    plain = Family("biased-mf", _sampling, [Move("rank", 2)], 1)
    if kinds & {"features", "context"}:
        plain = replace(plain, name="fm", settings={"target": "ratings"})
    found = [
        plain,
        Family("fm", _sampling, (), 1, {"target": "ratings", "rated_items": True}),
        Family("item-knn", _item_join, settings={"target": "ratings"}),
    ]
    if "links" in kinds:
        found += [
            Family(name, _descent, [Move("link_weight", 3)]) for name in ("trust-svd", "social-mf", "sorec")
        ]
    if "context" in kinds:
        found.append(Family("tucker", _descent, [Move("shrinkage", 2)]))
    return found
