"""Id columns: kept as they are spelled, and matched across types only where nothing is lost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.failures import refuse
from spark_rec.data.names import role_of, words
from spark_rec.data.roles import declared_column, listing, named_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table, column
from spark_rec.errors import DataError


def _is_fractional(kind: T.DataType) -> bool:
    return isinstance(kind, T.FloatType | T.DoubleType) or (
        isinstance(kind, T.DecimalType) and kind.scale > 0
    )


def id_type(table: Table, name: str) -> T.DataType:
    """The type of `id_column`."""
    kind = table.types[name]
    if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
        raise DataError(
            f"The column {name!r} of {table.key} holds {kind.simpleString()}, not ids. "
            "Expected one user and one item in each row: explode or flatten it first."
        )
    if isinstance(kind, T.StringType | T.NullType):
        return T.StringType()
    return T.LongType() if _is_fractional(kind) else kind


def id_column(table: Table, name: str) -> Column:
    """The ids in a column. The scan stops at one that is a fraction or that decoding has damaged."""
    kind, cell = table.types[name], column(name)
    if _is_fractional(kind):
        whole = cell.try_cast("long")
        fraction = refuse(
            f"The column {name!r} of {table.key} holds ",
            cell,
            ", but ids are whole numbers or text. Name another in input.columns, or cast it to text.",
        )
        return F.when(whole == cell, whole).when(~F.isnan(cell) & cell.isNotNull(), fraction)
    if table.encoding and isinstance(kind, T.StringType):
        return table.intact(cell, "The id")
    return cell if kind == id_type(table, name) else cell.cast(id_type(table, name))


def cast_ids(ids: Column, source: T.DataType, target: T.DataType) -> Column:
    """`ids` as `target`, and null where that changes one: "42" is 42, but "007" is not 7."""
    if source == target:
        return ids
    text = ids.cast("string")
    if isinstance(target, T.IntegralType):
        # pandas writes a column of integers with gaps as 42.0.
        text = F.regexp_replace(text, r"\.0$", "")
    converted = text.try_cast(target)
    return F.when(converted.cast("string") == text, converted)


def id_roles(
    table: Table, settings: InputSettings, roles: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, str]:
    """The column of each role in a table of ids. Only roles in `optional` may be missing."""
    wanted = [role for role in ("user", "item") if role in (*roles, *optional)]
    required = [role for role in wanted if role not in optional]
    names = list(table.types)
    found: dict[str, str] = {}
    if not table.header:
        order = wanted if len(names) >= len(wanted) else required
        if table.separator == " " and len(order) == 1 < len(names):
            raise DataError(
                f"Cannot tell whether each line of {table.key} is one id or several fields. "
                f"Add the header line `{order[0]}`."
            )
        found = dict(zip(order, names, strict=False))
    for role in wanted if table.header else ():
        declared = getattr(settings.columns, role)
        free = [name for name in names if name not in found.values()]
        if name := (declared and declared_column(table, declared)) or named_column(table, role, free):
            found[role] = name
    if not found and len(required) == 1:
        plain = [
            n for n in names if words(n) == ["id"] or (len(names) == 1 and role_of(n) not in ("user", "item"))
        ]
        found = dict(zip(required, plain, strict=False))
    if missing := [role for role in required if role not in found]:
        raise DataError(f"{table.key} has no {missing[0]} column: {listing(table)}. Name one `{missing[0]}`.")
    others = [name for name in names if name not in found.values() and words(name)[-1:] == ["id"]]
    if table.header and others and (unnamed := [role for role in optional if role not in found]):
        raise DataError(
            f"Cannot tell whether the column {others[0]!r} of {table.key} holds {unnamed[0]} ids. "
            f"Name it `{unnamed[0]}` if it does, or else remove it."
        )
    return found


def recast_roles(
    table: Table,
    settings: InputSettings,
    roles: Sequence[str],
    types: Mapping[str, T.DataType],
    *,
    optional: Sequence[str] = (),
) -> dict[str, T.DataType]:
    """The roles that `select_ids` has to cast, each with the type that it has in the table."""
    own = {role: id_type(table, name) for role, name in id_roles(table, settings, roles, optional).items()}
    return {role: kind for role, kind in own.items() if kind != types[role]}


def ids_as(table: Table, settings: InputSettings, role: str, kind: T.DataType) -> tuple[str, Column]:
    """The column of a table that has a row for each user or item, and its ids as `kind`."""
    name = id_roles(table, settings, [role])[role]
    return name, cast_ids(id_column(table, name), id_type(table, name), kind)


def sound_rows(table: Table, needed: Iterable[str]) -> DataFrame:
    """The scan stops at a broken line: a deny list that loses one lets an item through."""
    if not table.encoding:
        return table.frame
    line = table.broken_line(needed)
    broken = refuse(f"This line of {table.key} does not fit its columns: ", line, "\nMend or remove it.")
    return table.frame.where(F.when(line.isNotNull(), broken).otherwise(True))


def select_ids(
    table: Table,
    settings: InputSettings,
    roles: Sequence[str],
    types: Mapping[str, T.DataType],
    key: str,
    *,
    optional: Sequence[str] = (),
    keep: bool = False,
    more: Sequence[Column] = (),
) -> DataFrame:
    """A column `user` or `item` of type `types[role]` for each role found; null where no such id can exist.

    With `keep`, they are named `_user` and `_item` and stand between the table's own columns and `more`.
    """
    table = replace(table, key=key)
    found = id_roles(table, settings, roles, optional)
    frame = sound_rows(table, found.values())
    ids = [
        cast_ids(id_column(table, name), id_type(table, name), types[role]).alias(
            f"_{role}" if keep else role
        )
        for role, name in found.items()
    ]
    if not keep:
        return frame.select(*ids)
    roles_by_name = {} if table.header else {name: role for role, name in found.items()}
    own = (column(name).alias(roles_by_name.get(name, name)) for name in table.types)
    return frame.select(*own, *ids, *more)
