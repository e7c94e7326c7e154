"""Walking down lists, and passing over the items whose group has had its share."""

import numpy as np

from spark_rec.kernels.compile import kernel


@kernel
def within_caps(
    lists: np.ndarray, indptr: np.ndarray, groups: np.ndarray, caps: np.ndarray, size: int
) -> np.ndarray:
    """The places of each list's first `size` items that fit, then -1. `indptr` cuts `groups` by item."""
    places, taken = np.full((len(lists), size), -1, np.int32), np.zeros(len(caps), np.int32)
    for row in range(len(lists)):
        count = 0
        for place in range(lists.shape[1]):
            item = lists[row, place]
            if item < 0 or count == size:
                break
            fits = True
            for group in groups[indptr[item] : indptr[item + 1]]:
                fits &= taken[group] < caps[group]
            if fits:
                for group in groups[indptr[item] : indptr[item + 1]]:
                    taken[group] += 1
                places[row, count] = place
                count += 1
        for place in places[row, :count]:
            item = lists[row, place]
            for group in groups[indptr[item] : indptr[item + 1]]:
                taken[group] = 0
    return places
