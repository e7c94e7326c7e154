"""A table that a program has computed, still in blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spark_rec.engine.dataflow import Blocked


@dataclass(frozen=True)
class Output:
    parts: Blocked[Any]
    as_rows: Callable[[Any], Iterable[pa.Table]]
    schema: pa.Schema
    summary: dict[str, Any]
    """Counts for the manifest, `rows` among them."""
