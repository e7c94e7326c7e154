"""User and item ids of any type, as Arrow arrays.

There is no global numbering of ids. An id belongs to the block that its hash chooses. Each block keeps its
ids sorted, so breaking a tie by position in a block is the same as breaking it by id.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.kernels.hashing import hash_bytes, mix, uniform
from spark_rec.kernels.sparse import group


def keys_of(ids: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each id, which is the same in every process. A null id has one too."""
    if pa.types.is_integer(ids.type):
        return mix(ids.fill_null(0).to_numpy().astype(np.uint64))
    if not pa.types.is_binary(ids.type):
        ids = ids.cast(pa.string())
    ids = ids.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return mix(hash_bytes(bounds.copy(), np.frombuffer(data or b"", np.uint8).copy()))


def hash_uniform(ids: pa.Array, seed: int) -> np.ndarray:
    """Return a number from 0 to 1 for each id, which depends only on the id and the seed."""
    return uniform(mix(keys_of(ids), seed))


def partition_of(ids: pa.Array, blocks: int) -> np.ndarray:
    """Return the number of the block that each id belongs to."""
    return (keys_of(ids) % np.uint64(blocks)).astype(np.int32)


def by_partition(ids: pa.Array, blocks: int) -> dict[int, np.ndarray]:
    """Return, for every block, the positions of the ids that belong to it."""
    return dict(enumerate(group(partition_of(ids, blocks), blocks)))


def encode(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct ids, in any order, and each id's position among them."""
    coded = ids.combine_chunks().dictionary_encode()
    return coded.dictionary, _as_positions(coded.indices)


def merge(parts: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the sorted distinct ids of all the parts, and the positions of each part's ids among them."""
    distinct, codes = encode(pa.chunked_array(parts))
    order = pc.sort_indices(distinct).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct.take(order), np.split(
        ranks[codes], np.cumsum([len(part) for part in parts[:-1]], dtype=int)
    )


def find(ids: pa.Array, known: pa.Array) -> np.ndarray:
    """Return the position of each id in `known`, or -1 if it is not there."""
    return _as_positions(pc.index_in(ids, value_set=known).fill_null(-1))


def intersection(ids: pa.Array, others: pa.Array) -> pa.Array:
    """Return those of `ids` that are also in `others`, in their order."""
    return ids.filter(find(ids, others) >= 0)


def difference(ids: pa.Array, others: pa.Array) -> pa.Array:
    """Return those of `ids` that are not in `others`, in their order."""
    return ids.filter(find(ids, others) < 0)


def _as_positions(indices: pa.Array) -> np.ndarray:
    # Writable, because Numba compiles a second copy of each kernel for read-only arrays.
    return indices.to_numpy(zero_copy_only=False, writable=True)
