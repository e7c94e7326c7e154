"""The best N of a stream of (score, index), where a tie goes to the smaller index.

A row of `scores` and `indices` is a binary heap with the worst entry at its root, so `scores[row, 0]`
is the score that a candidate must reach. Empty places hold -inf and index -1.
"""

import numpy as np

from spark_rec.kernels.compile import inlined, kernel

_HALVINGS = 16  # at most, in the search for a floor


def empty_heaps(rows: int, size: int, kind: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    return np.full((rows, size), -np.inf, kind), np.full((rows, size), -1, np.int32)


@inlined
def beats(score: float, index: int, other_score: float, other_index: int) -> bool:
    """With no branch, since a heap's comparisons cannot be foreseen."""
    return (score > other_score) | ((score == other_score) & (index < other_index))


@inlined
def replace_worst(
    scores: np.ndarray, indices: np.ndarray, row: int, size: int, score: float, index: int
) -> None:
    """Put a candidate in place of the root of the heap in the first `size` places of `row`."""
    at = 0
    while 2 * at + 1 < size:
        child, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child += beats(scores[row, child], indices[row, child], scores[row, right], indices[row, right])
        if not beats(score, index, scores[row, child], indices[row, child]):
            break
        scores[row, at], indices[row, at] = scores[row, child], indices[row, child]
        at = child
    scores[row, at], indices[row, at] = score, index


@inlined
def offer(scores: np.ndarray, indices: np.ndarray, row: int, score: float, index: int) -> None:
    if beats(score, index, scores[row, 0], indices[row, 0]):
        replace_worst(scores, indices, row, scores.shape[1], score, index)


@kernel
def keep_best(
    values: np.ndarray, labels: np.ndarray, above: float, scores: np.ndarray, indices: np.ndarray, row: int
) -> None:
    """Offer the values that are greater than `above` and not 0.

    A heap is slow to find out what cannot win. So the values are dealt into groups, and vector instructions
    find each group's peak and a floor that N of the peaks reach. Little more than N values reach it too.
    """
    size, count = scores.shape[1], len(values)
    groups = int(np.sqrt(size * count)) | 1  # odd, or a group's values would evict each other from the cache
    peaks, zero = np.empty(groups, values.dtype), np.float32(0)
    for group in range(groups):
        peaks[group] = zero
    for first in range(0, count, groups):
        dealt = values[first : first + groups]
        for group in range(len(dealt)):
            # Without the addition, this compiles to masked stores, which are very slow on AMD processors.
            peaks[group] = max(peaks[group], dealt[group]) + zero
    low = high = 0.0
    for peak in peaks:
        high = max(high, peak)
    for _ in range(_HALVINGS):
        middle, reached = values.dtype.type((low + high) / 2), 0
        for group in range(groups):
            reached += peaks[group] >= middle
        low, high = (middle, high) if reached >= size else (low, middle)
        if size <= reached <= size + size // 4:
            break
    floor = low if low > 0 else -np.inf
    for group in range(groups):
        if peaks[group] >= floor and peaks[group] > above:
            for at in range(np.uint64(group), np.uint64(count), np.uint64(groups)):
                if values[at] >= floor and values[at] > above and values[at] != 0:
                    offer(scores, indices, row, values[at], labels[at])


@kernel
def sort_heaps(scores: np.ndarray, indices: np.ndarray) -> None:
    """Turn each heap into a list in place, best first."""
    for row in range(len(scores)):
        for last in range(scores.shape[1] - 1, 0, -1):
            score, index = scores[row, last], indices[row, last]
            scores[row, last], indices[row, last] = scores[row, 0], indices[row, 0]
            replace_worst(scores, indices, row, last, score, index)


@inlined
def holds(ascending: np.ndarray, low: int, high: int, value: int) -> bool:
    """Return whether `value` is in `ascending[low:high]`."""
    if low == high:
        return False
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (ascending[low + half] <= value)
        size -= half
    return ascending[low] == value
