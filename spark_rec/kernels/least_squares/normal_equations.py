"""The sums behind a least-squares half-step, written out and solved directly."""

import numpy as np

from spark_rec.kernels.sparse import Csr

_SLICE = 4096  # rows widened to float64 at a time


def gram(factors: np.ndarray) -> np.ndarray:
    """F'F in float64, so that how the rows are cut into blocks does not show in float32 results."""
    total = np.zeros((factors.shape[1], factors.shape[1]))
    for first in range(0, len(factors), _SLICE):
        part = factors[first : first + _SLICE].astype(np.float64)
        total += part.T @ part
    return total


def row_equations(
    rows: Csr, weights: np.ndarray | float, targets: np.ndarray | float, fixed: np.ndarray
) -> np.ndarray:
    """For each row, return [sum of weight z z' | sum of target z] over the vectors z of its entries."""
    rank = fixed.shape[1]
    weights, targets = (np.broadcast_to(each, rows.indices.shape) for each in (weights, targets))
    equations = np.zeros((len(rows), rank, rank + 1))
    for row in range(len(rows)):
        for first in range(rows.indptr[row], rows.indptr[row + 1], _SLICE):
            part = slice(first, min(first + _SLICE, rows.indptr[row + 1]))
            vectors = fixed[rows.indices[part]].astype(np.float64)
            equations[row] += vectors.T @ np.column_stack([vectors * weights[part, None], targets[part]])
    return equations


def solve_equations(
    equations: np.ndarray, base: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's shortest solution with `base + ridge I` added, and its x'Ax - 2 b'x."""
    matrices = equations[:, :, :-1] + base + ridge[:, None, None] * np.eye(len(base))
    if not np.isfinite(matrices).all():  # The loop reports divergence, which LAPACK would raise in a task.
        return np.full(matrices.shape[:2], np.nan, np.float32), np.full(len(matrices), np.nan)
    solved = (np.linalg.pinv(matrices, 1e-10, hermitian=True) @ equations[:, :, -1:])[:, :, 0]
    return solved.astype(np.float32), -np.einsum("ij,ij->i", solved, equations[:, :, -1])
