"""A few preconditioned conjugate gradient steps on the least-squares problem of every row of a block.

With z_j the fixed vectors of the row's entries, each row solves A x = b:

    (base + ridge I + sum_j weight_j z_j z_j') x = sum_j target_j z_j

and never forms the matrix. The steps run in the eigenvectors of `base`, where `base + ridge I` is diagonal.
It then costs nothing to apply, so that a step takes entries x rank, and it serves as the preconditioner.

Each step reads the row's vectors again, and a short row's stay in the cache. The long rows take their steps
together, a tile of the fixed vectors at a time, so that a vector is fetched once for all of them.
"""

from typing import NamedTuple

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.indexed_rows import add_eight, eight_dots, eight_starts, fetch_vector
from spark_rec.kernels.lanes import LANES, add, aligned_rows, fma, load, mul, padded, splat, store, total
from spark_rec.kernels.sparse import Csr

_LONG_ROW, _TILE = 1 << 16, 1 << 18  # in float32 values
_AHEAD = 16  # entries between a prefetch and its use
_SETTLED = 1e-5  # a step this small, relative to the solution, is the last
_NOISE = 1e-10  # an eigenvalue this small, relative to the largest, is zero
_PRESENT = (np.arange(2 * LANES) < LANES).astype(np.float32)


