"""An ensemble as it is saved: its members' columns share one user table and one item table.

The first member with `factors` keeps that name, and `bias`. Any other column or table starts with its
member's name, as in `ease_neighbors`. `model.json` lists each member's names under `shared.members`.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, cast

from spark_rec.dataset.dataset import DatasetStats
from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.tables import Table
from spark_rec.models.base import Model, TrainedModel

if TYPE_CHECKING:
    from spark_rec.auto.model import Auto

_COUNTS = ("interactions", "likes", "recent_likes")

Names = dict[str, str]
"""A mapping from a member's own name for a column or a table to the name that it is saved under."""


def flattened(trained: TrainedModel) -> TrainedModel:
    """Return the model as it is saved, with any members' tables joined to its own. It cannot score."""
    if not (members := trained.members):
        return trained
    layouts, schemas, sides = _layouts(trained), dict(trained.schemas), {}
    for side in ("users", "items"):
        names = [layout[side] for layout in layouts]
        sides[side] = map_blocks(_joined, names, *(getattr(part, side) for part in (trained, *members)))
        schemas[side] = _joined(names, *(part.schemas[side] for part in (trained, *members)))
    tables, rows = {}, {}
    for member, layout in zip(members, layouts, strict=True):
        for own, saved in layout["tables"].items():
            tables[saved], schemas[saved] = member.tables[own], member.schemas[own]
            rows[saved] = member.table_rows[own]
    return replace(
        trained,
        users=sides["users"],
        items=sides["items"],
        tables=tables,
        schemas=schemas,
        table_rows=rows,
        shared={"members": layouts} | _without(trained.shared, "member_factors"),
        members=(),
    )


def _layouts(trained: TrainedModel) -> list[dict[str, Any]]:
    """Return where each member's parameters are saved, and what else it needs to score."""
    names = [member.model.name.replace("-", "_") for member in trained.members]
    dense = next((member for member in trained.members if "factors" in member.schemas["items"].columns), None)
    common = {side: set(trained.schemas[side].columns) for side in ("users", "items")}
    if trained.shared["notes"].get("users_over_max_history"):
        # The members were trained without some users, so they have their own counts of the items.
        common["items"] -= set(_COUNTS)
    layouts = []
    for number, (member, name) in enumerate(zip(trained.members, names, strict=True)):
        prefix = f"{name}_{number}_" if names.count(name) > 1 else f"{name}_"
        unprefixed = ("factors", "bias") if member is dense else ()
        layout = {"factor": trained.shared["member_factors"][number]}
        for side in ("users", "items"):
            columns = [column for column in member.schemas[side].columns if column not in common[side]]
            layout[side] = {own: own if own in unprefixed else prefix + own for own in columns}
        layout["tables"] = {own: prefix + own for own in member.tables}
        layouts.append(layout | {"shape": asdict(member.shape), "shared": member.shared})
    return layouts


def _joined(names: Sequence[Names], ensemble: Table, *members: Table) -> Table:
    """Return the ensemble's counts, then the members' columns, then the links and features."""
    joined = ensemble.select(*_COUNTS)
    for member, own_names in zip(members, names, strict=True):
        rows = member.select(*own_names).lookup(ensemble.ids)
        joined = joined.with_columns({saved: rows[own] for own, saved in own_names.items()})
    return joined.with_columns(ensemble.columns)


def unflattened(saved: TrainedModel) -> TrainedModel:
    """Return the model that `flattened` made `saved` from."""
    if not (layouts := saved.shared.get("members")):
        return saved
    taken = {
        side: [name for layout in layouts for name in layout[side].values()] for side in ("users", "items")
    }

    def part(model: Model, users: Names, items: Names, tables: Names) -> TrainedModel:
        schemas = {
            "users": _selected(saved.schemas["users"], users, taken["users"]),
            "items": _selected(saved.schemas["items"], items, taken["items"]),
        }
        return replace(
            saved,
            model=model,
            side_schema=saved.side_schema.used_by(model.uses),
            users=map_blocks(_selected, saved.users, users, taken["users"]),
            items=map_blocks(_selected, saved.items, items, taken["items"]),
            tables={own: saved.tables[name] for own, name in tables.items()},
            schemas=schemas | {own: saved.schemas[name] for own, name in tables.items()},
            table_rows={own: saved.table_rows[name] for own, name in tables.items()},
        )

    members = tuple(
        replace(
            part(member.model, layout["users"], layout["items"], layout["tables"]),
            shape=DatasetStats(**layout["shape"]),
            shared=layout["shared"],
        )
        for member, layout in zip(cast("Auto", saved.model).members or (), layouts, strict=True)
    )
    shared = {"member_factors": [layout["factor"] for layout in layouts]} | _without(saved.shared, "members")
    return replace(part(saved.model, {}, {}, {}), shared=shared, members=members)


def _selected(table: Table, names: Names, taken: list[str]) -> Table:
    """Return the columns that belong to no member, and those in `names` under their member's own names."""
    own = {own: table[saved] for own, saved in names.items()}
    return Table(table.ids, _without(dict(table.columns), *taken) | own)


def _without(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
