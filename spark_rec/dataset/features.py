"""A table of users or items, from its one scan to sparse rows of features.

A feature's id is text, such as `item.genres=Comedy`, or `item.year` for a number. Like any other id it
lives in the block of its hash, so no vocabulary is ever gathered in one place.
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
_FARTHEST = 3.0  # deviations from the mean, so that an outlier cannot swamp the other features

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class FeatureTable:
    role: str
    source: Source[pa.Table]
    """`id`, perhaps `title`, and for each feature a column named by its position: numbers, or lists."""
    features: tuple[Feature, ...]
    titled: bool = False
    skipped: int = 0
    """The rows with no id, or with one that cannot have the type of the input's."""

    def blocks(self, engine: Engine) -> Blocked[Block]:
        """A row for each id. Several rows of one id add their categories up, and average their numbers."""
        return build_blocks(engine, self.source, "mean", partial(_entries, self.role, self.features))

    def titles(self, engine: Engine) -> Blocked[Table] | None:
        return map_blocks(_one_title, build_table(engine, self.source, _titles)) if self.titled else None


def is_total(ids: pa.Array) -> np.ndarray:
    """Mark the ids that may only be the label of a spreadsheet's last row."""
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
    """The field of each feature, such as `item.genres`."""
    return pc.list_element(pc.split_pattern(ids, "=", max_splits=1), 0)


def _entries(role: str, described: Sequence[Feature], chunk: pa.Table) -> Entries:
    ids, owners = encode(chunk["id"])
    rows, names, amounts = [owners[:0]], [pa.array([], pa.string())], [np.empty(0)]
    for at, feature in enumerate(described):
        cells, field = chunk[str(at)].combine_chunks(), field_name(role, feature.column)
        if pa.types.is_floating(cells.type):
            given = np.flatnonzero(np.isfinite(numbers := cells.to_numpy(zero_copy_only=False)))
            if feature.kind == "levels":
                labels = pa.array(numbers[given].astype(np.int64)).cast(pa.string())
                names.append(pc.binary_join_element_wise(field, labels, "="))
                amounts.append(np.ones(len(given)))
            else:
                names.append(pa.repeat(field, len(given)))
                amounts.append(feature.scaled(numbers[given]))
        else:
            given = pc.list_parent_indices(cells).to_numpy()
            names.append(pc.binary_join_element_wise(field, cells.flatten().cast(pa.string()), "="))
            # A field weighs the same however many values it has.
            amounts.append(np.bincount(given)[given] ** -0.5)
        rows.append(owners[given])
    feature_ids, columns = encode(pa.chunked_array(names))
    return Entries(ids, feature_ids, np.concatenate(rows), columns, np.concatenate(amounts, dtype=np.float32))


def _titles(chunk: pa.Table) -> Table:
    chunk = chunk.filter(pc.not_equal(chunk["title"], ""))
    return Table(chunk["id"].combine_chunks(), {"title": chunk["title"].combine_chunks()})


def _one_title(table: Table) -> Table:
    smallest = table.to_arrow("id").group_by("id", use_threads=False).aggregate([("title", "min")])
    return Table(smallest["id"].combine_chunks(), {"title": smallest["title_min"].combine_chunks()}).sorted()
