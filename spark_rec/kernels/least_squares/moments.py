"""Exact least squares for every row of a block, and draws from the Gaussian around each solution.

A row's moments are the sum of v v' over its entries, where v is the entry's fixed vector z followed by its
target t. They hold the normal equations and the squared error of any solution, and they add up over parts
of a row. Only the lower triangle is meaningful.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, add, aligned_rows, fma, load, mul, splat, store
from spark_rec.kernels.sparse import Csr

CHUNK = 96  # entries whose vectors stay in the first-level cache
_AHEAD = 16  # entries between a prefetch and its use
_SLICE_BYTES = 1 << 20  # of moments at a time
_SINGULAR = 1e-5  # a pivot this small, relative to what was subtracted from it, is only rounding


@dataclass(frozen=True)
class Design:
    """The other side's rows as regressors: an entry has z = `vectors[j]` and t = its value - `offsets[j]`."""

    vectors: np.ndarray
    """Padded with zeros, with room for a target."""
    offsets: np.ndarray
    size: int

    @classmethod
    def of(cls, fixed: np.ndarray, biased: bool) -> "Design":
        """A last column of biases goes into the offsets, and gives way to the ones that fit a row's own."""
        count, size = fixed.shape
        vectors = aligned_rows(count, size + LANES - size % LANES)
        vectors[:, :size], vectors[:, size:] = fixed, 0
        if not biased:
            return cls(vectors, np.zeros(count, np.float32), size)
        vectors[:, size - 1] = 1
        return cls(vectors, fixed[:, -1].astype(np.float32), size)


def moment_slices(rows: Csr, design: Design) -> Iterator[np.ndarray]:
    """Yield the moments of all rows, a few at a time. There is always a slice."""
    width, values = design.vectors.shape[1], rows.data
    for indptr in slice_bounds(rows, width):
        moments = np.zeros((len(indptr) - 1, width, width), np.float32)
        _add_moments(indptr, rows.indices, values, design.vectors, design.offsets, design.size, moments)
        yield moments


