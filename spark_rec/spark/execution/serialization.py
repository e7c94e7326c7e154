"""The serialization of Python values as DataFrame rows, the form in which Spark holds and moves blocks.

A value is pickled, and the pickle is cut into binary cells of at most `CELL_BYTES`, one to a row. Cells live
for only one run, and pass only between that run's own tasks. Nothing that is saved uses them.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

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
_BATCH_CELLS = 15


class Message(NamedTuple):
    """A value on its way from the block `sender` to the block `block`."""

    block: int
    slot: int
    """The number of the Blocked value that this message is a part of."""
    sender: int
    value: Any


def pack(messages: Iterable[Message], blocks: int = 1) -> Iterator[pa.RecordBatch]:
    """Serialize messages. A large value fills its own batches without a copy, and small ones share one."""
    small: list[pa.RecordBatch] = []
    size = 0
    for message in messages:
        for batch in _cells(message, partition_keys(blocks)[message.block]):
            if len(batch) > 1:
                yield batch
            else:
                small.append(batch)
                size += batch.nbytes
        if size >= _BATCH_CELLS * CELL_BYTES:
            yield from _joined(small)
            small, size = [], 0
    yield from _joined(small)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    return pa.Table.from_batches(batches, SCHEMA).combine_chunks().to_batches() if batches else []


def _cells(message: Message, key: int) -> Iterator[pa.RecordBatch]:
    data = pa.py_buffer(pickle.dumps(message.value, protocol=5))
    bounds = np.append(np.arange(0, len(data), CELL_BYTES), len(data))
    for first in range(0, len(bounds) - 1, _BATCH_CELLS):
        batch_bounds = bounds[first : first + _BATCH_CELLS + 1]
        count, offsets = (
            len(batch_bounds) - 1,
            pa.py_buffer((batch_bounds - batch_bounds[0]).astype(np.int32)),
        )
        labels = key, message.block, message.slot, message.sender, first + np.arange(count), len(bounds) - 1
        cells = pa.Array.from_buffers(
            pa.binary(), count, [None, offsets, data[batch_bounds[0] : batch_bounds[-1]]]
        )
        yield pa.record_batch([*(np.full(count, label) for label in labels), cells], schema=SCHEMA)


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[Message]:
    """Yield each message as soon as all its cells have arrived, which they may do in any order."""
    incomplete: defaultdict[tuple[int, int, int], dict[int, pa.Buffer]] = defaultdict(dict)
    for batch in batches:
        labels = (batch[name].to_pylist() for name in ("block", "slot", "sender", "part", "parts"))
        for block, slot, sender, part, parts, cell in zip(*labels, batch["cell"], strict=True):
            cells = incomplete[block, slot, sender]
            cells[part] = cell.as_buffer()
            if len(cells) == parts:
                del incomplete[block, slot, sender]
                yield Message(
                    block, slot, sender, pickle.loads(b"".join(cells[number] for number in range(parts)))
                )


@cache
def partition_keys(blocks: int) -> list[int]:
    """Return, for each block, a key that Spark hashes to the partition of the same number.

    Hashing the block numbers themselves would leave a third of the partitions empty.
    """
    partitions = _spark_hash(np.arange(64 * blocks, dtype=np.uint32)) % blocks
    return np.unique(partitions, return_index=True)[1].tolist()


def _spark_hash(keys: np.ndarray) -> np.ndarray:
    """Return Murmur3 (32 bits, seed 42) of each int, as Spark's `hash` and its hash partitioning do."""

    def rotated(x: np.ndarray, bits: int) -> np.ndarray:
        return (x << np.uint32(bits)) | (x >> np.uint32(32 - bits))

    h = rotated(keys * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    h = (rotated(h ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    h = (h ^ (h >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return (h ^ (h >> np.uint32(16))).view(np.int32)
