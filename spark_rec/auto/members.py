"""The models inside `auto`: their settings, and how their columns share one user and one item table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from pydantic import Field, model_validator

from spark_rec.auto.friends import Friends
from spark_rec.dataset.dataset import Dataset, DatasetStats
from spark_rec.dataset.recency import ageless
from spark_rec.dataset.side_columns import kept_columns, used
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.errors import ConfigError
from spark_rec.models import model_class
from spark_rec.models.base import Learned, Model, Parameters
from spark_rec.models.trained import TrainedModel, train
from spark_rec.settings import Settings

_COUNTS = ("interactions", "likes", "recent_likes")
_VECTORS = ("factors", "bias")

Names = dict[str, str]
"""From a member's own name for a column or a table to the one that it is saved under."""


def member_class(name: str) -> type[Model]:
    return Friends if name == Friends.name else model_class(name)


class Member(Settings):
    section = "model.members."

    name: str
    weight: float = Field(1.0, gt=0)
    settings: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        kind = member_class(self.name)
        if "members" in kind.model_fields or not kind.personal:
            raise ConfigError(
                f"model.members cannot hold {self.name}. Use a model such as ials or biased-mf."
            )
        try:
            kind(**self.settings)
        except ConfigError as error:
            raise ConfigError(f"In the settings of {self.name} in model.members: {error}") from None
        return self

    @classmethod
    def of(cls, model: Model, weight: float) -> "Member":
        return cls(name=model.name, weight=weight, settings=model.model_dump(mode="json", exclude_none=True))

    @property
    def model(self) -> Model:
        return member_class(self.name)(**self.settings)

    def learning(self, target: str) -> "Member":
        """With this target, if the model has the choice and it is still open."""
        if not member_class(self.name).chooses_target or self.settings.get("target"):
            return self
        return self.model_copy(update={"settings": self.settings | {"target": target}})


def train_member(model: Model, data: Dataset, seed: int) -> TrainedModel:
    if model.needs and model.needs not in data.extras.kinds:
        raise ConfigError(
            f"{model.name} in model.members learns from {model.needs}, and there is no input.{model.needs}. "
            "Set it, or remove model.members to choose again."
        )
    only_rates = model.learns == "ratings" and not model.chooses_target
    return train(model, ageless(data) if only_rates else data, seed)


@dataclass(frozen=True)
class MemberLayout:
    """Where one member's parameters are, and what else it needs to score."""

    factor: float
    """What its scores are multiplied by."""
    users: Names
    items: Names
    tables: Names
    shape: dict[str, Any]
    shared: dict[str, Any]


def packed(
    members: Sequence[TrainedModel], factors: Sequence[float], data: Dataset, partial: bool
) -> Parameters:
    """The first member with `factors` keeps that name, and `bias`. Other names start with their member's.

    Members that saw only `partial` data keep their own counts of the items, which tell the ones they know.
    """
    extras, names = data.extras, [member.model.name.replace("-", "_") for member in members]
    common = {*_COUNTS, *kept_columns(extras.links, extras.users or extras.items)}
    common_items = common - set(_COUNTS) if partial else common
    dense = next((member for member in members if "factors" in member.schemas[1].columns), None)
    users: Learned = {}
    items: Learned = {}
    tables: dict[str, Blocked[Table]] = {}
    layouts = []
    for place, (member, name, factor) in enumerate(zip(members, names, factors, strict=True)):
        prefix, bare = (
            f"{name}_{place}_" if names.count(name) > 1 else f"{name}_",
            _VECTORS * (member is dense),
        )
        of_users, of_items = (
            {own: own if own in bare else prefix + own for own in blank.columns if own not in shared}
            for blank, shared in zip(member.schemas, (common, common_items), strict=True)
        )
        of_tables = {own: prefix + own for own in member.tables}
        users |= _lined_up(member.users, of_users, data.users)
        items |= _lined_up(member.items, of_items, data.items)
        tables |= {saved: member.tables[own] for own, saved in of_tables.items()}
        layouts.append(
            asdict(MemberLayout(factor, of_users, of_items, of_tables, asdict(member.shape), member.shared))
        )
    return Parameters(users, items, {"members": layouts}, tables)


def _lined_up(table: Blocked[Table], names: Names, rows: Blocked[Table]) -> Learned:
    """Ids that have only links or features get blanks from a member that has no use for those."""
    table = map_blocks(Table.lookup, table, ids_of(rows))
    return {saved: column_of(table, own) for own, saved in names.items()}


def unpacked(members: Sequence[Member], trained: TrainedModel) -> list[tuple[MemberLayout, TrainedModel]]:
    """Each member as a trained model of its own, on the users and items of `trained`."""
    layouts = [MemberLayout(**layout) for layout in trained.shared["members"]]
    taken = sorted(
        {saved for layout in layouts for saved in (*layout.users.values(), *layout.items.values())}
    )

    def view(model: Model, layout: MemberLayout) -> TrainedModel:
        return replace(
            trained,
            model=model,
            shape=DatasetStats(**layout.shape),
            users=map_blocks(_own, trained.users, layout.users, taken),
            items=map_blocks(_own, trained.items, layout.items, taken),
            shared=layout.shared,
            schemas=(
                _own(trained.schemas[0], layout.users, taken),
                _own(trained.schemas[1], layout.items, taken),
            ),
            tables={own: trained.tables[saved] for own, saved in layout.tables.items()},
            extras=used(trained.extras, model.uses),
        )

    return [(layout, view(member.model, layout)) for member, layout in zip(members, layouts, strict=True)]


def _own(table: Table, names: Names, taken: list[str]) -> Table:
    """Folded-in users lack the columns that only training gives."""
    common = {name: column for name, column in table.columns.items() if name not in taken}
    return Table(
        table.ids, common | {own: table[saved] for own, saved in names.items() if saved in table.columns}
    )
