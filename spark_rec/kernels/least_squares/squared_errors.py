"""The gradient of a weighted squared loss over each row's entries."""

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.indexed_rows import add_eight, eight_dots, eight_starts, fetch_vector, row_space
from spark_rec.kernels.lanes import LANES, add, fma, load, padded, splat, store, total
from spark_rec.kernels.sparse import Csr


def entry_gradients(
    rows: Csr, weights: np.ndarray, own: np.ndarray, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Half the gradient, and the value, of the sum over a row's entries z of their value times

    weight (x . z)^2 - 2 x . z
    """
    vectors = padded(own)
    gradients, losses = np.zeros_like(vectors), np.zeros(len(own))
    _accumulate(rows.indptr, rows.indices, rows.data, weights, vectors, padded(fixed), gradients, losses)
    return gradients[:, : own.shape[1]], losses


@kernel
def _accumulate(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    fixed: np.ndarray,
    gradients: np.ndarray,
    losses: np.ndarray,
) -> None:
    width, pulls, bends = own.shape[1], row_space(indptr), row_space(indptr)
    for row in range(len(own)):
        here, first, count, loss = row * width, indptr[row], indptr[row + 1] - indptr[row], splat(0)
        for j in range(count):
            at = np.uint64(first + j)
            pulls[j], bends[j] = -values[at], values[at] * weights[at]
        store(pulls, count, splat(0))
        store(bends, count, splat(0))
        for j in range(0, count, LANES):
            for ahead in eight_starts(indices, first + min(j + LANES, count), len(indices) - 1, width):
                fetch_vector(fixed, ahead, width)
            starts = eight_starts(indices, first + j, first + count - 1, width)
            scores = eight_dots(fixed, starts, own, here, width)
            slopes = fma(load(bends, j), scores, load(pulls, j))
            loss = fma(add(slopes, load(pulls, j)), scores, loss)
            add_eight(fixed, starts, slopes, gradients, here, width)
        losses[row] = total(loss)
