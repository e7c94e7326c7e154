"""A result table that is still held in blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spark_rec.engine.dataflow import Blocked


@dataclass(frozen=True)
class Output:
    """The blocks of a result, with the function that turns each of them into Arrow rows of `schema`."""

    parts: Blocked[Any]
    as_rows: Callable[[Any], Iterable[pa.Table]]
    schema: pa.Schema
    summary: dict[str, Any]
    """The counts for the manifest, which include `rows`."""
