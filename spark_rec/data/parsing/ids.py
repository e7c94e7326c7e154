"""Id columns: kept as they are spelled, and matched across types only where nothing is lost."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from spark_rec.data.names import role_of, words
from spark_rec.data.parsing.values import distinct
from spark_rec.data.roles import declared_column, listing, named_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.errors import DataError
from spark_rec.spark.io.scan import positions
from spark_rec.spark.types import arrow_type


@dataclass(frozen=True)
class IdColumn:
    """How a task reads the ids of one column."""

    name: str
    key: str
    own: pa.DataType
    """The type that the table gives its ids."""
    target: pa.DataType
    """The type that they must have, as the ids of a model or of the input do."""

    @classmethod
    def of(cls, table: InputTable, name: str, target: pa.DataType | None = None) -> "IdColumn":
        kind = table.types[name]
        if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
            raise DataError(
                f"The column {name!r} of {table.key} holds {kind.simpleString()}, not ids. "
                "Expected one user and one item in each row: explode or flatten it first."
            )
        if isinstance(kind, T.StringType | T.NullType):
            kind = T.StringType()
        elif isinstance(kind, T.FloatType | T.DoubleType) or (isinstance(kind, T.DecimalType) and kind.scale):
            kind = T.LongType()
        return cls(name, table.key, own := arrow_type(kind), target or own)

    def read(self, rows: pa.Table) -> tuple[pa.Array, np.ndarray]:
        """Return the ids, and which cells are blank. An id that has no equal in `target` is null too."""
        ids, own = rows[self.name].combine_chunks(), self.own
        if pa.types.is_floating(ids.type):
            ids = pc.if_else(pc.is_nan(ids), None, ids)
            if (pc.max(pc.abs(ids)).as_py() or 0) > (2**53 if ids.type == pa.float64() else 2**24):
                raise DataError(
                    f"The column {self.name!r} of {self.key} holds ids as floats, too large to keep their "
                    "last digits. Export it as whole numbers or text, in every file."
                )
        try:
            ids = ids.cast(own)
        except pa.ArrowInvalid:
            raise DataError(
                f"The column {self.name!r} of {self.key} holds fractions, but ids are whole numbers or text. "
                "Name another in input.columns, or cast it to text."
            ) from None
        if pa.types.is_string(own) and pc.any(empty := pc.equal(ids, "")).as_py():
            ids = pc.if_else(empty, None, ids)
        blank = ids.is_null().to_numpy(zero_copy_only=False)
        return (ids if self.own == self.target else _cast_ids(ids, self.target)), blank


def _cast_ids(ids: pa.Array, target: pa.DataType) -> pa.Array:
    """Return `ids` as `target`, and null where that changes one: "42" is 42, but "007" is not 7."""
    values, codes = distinct(ids)
    texts = values.cast(pa.string())
    if pa.types.is_integer(target):
        # pandas writes a column of integers with gaps as 42.0.
        whole = pc.if_else(pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,18})(\.0)?$"), texts, None)
        numbers, limit = whole.cast(pa.decimal128(20, 1)), Decimal(2 ** (target.bit_width - 1))
        fits = pc.and_(pc.greater_equal(numbers, -limit), pc.less(numbers, limit))
        return pc.if_else(fits, numbers, None).cast(target).take(codes)
    if pa.types.is_string(target):
        return texts.take(codes)
    return pa.array([_cast_id(text, target) for text in texts], target).take(codes)


def _cast_id(text: pa.Scalar, target: pa.DataType) -> Any:
    with suppress(pa.ArrowException):
        if (cast := text.cast(target)).cast(pa.string()) == text:
            return cast.as_py()
    return None


def id_columns(
    table: InputTable, settings: InputSettings, types: Mapping[str, pa.DataType], optional: Sequence[str] = ()
) -> dict[str, IdColumn]:
    """Find the column of each role in `types`, in a table of ids. Only `optional` roles may be missing."""
    wanted = [role for role in ("user", "item") if role in types]
    required = [role for role in wanted if role not in optional]
    names = list(table.types) if table.header else table.own_columns
    found: dict[str, str] = {}
    if not table.header:
        order = wanted if len(names) >= len(wanted) else required
        if table.origin.separator == " " and len(order) == 1 < len(names):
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
    return {role: IdColumn.of(table, found[role], types[role]) for role in wanted if role in found}


def refuse_broken_lines(origin: TableSource, rows: pa.Table, ids: Sequence[IdColumn]) -> None:
    """A side table cannot lose a line: a deny list that did would let an item through."""
    if found := positions(rows, origin.broken(rows, [column.name for column in ids]), 1):
        raise DataError(
            f"A line of {origin.key} does not fit its columns: {origin.place(found[0])}. Mend or remove it."
        )
