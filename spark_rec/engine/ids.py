"""Users' own ids, of any type, as Arrow arrays.

No id is ever numbered globally. An id lives in the block that its hash names, and each block keeps its
ids sorted, so a position in a block orders ties as the ids themselves would.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.kernels.hashing import hash_bytes, mix
from spark_rec.kernels.sparse import group


def keys_of(ids: pa.Array) -> np.ndarray:
    """A well-mixed uint64 for each id, the same in every process. Null has a key too."""
    if pa.types.is_integer(ids.type):
        return mix(ids.fill_null(0).to_numpy().astype(np.uint64))
    if not pa.types.is_binary(ids.type):
        ids = ids.cast(pa.string())
    ids = ids.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return mix(hash_bytes(bounds.copy(), np.frombuffer(data or b"", np.uint8).copy()))


def partition_of(ids: pa.Array, blocks: int) -> np.ndarray:
    """The block of each id."""
    return (keys_of(ids) % np.uint64(blocks)).astype(np.int32)


def by_partition(ids: pa.Array, blocks: int) -> dict[int, np.ndarray]:
    """For every block, the positions of the ids that live there."""
    return dict(enumerate(group(partition_of(ids, blocks), blocks)))


def encode(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, in no set order, and each id's position among them."""
    coded = ids.combine_chunks().dictionary_encode()
    return coded.dictionary, _as_positions(coded.indices)


def merge(parts: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """The distinct ids of all the parts, sorted, and for each part its ids' positions among them."""
    distinct, codes = encode(pa.chunked_array(parts))
    order = pc.sort_indices(distinct).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct.take(order), np.split(
        ranks[codes], np.cumsum([len(part) for part in parts[:-1]], dtype=int)
    )


def find(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """The position of each id in `among`, or -1."""
    return _as_positions(pc.index_in(ids, value_set=among).fill_null(-1))


def _as_positions(indices: pa.Array) -> np.ndarray:
    # Writable, because Numba compiles a second copy of each kernel for read-only arrays.
    return indices.to_numpy(zero_copy_only=False, writable=True)