def slice_bounds(rows: Csr, width: int) -> Iterator[np.ndarray]:
    """Yield the part of `rows.indptr` for each slice."""
    step = LANES * max(1, _SLICE_BYTES // (4 * LANES * width**2))
    return (rows.indptr[first : first + step + 1] for first in range(0, max(len(rows), 1), step))


def row_moments(rows: Csr, design: Design) -> np.ndarray:
    return np.concatenate(list(moment_slices(rows, design)))


def solve_moments(
    slices: Iterable[np.ndarray],
    weight: float,
    prior: np.ndarray,
    ridges: np.ndarray,
    noise: np.ndarray,
    pulls: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's solution of A x = b, a draw around it, and the draw's squared error.

    A is `weight` sum z z' + `prior` + the row's ridge, and b is `weight` sum t z + the row's `pulls`.
    `ridges` has a column for the last unknown and one, before it, for all the others. With A = L L', the
    draw is the solution plus L^-T `noise`. An undetermined unknown is 0.
    """
    means, draws = np.empty(noise.shape, np.float32), np.empty(noise.shape, np.float32)
    errors = np.empty(len(noise))
    prior, ridges, noise, pulls = (
        np.ascontiguousarray(each, np.float32) for each in (prior, ridges, noise, pulls)
    )
    first = 0
    for moments in slices:
        at = slice(first, first := first + len(moments))
        _solve(
            moments, float(weight), prior, ridges[at], noise[at], pulls[at], means[at], draws[at], errors[at]
        )
    return means, draws, np.maximum(errors, 0)


@kernel
def _add_moments(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    offsets: np.ndarray,
    size: int,
    moments: np.ndarray,
) -> None:
    width = vectors.shape[1]
    chunk = chunk_space(width)
    for row in range(len(moments)):
        for first in range(indptr[row], indptr[row + 1], CHUNK):
            count = min(CHUNK, indptr[row + 1] - first)
            for j in range(count):
                ahead = indices[np.uint64(min(first + j + _AHEAD, len(indices) - 1))]
                fetch_vector(vectors, ahead * width, width + LANES)
                column = np.uint32(indices[np.uint64(first + j)])
                for f in range(0, width, LANES):
                    store(chunk, j * width + f, load(vectors, column * width + f))
                chunk[np.uint64(j * width + size)] = values[np.uint64(first + j)] - offsets[column]
            add_chunk(chunk, count, size, moments, row)


@inlined
def chunk_space(width: int) -> np.ndarray:
    return np.zeros((CHUNK + 3) * width, np.float32)


@inlined
def add_chunk(chunk: np.ndarray, count: int, size: int, moments: np.ndarray, row: int) -> None:
    """Add the first `count` vectors of `chunk`, whose targets stand at `size`, to the moments of `row`."""
    width = moments.shape[1]
    for f in range(count * width, (count + 3) * width, LANES):
        store(chunk, f, splat(0))
    for top in range(0, width, LANES):
        for left in range(0, top + 1, LANES):
            corner = (row * width + top) * width + left
            # A rank in whole lanes leaves only the bias and the target to the last tiles.
            if size < top + 2:
                _add_two_lines(chunk, count, width, top, left, moments, corner)
            else:
                _add_tile(chunk, count, width, top, left, moments, corner)


@inlined
def _add_two_lines(
    chunk: np.ndarray, count: int, width: int, top: int, left: int, out: np.ndarray, corner: int
) -> None:
    """Four vectors at a time, so that no sum waits for itself. Three of zeros follow the last."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
    for j in range(0, count, 4):
        a0, b0 = _two_more(chunk, j * width, top, left, a0, b0)
        a1, b1 = _two_more(chunk, (j + 1) * width, top, left, a1, b1)
        a2, b2 = _two_more(chunk, (j + 2) * width, top, left, a2, b2)
        a3, b3 = _two_more(chunk, (j + 3) * width, top, left, a3, b3)
    store(out, corner, add(add(add(a0, a1), add(a2, a3)), load(out, corner)))
    store(out, corner + width, add(add(add(b0, b1), add(b2, b3)), load(out, corner + width)))


@inlined
def _two_more(
    chunk: np.ndarray, start: int, top: int, left: int, a: object, b: object
) -> tuple[object, object]:
    across, at = load(chunk, start + left), np.uint64(start + top)
    return fma(splat(chunk[at]), across, a), fma(splat(chunk[at + np.uint64(1)]), across, b)


@inlined
def _add_tile(
    chunk: np.ndarray, count: int, width: int, top: int, left: int, out: np.ndarray, corner: int
) -> None:
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
    for j in range(count):
        across, at = load(chunk, j * width + left), np.uint64(j * width + top)
        s0 = fma(splat(chunk[at]), across, s0)
        s1 = fma(splat(chunk[at + np.uint64(1)]), across, s1)
        s2 = fma(splat(chunk[at + np.uint64(2)]), across, s2)
        s3 = fma(splat(chunk[at + np.uint64(3)]), across, s3)
        s4 = fma(splat(chunk[at + np.uint64(4)]), across, s4)
        s5 = fma(splat(chunk[at + np.uint64(5)]), across, s5)
        s6 = fma(splat(chunk[at + np.uint64(6)]), across, s6)
        s7 = fma(splat(chunk[at + np.uint64(7)]), across, s7)
    for line, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(out, corner + line * width, add(sums, load(out, corner + line * width)))


@kernel
def _solve(
    moments: np.ndarray,
    weight: float,
    prior: np.ndarray,
    ridges: np.ndarray,
    noise: np.ndarray,
    pulls: np.ndarray,
    means: np.ndarray,
    draws: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Eight rows at a time, one in each lane, because a small Cholesky factor has no long loops."""
    size = means.shape[1]
    raw, lower = (
        np.zeros((size + 1, size + 1, LANES), np.float32),
        np.zeros((size + 1, size + 1, LANES), np.float32),
    )
    ridge, pull = np.zeros((size, LANES), np.float32), np.zeros((size, LANES), np.float32)
    mean = np.zeros((size + 1, LANES), np.float32)
    draw, error = np.zeros((size + 1, LANES), np.float32), np.zeros(LANES, np.float32)
    for first in range(0, len(means), LANES):
        count = min(LANES, len(means) - first)
        for lane in range(count):
            row = first + lane
            for i in range(size + 1):
                for j in range(i + 1):
                    raw[i, j, lane] = moments[row, i, j]
            for j in range(size):
                ridge[j, lane], pull[j, lane] = ridges[row, int(j == size - 1)], pulls[row, j]
                mean[j, lane], draw[j, lane] = 0, noise[row, j]
        _factorize(raw, weight, prior, ridge, pull, lower)
        _substitute(lower, mean)
        _substitute(lower, draw)
        store(error, 0, _squared_error(raw, draw))
        for lane in range(count):
            errors[first + lane] = error[lane]
            for j in range(size):
                means[first + lane, j], draws[first + lane, j] = mean[j, lane], draw[j, lane]


@inlined
def _factorize(
    raw: np.ndarray, weight: float, prior: np.ndarray, ridge: np.ndarray, pull: np.ndarray, lower: np.ndarray
) -> None:
    """`lower` gets L with its diagonal inverted, above a last row of L^-1 b."""
    line = len(raw) * LANES
    for j in range(len(raw) - 1):
        diagonal = j * line + j * LANES
        for i in range(j, len(raw)):
            taken = splat(0)
            for f in range(0, j * LANES, LANES):
                taken = fma(load(lower, i * line + f), load(lower, j * line + f), taken)
            at = i * line + j * LANES
            given = splat(prior[i, j]) if i < len(prior) else load(pull, j * LANES)
            rest = fma(splat(-1), taken, fma(splat(weight), load(raw, at), given))
            if i > j:
                store(lower, at, mul(rest, load(lower, diagonal)))
                continue
            store(lower, diagonal, add(rest, load(ridge, j * LANES)))
            store(lower, diagonal + LANES, taken)
            for lane in range(LANES):
                pivot = lower[j, j, lane]
                sound = pivot > _SINGULAR * lower[j, j + 1, lane] + 1e-20
                lower[j, j, lane] = np.float32(1) / np.sqrt(pivot) if sound else np.float32(0)


@inlined
def _substitute(lower: np.ndarray, x: np.ndarray) -> None:
    """x becomes L^-T (L^-1 b + x), followed by -1."""
    size, line = len(lower) - 1, len(lower) * LANES
    store(x, size * LANES, splat(-1))
    for j in range(size - 1, -1, -1):
        taken = splat(0)
        for i in range(size, j, -1):
            taken = fma(load(lower, i * line + j * LANES), load(x, i * LANES), taken)
        store(x, j * LANES, mul(fma(splat(-1), taken, load(x, j * LANES)), load(lower, j * line + j * LANES)))


@inlined
def _squared_error(raw: np.ndarray, x: np.ndarray) -> object:
    line, error = len(raw) * LANES, splat(0)
    for i in range(len(raw)):
        below, own = splat(0), load(x, i * LANES)
        for j in range(0, i * LANES, LANES):
            below = fma(load(raw, i * line + j), load(x, j), below)
        error = fma(own, fma(own, load(raw, i * line + i * LANES), add(below, below)), error)
    return error
