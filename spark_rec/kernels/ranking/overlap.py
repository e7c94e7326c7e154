"""How alike the items of a list are, by the users that they share."""

import numpy as np

from spark_rec.kernels.compile import kernel


@kernel
def cosine_sums(
    lists: np.ndarray,
    indptr: np.ndarray,
    users: np.ndarray,
    width: int,
    counts: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """Return each list's sum of the cosines of its pairs of items. Places that hold -1 are skipped.

    An item has `counts` users, of whom the sparse rows hold those whose lot is below the item's share.
    A user has one lot for all items, so a pair's common users are sampled at the smaller of its two
    shares, and dividing by that is unbiased. Items go by falling share, which makes it the later one's.
    """
    sums, reached = np.zeros(len(lists)), np.zeros(width)
    for row in range(len(lists)):
        items = lists[row][lists[row] >= 0]
        for item in items[np.argsort(-shares[items])]:
            scale, common = counts[item] ** -0.5, 0.0
            for at in range(indptr[item], indptr[item + 1]):
                common += reached[users[at]]
                reached[users[at]] += scale
            sums[row] += common * scale / shares[item]
        for item in items:
            for at in range(indptr[item], indptr[item + 1]):
                reached[users[at]] = 0
    return sums
