"""The moments (`moments.py`) of ratings that each have three rows: of a user, an item and a context.

With factors a, b and c, a rating is predicted as the biases + a . b + a . c + b . c. A further row
adds its bias and its factors times a + b + c, so that sum is its regressor, and the rest is its target.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, add, fma, load, prefetch, splat, store, total
from spark_rec.kernels.least_squares.moments import CHUNK, Design, add_chunk, chunk_space, slice_bounds
from spark_rec.kernels.sparse import Csr


class ContextMoments(NamedTuple):
    triples: np.ndarray
    """int32: for each rating, its row in each of the three tables."""
    values: np.ndarray


def context_moment_slices(
    groups: Csr, ratings: ContextMoments, tables: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield the moments of each row of `groups`, whose columns are ratings. Tables end in a bias."""
    designs = [Design.of(table, True) for table in tables]
    size, width = designs[0].size, designs[0].vectors.shape[1]
    for design in designs:
        design.vectors[:, size - 1] = 0
    vectors, biases = tuple(each.vectors for each in designs), tuple(each.offsets for each in designs)
    for indptr in slice_bounds(groups, width):
        moments = np.zeros((len(indptr) - 1, width, width), np.float32)
        _add_ratings(indptr, groups.indices, *ratings, vectors, biases, size, moments)
        yield moments


def joined(moments: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the unpadded `moments` of groups that lack one of the three, once `rows` supply it.

    Its factors add to the regressors and its score leaves the targets, and both are linear maps.
    """
    size = rows.shape[1]
    maps = np.tile(np.eye(size + 1), (len(rows), 1, 1))
    maps[:, : size - 1, size - 1], maps[:, size, :size] = rows[:, :-1], -rows
    whole = np.tril(moments) + np.tril(moments, -1).transpose(0, 2, 1)
    return maps @ whole @ maps.transpose(0, 2, 1)


@kernel
def _add_ratings(
    indptr: np.ndarray,
    order: np.ndarray,
    triples: np.ndarray,
    values: np.ndarray,
    vectors: tuple[np.ndarray, ...],
    biases: tuple[np.ndarray, ...],
    size: int,
    moments: np.ndarray,
) -> None:
    (first_rows, second_rows, third_rows), (first_bias, second_bias, third_bias) = vectors, biases
    width, triple_bytes = first_rows.shape[1], triples.view(np.float32)
    chunk, ids, targets = chunk_space(width), np.zeros((CHUNK, 3), np.uint32), np.zeros(CHUNK, np.float32)
    for row in range(len(moments)):
        for start in range(indptr[row], indptr[row + 1], CHUNK):
            count = min(CHUNK, indptr[row + 1] - start)
            for j in range(count):
                entry = np.uint32(order[np.uint64(start + j)])
                ids[j, 0], ids[j, 1], ids[j, 2] = triples[entry, 0], triples[entry, 1], triples[entry, 2]
                targets[j] = values[entry]
            for j in range(count):
                fetch_vector(first_rows, ids[j, 0] * width, width)
                fetch_vector(second_rows, ids[j, 1] * width, width)
                targets[j] -= first_bias[ids[j, 0]] + second_bias[ids[j, 1]] + third_bias[ids[j, 2]]
            for j in range(count):
                ahead = order[np.uint64(min(start + count + j, len(order) - 1))]
                prefetch(values, ahead)
                prefetch(triple_bytes, 3 * ahead)
                x, y, z, dots = ids[j, 0] * width, ids[j, 1] * width, ids[j, 2] * width, splat(0)
                for f in range(0, size - 1, LANES):
                    a, b, c = load(first_rows, x + f), load(second_rows, y + f), load(third_rows, z + f)
                    dots = fma(add(a, b), c, fma(a, b, dots))
                    store(chunk, j * width + f, add(add(a, b), c))
                last = np.uint64(j * width + size - 1)
                chunk[last], chunk[last + np.uint64(1)] = 1, targets[j] - total(dots)
            add_chunk(chunk, count, size, moments, row)
