"""Walking down lists, and passing over the items whose group has had its share."""

import numpy as np

from spark_rec.kernels.compile import kernel


def distinct_places(lists: np.ndarray, items: int, size: int) -> np.ndarray:
    """Return the places of each list's first `size` distinct items, as groups with a cap of one."""
    own = np.arange(items, dtype=np.int32)
    return within_caps(lists, np.arange(items + 1), own, np.ones(items, np.int32), size)


@kernel
def within_caps(
    lists: np.ndarray, indptr: np.ndarray, groups: np.ndarray, caps: np.ndarray, size: int
) -> np.ndarray:
    """Return the places of each list's first `size` items that fit, then -1. `indptr` cuts `groups`."""
    places, taken = np.full((len(lists), size), -1, np.int32), np.zeros(len(caps), np.int32)
    for row in range(len(lists)):
        count = 0
        for place in range(lists.shape[1] if size else 0):
            item = lists[row, place]
            if item < 0:
                continue
            fits = True
            for at in range(indptr[item], indptr[item + 1]):
                fits &= taken[groups[at]] < caps[groups[at]]
            if fits:
                for at in range(indptr[item], indptr[item + 1]):
                    taken[groups[at]] += 1
                places[row, count] = place
                count += 1
                if count == size:
                    break
        for kept in range(count):
            item = lists[row, places[row, kept]]
            for at in range(indptr[item], indptr[item + 1]):
                taken[groups[at]] = 0
    return places