class _Entries(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    shifts: np.ndarray
    """Minus the targets."""
    fixed: np.ndarray
    present: np.ndarray
    """Lanes of ones and then of zeros, which mask the entries past a row's end."""


class _Space(NamedTuple):
    """A row in each array for each of the rows that take their steps together."""

    residual: np.ndarray
    """A x - b, the negative of the textbook's."""
    direction: np.ndarray
    product: np.ndarray
    inverse: np.ndarray
    sums: np.ndarray
    errors: np.ndarray
    """The residual's square under the preconditioner. Zero once the row has settled."""
    cursors: np.ndarray


def solve_rows(
    rows: Csr,
    weights: np.ndarray,
    targets: np.ndarray,
    fixed: np.ndarray,
    base: np.ndarray,
    ridge: np.ndarray,
    start: np.ndarray,
    steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `start` after at most `steps` steps, and each one's value of x'Ax - 2 b'x.

    Weights and targets are per entry, or one for all. `base` must span the fixed vectors, as their Gram does.
    """
    values, basis = _eigenbasis(base)
    width = len(values)
    with np.errstate(all="ignore"):
        solved, fixed = (np.matmul(x, basis, out=aligned_rows(len(x), width)) for x in (start, fixed))
        solved[rows.sizes == 0] = 0

        entries = _Entries(
            rows.indptr, rows.indices, _loadable(weights), _loadable(-targets), fixed, _PRESENT
        )
        ridge, reached = ridge.astype(np.float32), np.zeros(len(start))
        is_long = rows.sizes * width > _LONG_ROW
        long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long & (rows.sizes > 0))
        for batches, tile in (long[None], max(_TILE // width, 1)), (short[:, None], len(fixed)):
            if batches.size:
                space = _new_space(batches.shape[1], width)
                _solve(entries, values, ridge, batches.copy(), tile, steps, space, solved, reached)
        return solved @ basis.T, reached


def _eigenbasis(base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In whole lanes. The padding, and a direction that no vector has, get the eigenvalue 1 and no vector."""
    # The training loop reports divergence, which LAPACK would raise in a task.
    values, vectors = np.linalg.eigh(np.where(np.isfinite(base), base, 0))
    real, spare = values > max(_NOISE * values[-1], 1e-30), -len(base) % LANES
    values = np.pad(np.where(real, values, 1), (0, spare), constant_values=1)
    return values.astype(np.float32), padded(vectors * real)


def _loadable(terms: np.ndarray) -> np.ndarray:
    """Long enough to load lanes from any entry. One term for all fills exactly one load."""
    return np.concatenate([terms, np.repeat(terms[-1:], LANES - 1)], dtype=np.float32)


def _new_space(rows: int, width: int) -> _Space:
    vectors = (aligned_rows(rows, size) for size in (width, width, width, width, LANES))
    return _Space(*vectors, np.empty(rows, np.float32), np.empty(rows, np.int64))  # type: ignore[call-arg]


@kernel
def _solve(
    entries: _Entries,
    base: np.ndarray,
    ridge: np.ndarray,
    batches: np.ndarray,
    tile: int,
    steps: int,
    space: _Space,
    solved: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Step 0 multiplies the start by the matrix, and finds the residual."""
    together = batches.shape[1]
    for batch in range(len(batches)):
        for step in range(steps + 1):
            active = False
            for k in range(together):
                row = batches[batch, k]
                if step == 0:
                    _begin(space, k, solved, row, base, ridge[row])
                elif space.errors[k]:
                    _turn(space, k, len(base))
                if space.errors[k]:
                    _multiply_by_diagonal(space, k, base, ridge[row])
                    active = True
                space.cursors[k] = entries.indptr[row if space.errors[k] else row + 1]
            if not active:
                break
            for bound in range(tile, len(entries.fixed) + tile, tile):
                for k in range(together):
                    end = entries.indptr[batches[batch, k] + 1]
                    # Nothing reads the residual after the last step.
                    _multiply_by_entries(entries, space, k, end, bound, step == 0, step < steps)
            for k in range(together):
                row, value = batches[batch, k], total(load(space.sums, k * LANES))
                if step == 0:
                    reached[row] = value
                    for at in range(k * len(base), (k + 1) * len(base), LANES):
                        store(space.residual, at, load(space.product, at))
                elif space.errors[k] and value > 0:
                    reached[row] -= space.errors[k] / value * space.errors[k]
                    _advance(space, k, solved, row, space.errors[k] / value)
                else:
                    space.errors[k] = 0


@inlined
def _begin(space: _Space, k: int, solved: np.ndarray, row: int, base: np.ndarray, ridge: float) -> None:
    width = len(base)
    for f in range(0, width, LANES):
        store(space.direction, k * width + f, load(solved, row * width + f))
    for f in range(width):
        space.inverse[k, f] = np.float32(1) / (base[f] + ridge)
    # The first turn then keeps none of this direction.
    space.errors[k] = np.inf


@inlined
def _turn(space: _Space, k: int, width: int) -> None:
    """Return the next direction, conjugate to those before."""
    for at in range(k * width, (k + 1) * width, LANES):
        store(space.product, at, mul(load(space.inverse, at), load(space.residual, at)))
    error = _dot(space.residual, space.product, k, width)
    keep, space.errors[k] = splat(error / space.errors[k]), error if error > 1e-25 else 0
    for at in range(k * width, (k + 1) * width, LANES):
        store(space.direction, at, fma(keep, load(space.direction, at), load(space.product, at)))


@inlined
def _advance(space: _Space, k: int, solved: np.ndarray, row: int, length: float) -> None:
    width, stride = solved.shape[1], splat(-length)
    for f in range(0, width, LANES):
        at, own = k * width + f, row * width + f
        store(solved, own, fma(stride, load(space.direction, at), load(solved, own)))
        store(space.residual, at, fma(stride, load(space.product, at), load(space.residual, at)))
    moved = length**2 * _dot(space.direction, space.direction, k, width)
    if moved < _SETTLED**2 * _dot(solved, solved, row, width):
        space.errors[k] = 0


@inlined
def _multiply_by_diagonal(space: _Space, k: int, base: np.ndarray, ridge: float) -> None:
    """product = (base + ridge I) direction, and sums = direction . product."""
    width, sums = len(base), splat(0)
    for f in range(0, width, LANES):
        part = load(space.direction, k * width + f)
        product = mul(add(load(base, f), splat(ridge)), part)
        store(space.product, k * width + f, product)
        sums = fma(product, part, sums)
    store(space.sums, k * LANES, sums)


@inlined
def _multiply_by_entries(
    entries: _Entries, space: _Space, k: int, end: int, bound: int, shifted: bool, whole: bool
) -> None:
    """Add the share of the entries from the cursor up to the column `bound`: of `product` only if `whole`.

    With `shifted`, the product of a direction d is A d - b, and the sums come to d'Ad - 2 b'd.
    """
    indices, fixed, width = entries.indices, entries.fixed, entries.fixed.shape[1]
    weight_step, shift_step = int(len(entries.weights) > LANES), int(len(entries.shifts) > LANES)
    j, sums, fresh = space.cursors[k], load(space.sums, k * LANES), shifted and len(space.errors) == 1
    while j < end and indices[j] < bound:
        if fresh:
            for ahead in eight_starts(indices, j + _AHEAD, len(indices) - 1, width):
                fetch_vector(fixed, ahead, width)
        at, present = eight_starts(indices, j, end - 1, width), load(entries.present, max(j + LANES - end, 0))
        dots = mul(eight_dots(fixed, at, space.direction, k * width, width), present)
        shift = mul(load(entries.shifts, j * shift_step), present) if shifted else splat(0)
        scales = fma(dots, load(entries.weights, j * weight_step), shift)
        sums = fma(dots, add(scales, shift), sums)
        if whole:
            add_eight(fixed, at, scales, space.product, k * width, width)
        j += LANES
    space.cursors[k] = j
    store(space.sums, k * LANES, sums)


@inlined
def _dot(a: np.ndarray, b: np.ndarray, row: int, width: int) -> float:
    sums = splat(0)
    for at in range(row * width, (row + 1) * width, LANES):
        sums = fma(load(a, at), load(b, at), sums)
    return total(sums)
