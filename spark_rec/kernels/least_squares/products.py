"""Sums over the vectors z and targets t of each row's entries: those behind a first-order step on its x."""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import kernel
from spark_rec.kernels.indexed_rows import add_eight, eight_dots, eight_starts, row_space
from spark_rec.kernels.lanes import LANES, fma, load, mul, padded, splat, store, total
from spark_rec.kernels.least_squares.moments import Design
from spark_rec.kernels.sparse import Csr


class Products(NamedTuple):
    """`wanted - fitted` is the direction in which the squared error falls fastest."""

    wanted: np.ndarray
    """The sum of t z."""
    fitted: np.ndarray
    """The sum of (x . z) z."""
    errors: np.ndarray
    """The sum of (t - x . z)^2."""


def row_products(rows: Csr, design: Design, own: np.ndarray) -> Products:
    x, wanted, fitted = np.zeros((3, len(rows), design.vectors.shape[1]), np.float32)
    x[:, : design.size], errors = own, np.zeros(len(rows))
    _add_products(
        rows.indptr,
        rows.indices,
        rows.data,
        design.vectors,
        design.offsets,
        design.size,
        x,
        wanted,
        fitted,
        errors,
    )
    return Products(wanted[:, : design.size], fitted[:, : design.size], errors)


def moment_products(moments: np.ndarray, own: np.ndarray) -> Products:
    """Return the same products from the rows' moments, which can be summed where `own` is not at hand."""
    size = own.shape[1]
    lower, wanted = moments[:, :size, :size] * np.tri(size, dtype=np.float32), moments[:, size, :size]
    fitted = np.einsum("rij,rj->ri", lower, own) + np.einsum("rji,rj->ri", lower, own)
    fitted -= np.einsum("rii->ri", lower) * own
    errors = moments[:, size, size] + np.einsum("ri,ri->r", own, fitted - 2 * wanted, dtype=float)
    return Products(wanted, fitted, errors)


def times(rows: Csr, fixed: np.ndarray) -> np.ndarray:
    """Return the sparse matrix times a dense one."""
    vectors = padded(fixed)
    sums = np.zeros((len(rows), vectors.shape[1]), np.float32)
    _add_vectors(
        rows.indptr,
        rows.indices,
        rows.values_or_empty,
        vectors,
        sums,
    )
    return np.ascontiguousarray(sums[:, : fixed.shape[1]])


@kernel
def _add_vectors(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, vectors: np.ndarray, sums: np.ndarray
) -> None:
    width, scales = vectors.shape[1], row_space(indptr)
    for row in range(len(sums)):
        first, count = indptr[row], indptr[row + 1] - indptr[row]
        for j in range(count):
            scales[j] = values[np.uint64(first + j)] if len(values) else 1
        store(scales, count, splat(0))
        for j in range(0, count, LANES):
            starts = eight_starts(indices, first + j, first + count - 1, width)
            add_eight(vectors, starts, load(scales, j), sums, row * width, width)


@kernel
def _add_products(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    offsets: np.ndarray,
    size: int,
    x: np.ndarray,
    wanted: np.ndarray,
    fitted: np.ndarray,
    errors: np.ndarray,
) -> None:
    width, targets, real = vectors.shape[1], row_space(indptr), np.zeros(2 * LANES, np.float32)
    real[:LANES] = 1
    for row in range(len(errors)):
        here, first, count, squares = row * width, indptr[row], indptr[row + 1] - indptr[row], splat(0)
        for j in range(count):
            at = np.uint64(first + j)
            targets[j] = values[at] - offsets[np.uint32(indices[at])]
        store(targets, count, splat(0))
        for j in range(0, count, LANES):
            starts = eight_starts(indices, first + j, first + count - 1, width)
            scores = mul(eight_dots(vectors, starts, x, here, size), load(real, max(j + LANES - count, 0)))
            error = fma(splat(-1), scores, load(targets, j))
            squares = fma(error, error, squares)
            add_eight(vectors, starts, load(targets, j), wanted, here, size)
            add_eight(vectors, starts, scores, fitted, here, size)
        errors[row] = total(squares)
