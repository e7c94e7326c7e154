"""The columns of a table of users or items, as categories or as scaled numbers."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from spark_rec.data.names import words
from spark_rec.data.parsing import values
from spark_rec.data.roles import TEMPORAL, holds_dates
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable

_CODES = {"id", "code", "zip", "zipcode", "postcode", "category", "type", "class", "group", "genre", "brand"}
_NUMBER = re.compile(r"[+-]?(\d[\d., \u00a0\u202f]*|\.\d+)([eE][+-]?\d+)?")
_TITLES = ("title", "name", "description")


def is_usable(kind: T.DataType) -> bool:
    """Return False for nested values, bytes and vectors of floats."""
    if isinstance(kind, T.ArrayType):
        return isinstance(kind.elementType, T.StringType | T.IntegralType)
    return not isinstance(kind, T.MapType | T.StructType | T.BinaryType | T.UserDefinedType)


def is_numeric(table: InputTable, name: str, settings: InputSettings) -> bool:
    said = words(name)
    if name.lower() in map(str.lower, settings.categorical) or (said and said[-1] in _CODES):
        return False
    kind = table.types[name]
    if not isinstance(kind, T.StringType):
        return isinstance(kind, T.NumericType | TEMPORAL)
    head = [value for value in table.head.get(name, ()) if value.lower() not in (*values.MISSING, "-", "?")]
    return (
        holds_dates(table, name)
        or sum(bool(_NUMBER.fullmatch(value.strip(values.SIGNS + " "))) for value in head)
        >= 0.8 * len(head)
        > 0
    )


def category_lists(cells: pa.ChunkedArray) -> pa.Array:
    """Return the distinct values in each cell: those of an array, or of text such as `Action|Comedy`."""
    if pa.types.is_list(cells.type):
        listed = cells.combine_chunks().cast(pa.list_(pa.string()))
    else:
        texts = values.categories(cells)
        listed = pc.split_pattern_regex(texts.dictionary, r"\s*\|\s*").take(texts.indices)
    pairs = pa.table({"row": pc.list_parent_indices(listed), "value": listed.flatten()})
    pairs = (
        pairs.filter(pc.not_equal(pairs["value"], ""))
        .group_by(pairs.column_names)
        .aggregate([])
        .sort_by("row")
    )
    offsets = np.searchsorted(pairs["row"].to_numpy(), np.arange(len(listed) + 1))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), pairs["value"].combine_chunks())


def title_column(names: Sequence[str]) -> str | None:
    """An exact name wins over one such as `brand_name`."""
    ranked = [
        (len(said) > 1, _TITLES.index(said[-1]), name)
        for name in names
        if (said := words(name)) and said[-1] in _TITLES
    ]
    return min(ranked, key=lambda entry: entry[:2])[2] if ranked else None
