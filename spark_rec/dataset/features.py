"""Turning a table of users or items into sparse rows of features.

A feature's id is text, such as `item.genres=Comedy`, or `item.year` for a number. Like any other id, it
belongs to the block that its hash chooses, so the vocabulary is never collected in one place.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.blocks import Block, Entries, build_blocks
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.ids import encode
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError

_FEW_LEVELS = 24  # whole numbers with no more values than this are categories
_MAX_DEVIATIONS = 3.0  # values are clipped here, so that an outlier cannot swamp the other features

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Feature:
    """The encoding of one column as features. A saved model keeps it, to encode later tables alike."""

    column: str
    kind: Literal["categories", "levels", "number", "log"] = "categories"
    """`levels` treats each of a few whole numbers as a category. `log` is for a number with a long tail."""
    mean: float = 0.0
    deviation: float = 1.0

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        plain = _log(numbers) if self.kind == "log" else numbers
        return np.clip((plain - self.mean) / self.deviation, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def _log(numbers: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(numbers, 0))


@dataclass(frozen=True)
class ColumnStats:
    """Summary statistics of a numeric column, which add up over chunks and decide its encoding."""

    sums: np.ndarray
    """The count, the sum, the sum of squares, the same two sums of the logs, and the count of negatives."""
    levels: frozenset[float]
    """The smallest distinct values, up to one more than a column of levels may have."""

    @classmethod
    def of(cls, numbers: np.ndarray) -> "ColumnStats":
        found = numbers[np.isfinite(numbers)]
        logs = _log(found)
        sums = [len(found), found.sum(), found @ found, logs.sum(), logs @ logs, (found < 0).sum()]
        return cls(np.array(sums), frozenset(np.unique(found)[: _FEW_LEVELS + 1].tolist()))

    def __add__(self, other: "ColumnStats") -> "ColumnStats":
        return ColumnStats(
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
    """Return the mean and the standard deviation, rounded to float32 so that row order cannot change them."""
    mean = total / count
    deviation = max(squares / count - mean**2, 0.0) ** 0.5
    return np.array([mean, deviation if deviation > 1e-6 * abs(mean) else 1.0], np.float32).tolist()


@dataclass(frozen=True)
class FeatureTable:
    role: str
    source: Source[pa.Table]
    """The rows have `id`, optionally `title`, and a column for each feature, named by its position."""
    features: tuple[Feature, ...]
    titled: bool = False
    skipped: int = 0
    """The number of rows whose id is missing, or cannot be cast to the type of the input's ids."""

    def blocks(self, engine: Engine) -> Blocked[Block]:
        """Return a row for each id. Rows with the same id pool their categories and average their numbers."""
        return build_blocks(engine, self.source, "mean", partial(_entries, self.role, self.features))

    def titles(self, engine: Engine) -> Blocked[Table] | None:
        return map_blocks(_one_title, build_table(engine, self.source, _titles)) if self.titled else None


def is_total(ids: pa.Array) -> np.ndarray:
    """Return whether each id looks like the label of a spreadsheet's row of totals."""
    if not pa.types.is_string(ids.type):
        return np.zeros(len(ids), bool)
    return pc.match_substring_regex(ids, "(?i)^(grand )?totals?:?$").to_numpy(zero_copy_only=False)


def unmatched(key: str, role: str) -> DataError:
    return DataError(
        f"No {role} of {key} is in the input. Check that it is the right table, and that its ids are "
        "spelled as in the input (7 is not 007)."
    )


def field_name(role: str, column: str) -> str:
    return f"{role}.{column.replace('=', '_')}"


def fields_of(ids: pa.Array) -> pa.Array:
    """Return the field of each feature, such as `item.genres` for `item.genres=Comedy`."""
    return pc.list_element(pc.split_pattern(ids, "=", max_splits=1), 0)


def _entries(role: str, features: Sequence[Feature], chunk: pa.Table) -> Entries:
    ids, id_rows = encode(chunk["id"])
    rows, names, amounts = [id_rows[:0]], [pa.array([], pa.string())], [np.empty(0)]
    for position, feature in enumerate(features):
        column, field = chunk[str(position)].combine_chunks(), field_name(role, feature.column)
        if pa.types.is_floating(column.type):
            present = np.flatnonzero(np.isfinite(numbers := column.to_numpy(zero_copy_only=False)))
            if feature.kind == "levels":
                labels = pa.array(numbers[present].astype(np.int64)).cast(pa.string())
                names.append(pc.binary_join_element_wise(field, labels, "="))
                amounts.append(np.ones(len(present)))
            else:
                names.append(pa.repeat(field, len(present)))
                amounts.append(feature.scaled(numbers[present]))
        else:
            present = pc.list_parent_indices(column).to_numpy()
            names.append(pc.binary_join_element_wise(field, column.flatten().cast(pa.string()), "="))
            # A field weighs the same however many values it has.
            amounts.append(np.bincount(present)[present] ** -0.5)
        rows.append(id_rows[present])
    feature_ids, columns = encode(pa.chunked_array(names))
    return Entries(ids, feature_ids, np.concatenate(rows), columns, np.concatenate(amounts, dtype=np.float32))


def _titles(chunk: pa.Table) -> Table:
    chunk = chunk.filter(pc.not_equal(chunk["title"], ""))
    return Table(chunk["id"].combine_chunks(), {"title": chunk["title"].combine_chunks()})


def _one_title(table: Table) -> Table:
    smallest = table.to_arrow("id").group_by("id", use_threads=False).aggregate([("title", "min")])
    return Table(smallest["id"].combine_chunks(), {"title": smallest["title_min"].combine_chunks()}).sorted()
