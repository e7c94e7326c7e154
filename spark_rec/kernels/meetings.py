"""The moments (`moments.py`) of ratings in which three parties meet, such as a user, an item and a context.

With factors a, b and c, the parties score their biases + a . b + a . c + b . c. A further row that joins
them adds its bias and its factors times a + b + c, so that sum is its regressor, and the rest is its target.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.lanes import LANES, add, fma, load, splat, store, total
from spark_rec.kernels.moments import CHUNK, Design, add_chunk, slice_bounds
from spark_rec.kernels.sparse import Csr


class Meetings(NamedTuple):
    parties: np.ndarray
    """int32: for each rating, its row in each of the three tables."""
    values: np.ndarray


def meeting_slices(groups: Csr, meetings: Meetings, tables: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The moments of each row of `groups`, whose columns are ratings. A table holds factors, then a bias."""
    designs = [Design.of(table, True) for table in tables]
    size, width = designs[0].size, designs[0].vectors.shape[1]
    for design in designs:
        design.vectors[:, size - 1] = 0
    vectors, biases = tuple(each.vectors for each in designs), tuple(each.offsets for each in designs)
    for indptr in slice_bounds(groups, width):
        moments = np.zeros((len(indptr) - 1, width, width), np.float32)
        _add_meetings(indptr, groups.indices, *meetings, vectors, biases, size, moments)
        yield moments


@kernel
def _add_meetings(
    indptr: np.ndarray,
    order: np.ndarray,
    parties: np.ndarray,
    values: np.ndarray,
    vectors: tuple[np.ndarray, ...],
    biases: tuple[np.ndarray, ...],
    size: int,
    moments: np.ndarray,
) -> None:
    (first_rows, second_rows, third_rows), (first_bias, second_bias, third_bias) = vectors, biases
    width = first_rows.shape[1]
    chunk = np.zeros(CHUNK * width, np.float32)
    for row in range(len(moments)):
        for start in range(indptr[row], indptr[row + 1], CHUNK):
            count = min(CHUNK, indptr[row + 1] - start)
            for j in range(count):
                entry, dots = order[start + j], splat(0)
                x, y, z = parties[entry, 0], parties[entry, 1], parties[entry, 2]
                for f in range(0, width, LANES):
                    a, b = load(first_rows, x * width + f), load(second_rows, y * width + f)
                    c, both = load(third_rows, z * width + f), add(a, b)
                    dots = fma(both, c, fma(a, b, dots))
                    store(chunk, j * width + f, add(both, c))
                score = total(dots) + first_bias[x] + second_bias[y] + third_bias[z]
                chunk[j * width + size - 1], chunk[j * width + size] = 1, values[entry] - score
            add_chunk(chunk, count, width, moments, row)
