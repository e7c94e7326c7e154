"""Which of a row's own items lie closest to each item of its list, by their factors."""

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.lanes import LANES, fma, load, padded, splat, total
from spark_rec.kernels.ranking.dense_top import row_norms
from spark_rec.kernels.selection import empty_heaps, offer, sort_heaps
from spark_rec.kernels.sparse import Csr


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Return rows of length 1. A zero row stays zero."""
    lengths = row_norms(vectors)
    return (vectors / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32)


def closest(vectors: np.ndarray, own: Csr, rows: np.ndarray, items: np.ndarray, size: int) -> np.ndarray:
    """For each (row, return item), the row's other items with the largest positive products, or -1."""
    scores, indices = empty_heaps(len(rows), size)
    _closest(padded(vectors), own.indptr, own.indices, rows, items, scores, indices)
    sort_heaps(scores, indices)
    return indices


@kernel
def _closest(
    vectors: np.ndarray,
    indptr: np.ndarray,
    own: np.ndarray,
    rows: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    indices: np.ndarray,
) -> None:
    rank = vectors.shape[1]
    for pair in range(len(rows)):
        for other in own[indptr[rows[pair]] : indptr[rows[pair] + 1]]:
            sums = splat(0)
            for at in range(0, rank, LANES):
                sums = fma(load(vectors, items[pair] * rank + at), load(vectors, other * rank + at), sums)
            score = total(sums)
            if score > 0 and other != items[pair]:
                offer(scores, indices, pair, score, other)
