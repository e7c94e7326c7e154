"""Some of a sparse matrix's columns, cut out fast enough to do it again for every stratum."""

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.sparse import Csr


def keep_columns(matrix: Csr, keep: np.ndarray) -> Csr:
    """Return the columns marked in `keep`, numbered from 0."""
    if keep.all():
        return matrix
    places = np.where(keep, np.cumsum(keep, dtype=np.int32) - 1, np.int32(-1))
    values = matrix.values_or_empty
    indptr, indices, values = _keep(matrix.indptr, matrix.indices, values, places)
    return Csr(indptr, indices, None if matrix.values is None else values, int(keep.sum()))


@kernel
def _keep(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, ...]:
    new_indptr, new_indices, new_values = np.zeros_like(indptr), np.empty_like(indices), np.empty_like(values)
    kept = np.uint64(0)
    for row in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            # Every entry is written and only the count depends on it: a branch here would be a coin toss.
            place = places[np.uint32(indices[at])]
            new_indices[kept] = place
            if len(values):
                new_values[kept] = values[at]
            kept += np.uint64(place >= 0)
        new_indptr[row + 1] = kept
    return new_indptr, new_indices[:kept], new_values[:kept]
