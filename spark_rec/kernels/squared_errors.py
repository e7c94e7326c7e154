"""The gradient of a weighted squared loss over each row's entries."""

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.lanes import LANES, fma, load, padded, prefetch, splat, store, total
from spark_rec.kernels.sparse import Csr

_LINE = 16  # float32 values in a cache line
_AHEAD = 4  # entries between a prefetch and its use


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
    width, one = own.shape[1], np.float32(1)
    for row in range(len(own)):
        x = row * width
        for at in range(indptr[row], indptr[row + 1]):
            z, ahead = indices[at] * width, indices[min(at + _AHEAD, len(indices) - 1)] * width
            for column in range(0, width, _LINE):
                prefetch(fixed, ahead + column)
            sums = splat(np.float32(0))
            for column in range(0, width, LANES):
                sums = fma(load(own, x + column), load(fixed, z + column), sums)
            score = total(sums)
            slope = values[at] * (weights[at] * score - one)
            losses[row] += (slope - values[at]) * score
            for column in range(0, width, LANES):
                store(
                    gradients,
                    x + column,
                    fma(splat(slope), load(fixed, z + column), load(gradients, x + column)),
                )
