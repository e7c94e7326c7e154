"""EASE's Gram matrix, in sparse bands of its lower triangle, and the weights that its inverse gives."""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.ranking.sparse_top import product_rows
from spark_rec.kernels.sparse import Csr

_BAND = 256  # rows that are dense at a time


class Band(NamedTuple):
    rows: np.ndarray
    sizes: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def lower_bands(left: Csr, right: Csr, rows: np.ndarray, columns: np.ndarray) -> list[Band]:
    """Return the product's entries on and below the diagonal. `rows` and `columns` number it, below 2^16."""
    bands = []
    for first in range(0, len(left), _BAND):
        part = np.arange(first, min(first + _BAND, len(left)))
        cells = product_rows(left.take(part), right)
        kept = (cells != 0) & (columns <= rows[part, None])
        used = np.broadcast_to(columns.astype(np.uint16), kept.shape)[kept]
        bands.append(Band(rows[part], kept.sum(axis=1), used, cells[kept]))
    return bands


def regression_weights(bands: list[Band], count: int, reg: float, size: int) -> Csr:
    """Return each row's `size` weights of largest magnitude, in falling order, or NaN if it is singular."""
    from scipy.linalg import lapack  # slow to import, and no other model needs it

    matrix = np.zeros((count, count), np.float32)
    for band in bands:
        matrix[np.repeat(band.rows, band.sizes), band.columns] = band.values
    matrix[np.diag_indices(count)] += reg
    # LAPACK works in place on the transpose, whose upper triangle this is, and leaves the rest zero.
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True, clean=False)
    if not failed:
        factor, failed = lapack.spotri(factor, overwrite_c=True)
    inverse, size = factor.T, min(size, count)
    scale = np.full(count, np.nan, np.float32) if failed else -1 / inverse.diagonal()
    indices, values = np.empty((count, size), np.int32), np.empty((count, size), np.float32)
    for first in range(0, count, _BAND):
        part = slice(first, first + _BAND)
        weights = (inverse[part] + inverse[:, part].T) * scale
        np.fill_diagonal(weights[:, part], 0)
        largest = np.sort(np.argpartition(-np.abs(weights), size - 1)[:, :size])
        order = np.argsort(-np.take_along_axis(weights, largest, 1), kind="stable")
        indices[part] = np.take_along_axis(largest, order, 1)
        values[part] = np.take_along_axis(weights, indices[part], 1)
    kept = Csr(np.arange(count + 1) * size, indices.ravel(), values.ravel(), count)
    return kept.where(kept.data != 0)
