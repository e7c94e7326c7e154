"""Python values as rows of binary cells, the form in which Spark holds and moves blocks.

Cells live only for one run and pass only between that run's own tasks. Nothing saved uses them.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

DDL = "key int, block int, slot long, sender long, part int, parts int, cell binary"
SCHEMA = pa.schema(
    [
        ("key", pa.int32()),
        ("block", pa.int32()),
        ("slot", pa.int64()),
        ("sender", pa.int64()),
        ("part", pa.int32()),
        ("parts", pa.int32()),
        ("cell", pa.binary()),
    ]
)
# Four cells with their headers fill the smallest region of the JVM's G1 collector. A cell of over half a
# region would take whole regions for itself, and so up to twice the memory that Spark counts for it.
CELL_BYTES = (1 << 18) - 256
_BATCH_BYTES = 15 << 20


class Parcel(NamedTuple):
    block: int
    slot: int
    """Which Blocked value this is a part of."""
    sender: int
    value: Any


def pack(parcels: Iterable[Parcel], blocks: int = 1) -> Iterator[pa.RecordBatch]:
    rows: list[tuple[Any, ...]] = []
    size = 0
    for block, slot, sender, value in parcels:
        # Cells are copies, not memoryviews, which PyArrow never lets go of once it has converted them.
        data = pickle.dumps(value, protocol=5)
        starts = range(0, len(data), CELL_BYTES)
        for part, start in enumerate(starts):
            cell = data[start : start + CELL_BYTES]
            rows.append((partition_keys(blocks)[block], block, slot, sender, part, len(starts), cell))
            size += len(cell)
            if size >= _BATCH_BYTES:
                yield _batch(rows)
                rows, size = [], 0
    if rows:
        yield _batch(rows)


def _batch(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
    """Each value as soon as its last cell has come, in whatever order the cells come."""
    waiting: defaultdict[tuple[int, int, int], dict[int, pa.Buffer]] = defaultdict(dict)
    for batch in batches:
        labels = (batch[name].to_pylist() for name in ("block", "slot", "sender", "part", "parts"))
        for block, slot, sender, part, parts, cell in zip(*labels, batch["cell"], strict=True):
            cells = waiting[block, slot, sender]
            cells[part] = cell.as_buffer()
            if len(cells) == parts:
                del waiting[block, slot, sender]
                yield Parcel(block, slot, sender, pickle.loads(b"".join(cells[at] for at in range(parts))))


@cache
def partition_keys(blocks: int) -> list[int]:
    """For each block, a key that Spark hashes to the partition of the same number.

    Hashing the block numbers themselves would leave a third of the partitions empty.
    """
    partitions = _spark_hash(np.arange(64 * blocks, dtype=np.uint32)) % blocks
    return np.unique(partitions, return_index=True)[1].tolist()


def _spark_hash(keys: np.ndarray) -> np.ndarray:
    """Murmur3 (32 bits, seed 42) of an int, as Spark's `hash` and its hash partitioning compute it."""

    def rotated(x: np.ndarray, bits: int) -> np.ndarray:
        return (x << np.uint32(bits)) | (x >> np.uint32(32 - bits))

    h = rotated(keys * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    h = (rotated(h ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    h = (h ^ (h >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return (h ^ (h >> np.uint32(16))).view(np.int32)
