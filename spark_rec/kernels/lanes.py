"""Eight float32 lanes as one value inside a kernel.

LLVM lowers each operation to the machine's own vector instructions. Writing the lanes out keeps
accumulators in registers, and fixes the order of every sum, so that a result never depends on how a
loop happened to be vectorized. `load` and `store` address a C-contiguous float32 array by flat offset
and check no bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, models, register_model

LANES = 8

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def padded(matrix: np.ndarray) -> np.ndarray:
    """`matrix` as float32, with zero columns added up to a multiple of the lanes; copied only if needed."""
    if spare := -matrix.shape[1] % LANES:
        matrix = np.pad(matrix, ((0, 0), (0, spare)))
    return np.ascontiguousarray(matrix, np.float32)


def aligned_rows(rows: int, width: int) -> np.ndarray:
    """Return an unfilled float32 matrix that starts on a cache line, so that no load straddles two."""
    space = np.empty(rows * width + 2 * LANES, np.float32)
    return space[-space.ctypes.data // 4 % (2 * LANES) :][: rows * width].reshape(rows, width)


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _fold_pairs(builder: Any, a: Any, b: Any) -> Any:
    """Return sums of neighboring lanes, within each half: a01 a23 b01 b23 a45 a67 b45 b67."""
    even = [0, 2, 8, 10, 4, 6, 12, 14]
    return builder.fadd(_shuffle(builder, a, b, even), _shuffle(builder, a, b, [i + 1 for i in even]))


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_VECTOR)

    return (_lanes(array, types.intp), build) if _is_flat(array) else None


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return (types.void(array, types.intp, _lanes), build) if _is_flat(array) else None


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring one cache line in. An offset outside the array is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """Return one number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), args[0], _INDEX(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return _lanes(types.float32), build


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, "llvm.fmuladd.v8f32"), args)

    return _lanes(_lanes, _lanes, _lanes), build


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """Return the sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = args[0]
        for half in (4, 2, 1):
            low, high = list(range(half)), list(range(half, 2 * half))
            rest = builder.fadd(_shuffle(builder, rest, rest, low), _shuffle(builder, rest, rest, high))
        return builder.extract_element(rest, _INDEX(0))

    return types.float32(_lanes), build


@intrinsic
def totals(typing: Any, eight: Any) -> Any:
    """Lane i holds the sum of the lanes of `eight[i]`; far cheaper than eight calls of `total`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, args[0], LANES)
        while len(parts) > 2:
            parts = [_fold_pairs(builder, a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        low = [0, 1, 2, 3, 8, 9, 10, 11]
        first, last = parts
        return builder.fadd(
            _shuffle(builder, first, last, low), _shuffle(builder, first, last, [i + 4 for i in low])
        )

    return _lanes(UniTuple(_lanes, LANES)), build


@intrinsic
def spread(typing: Any, a: Any) -> Any:
    """Eight values, each with one lane of `a` in all of its lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copies = [_shuffle(builder, args[0], args[0], [lane] * LANES) for lane in range(LANES)]
        return context.make_tuple(builder, signature.return_type, copies)

    return UniTuple(_lanes, LANES)(_lanes), build


@intrinsic
def reaches(typing: Any, a: Any, b: Any) -> Any:
    """Return whether any lane of `a` is at least that lane of `b`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_lanes, _lanes), build
