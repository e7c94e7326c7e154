"""The sums over the columns that one row shares with each candidate.

A row walks its own entries, and for each one the candidates that have the same column. The sums of a
pair therefore add up in the order of the row's columns, whichever other rows and candidates are there.
With x the row's value, y the candidate's and w the column's weight, a pair has one of these sets:

    1   wxy
    2   1, wxy
    3   1, w, w (x - y)^2 or w |x - y|
    4   1, wxy, wxx, wyy
    7   1, wxy, wxx, wyy, w, wx, wy
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.lanes import prefetch
from spark_rec.kernels.scatter_add import add_scaled, look_ahead

ZERO = 1e-12  # a smaller share is rounding noise


class Operands(NamedTuple):
    """Rows, and an index with the candidates of each of their columns. Values are empty where all are 1."""

    indptr: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    """For each row, a factor for PRODUCT, or the weighted sum of squares for JACCARD and EUCLIDEAN."""
    selves: np.ndarray
    """Each row's own slot as a candidate, or -1."""
    weights: np.ndarray
    """Of each column."""
    starts: np.ndarray
    candidates: np.ndarray
    """As slots: see `by_frequency`."""
    candidate_values: np.ndarray
    candidate_sizes: np.ndarray
    labels: np.ndarray
    """For each slot, the candidate's place by id."""


@kernel
def accumulate(row: int, data: Operands, width: int, absolute: bool, sums: np.ndarray) -> int:
    """Add each shared column's terms to the `width` sums of its pair. Returns how many pairs it met.

    Inlined into its callers, the loops would run out of registers and take twice as long.
    """
    starts, others, ys = data.starts, data.candidates, data.candidate_values
    work = 0
    for entry in range(data.indptr[row], data.indptr[row + 1]):
        prefetch(data.weights, look_ahead(data.columns, entry, starts, others, ys))
        column = data.columns[entry]
        w, x = data.weights[column], data.values[entry] if len(data.values) else 1.0
        low, high = np.uint64(starts[column]), np.uint64(starts[column + 1])
        work += starts[column + 1] - starts[column]
        if width == 1:
            add_scaled(sums, others, ys, low, high, w * x)
        elif width == 2:
            for at in range(low, high):
                add_terms(sums, others[at], (1.0, w * x * ys[at] if len(ys) else w * x))
        elif width == 3:
            for at in range(low, high):
                gap = x - ys[at]
                add_terms(sums, others[at], (1.0, w, w * (abs(gap) if absolute else gap * gap)))
        elif width == 4:
            for at in range(low, high):
                add_terms(sums, others[at], moments(w, x, ys[at])[:4])
        else:
            for at in range(low, high):
                add_terms(sums, others[at], moments(w, x, ys[at]))
    return work


@inlined
def moments(w: float, x: float, y: float) -> tuple[float, ...]:
    return 1.0, w * x * y, w * x * x, w * y * y, w, w * x, w * y


@intrinsic
def add_terms(typing: Any, sums: Any, pair: Any, terms: Any) -> Any:
    """Add a tuple to a pair's float64 sums as one vector, which Numba would do a number at a time."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.VectorType(ir.DoubleType(), terms.count)
        vector = ir.Constant(shape, None)
        for lane, term in enumerate(cgutils.unpack_tuple(builder, args[2])):
            vector = builder.insert_element(vector, term, ir.IntType(32)(lane))
        data = context.make_array(sums)(context, builder, args[0]).data
        first = builder.gep(data, [builder.mul(args[1], args[1].type(terms.count))])
        address = builder.bitcast(first, shape.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8, typ=shape), vector), address, align=8)

    return types.void(sums, types.intp, UniTuple(types.float64, terms.count)), build


@inlined
def pearson(sums: np.ndarray, first: int) -> float:
    """From the seven sums that start at `first`."""
    n, x, y = sums[first + 4], sums[first + 5], sums[first + 6]
    spread = difference(n * sums[first + 2], x * x) * difference(n * sums[first + 3], y * y)
    return ratio(n * sums[first + 1] - x * y, np.sqrt(spread), 0.0)


@inlined
def ratio(above: float, below: float, epsilon: float) -> float:
    """Rounding noise around zero must not make a neighbor."""
    return 0.0 if (below < ZERO) | (abs(above) < ZERO * below) else above / (below + epsilon)


@inlined
def difference(larger: float, smaller: float) -> float:
    return larger - smaller if larger - smaller > ZERO * larger else 0.0
