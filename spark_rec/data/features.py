"""The columns of a table of users or items, as categories or as scaled numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from spark_rec.data import values
from spark_rec.data.names import words
from spark_rec.data.roles import TEMPORAL
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table

_CODES = {"id", "code", "zip", "zipcode", "postcode", "category", "type", "class", "group", "genre", "brand"}
_NUMBER = re.compile(r"[+-]?(\d[\d., \u00a0\u202f]*|\.\d+)([eE][+-]?\d+)?")
_DATE = re.compile(r"(\d{1,4}([-/.])\w{1,3}\2\d{2,4}|(\d\d? \w{3,9}|\w{3,9} \d\d?,) \d{4})([ T]\d|$)")
_TITLES = ("title", "name", "description")
_FEW_LEVELS = 24  # whole numbers with no more values than this are categories
_FARTHEST = 3.0  # deviations from the mean, so that an outlier cannot swamp the other features


@dataclass(frozen=True)
class Feature:
    """How a column becomes features. A saved model keeps this, to read later tables alike."""

    column: str
    kind: Literal["categories", "levels", "number", "log"] = "categories"
    """`levels` are a few whole numbers, each a category. `log` is a number with a long tail."""
    mean: float = 0.0
    deviation: float = 1.0

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        plain = _log(numbers) if self.kind == "log" else numbers
        return np.clip((plain - self.mean) / self.deviation, -_FARTHEST, _FARTHEST)


def _log(numbers: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(numbers, 0))


def is_usable(kind: T.DataType) -> bool:
    """False for nested values, bytes and vectors of floats."""
    if isinstance(kind, T.ArrayType):
        return isinstance(kind.elementType, T.StringType | T.IntegralType)
    return not isinstance(kind, T.MapType | T.StructType | T.BinaryType | T.UserDefinedType)


def is_numeric(table: Table, name: str, settings: InputSettings) -> bool:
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


def holds_dates(table: Table, name: str) -> bool:
    head = table.head.get(name, ())
    is_typed = isinstance(table.types[name], TEMPORAL)
    return is_typed or 2 * sum(bool(_DATE.match(value)) for value in head) > len(head)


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


@dataclass(frozen=True)
class Spread:
    """What a scan saw of a column of numbers."""

    sums: np.ndarray
    """The count, the sum and the sum of squares; then those two for the logs; then the negative ones."""
    levels: frozenset[float]
    """The smallest distinct values: one more than few."""

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Spread":
        found = numbers[np.isfinite(numbers)]
        logs = _log(found)
        sums = [len(found), found.sum(), found @ found, logs.sum(), logs @ logs, (found < 0).sum()]
        return cls(np.array(sums), frozenset(np.unique(found)[: _FEW_LEVELS + 1].tolist()))

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(
            self.sums + other.sums, frozenset(sorted(self.levels | other.levels)[: _FEW_LEVELS + 1])
        )

    def feature(self, name: str) -> Feature:
        count, total, squares, log_total, log_squares, negatives = self.sums.tolist()
        if len(self.levels) <= _FEW_LEVELS and all(level.is_integer() for level in self.levels):
            return Feature(name, "levels")
        mean, deviation = _moments(count, total, squares)
        if deviation > mean and not negatives:
            return Feature(name, "log", *_moments(count, log_total, log_squares))
        return Feature(name, "number", mean, deviation)


def _moments(count: float, total: float, squares: float) -> Sequence[float]:
    """As float32, which hides the last bits of sums that depend on the order of the rows."""
    mean = total / count
    deviation = max(squares / count - mean**2, 0.0) ** 0.5
    return np.array([mean, deviation if deviation > 1e-6 * abs(mean) else 1.0], np.float32).tolist()


def title_column(names: Sequence[str]) -> str | None:
    """An exact name wins over one such as `brand_name`."""
    ranked = [
        (len(said) > 1, _TITLES.index(said[-1]), name)
        for name in names
        if (said := words(name)) and said[-1] in _TITLES
    ]
    return min(ranked, key=lambda entry: entry[:2])[2] if ranked else None
