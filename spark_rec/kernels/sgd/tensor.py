"""Stochastic gradient steps on ratings that depend on a context. Rows are laid out as in `rating_sgd`.

With p and q each followed by a 1, a context's vector z adds sum G[d, a, b] z[d] p[a] q[b] to the biased
dot product. A core G with no slices stands for the diagonal one.

In that term, p holds still for a small batch of its user's ratings and then takes their steps at once. So
the core, whose size is the square of the rank, is read once for a batch and not for each rating.
"""

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.indexed_rows import fetch_vector
from spark_rec.kernels.lanes import LANES, add, fma, load, mul, padded, splat, store, total
from spark_rec.kernels.sgd.ratings import TAIL
from spark_rec.kernels.sparse import Csr

_BATCH = 8  # ratings
_AHEAD = 4  # entries between a prefetch and its use


def train_tensor(
    entries: Csr,
    ratings: np.ndarray,
    contexts: np.ndarray,
    order: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    vectors: np.ndarray,
    core: np.ndarray,
    rate: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Move `users` and `items` in place, for the users in `order`.

    The bits of an entry's value are its place in `ratings`, and in `contexts`, which are rows of `vectors`.
    Returns the squared errors met on the way, and half their negative gradient in `vectors` and in `core`.
    """
    used, wide = core.shape[1], padded(vectors)
    slices = np.pad(core, ((0, 0), (0, -used % LANES), (0, -used % LANES)))
    for_vectors, for_core = np.zeros_like(wide), np.zeros_like(slices)
    squares = _train(
        (entries.indptr, entries.indices, entries.data.view(np.int32), ratings, contexts),
        order,
        (users, items, wide),
        (slices, slices.transpose(0, 2, 1).copy()),
        (for_vectors, for_core),
        used - 1,
        np.float32(rate),
    )
    return squares, for_vectors[:, : vectors.shape[1]], for_core[:, :used, :used]


@kernel
def _train(
    records: tuple[np.ndarray, ...],
    order: np.ndarray,
    rows: tuple[np.ndarray, ...],
    cores: tuple[np.ndarray, ...],
    slopes: tuple[np.ndarray, ...],
    rank: int,
    rate: np.float32,
) -> float:
    (indptr, indices, places, ratings, contexts), (users, items, vectors) = records, rows
    (core, turned), (for_vectors, for_core) = cores, slopes
    slices, size, width, squares = len(core), core.shape[1], items.shape[1], 0.0
    tail, flat, one, zero = width - TAIL, items.reshape(-1), np.float32(1), np.float32(0)
    # A row times `mask`, plus `constant`, is its factors followed by a 1.
    space = np.zeros((6, size), np.float32)
    mask, constant, p, q, to_p, to_q = space[0], space[1], space[2], space[3], space[4], space[5]
    mask[:rank], constant[rank] = 1, 1
    # For each slice: p times it, and the batch's sum of error x z[d] x q.
    through, pulls = np.zeros(slices * size, np.float32), np.zeros(slices * size, np.float32)
    for user in order:
        here, bias = user * width, users[user, tail]
        keep, keep_bias = (
            max(one - rate * users[user, tail + 1], zero),
            max(one - rate * users[user, tail + 2], zero),
        )
        for first in range(indptr[user], indptr[user + 1], _BATCH):
            for f in range(0, size, LANES):
                store(p, f, fma(load(users, here + f), load(mask, f), load(constant, f)))
                store(to_p, f, splat(0))
            for d in range(slices):
                for f in range(0, size, LANES):
                    store(through, d * size + f, _combined(core, d * size * size + f, size, p, 0, rank + 1))
                    store(pulls, d * size + f, splat(0))

            for entry in range(first, min(first + _BATCH, indptr[user + 1])):
                fetch_vector(items, indices[min(entry + _AHEAD, len(indices) - 1)] * width, width)
                there, place = indices[entry] * width, np.uint32(places[entry])
                context, dots = np.uint32(contexts[place]), splat(0)
                z = context * vectors.shape[1]
                for f in range(0, size, LANES):
                    added = splat(0) if slices else mul(load(p, f), load(vectors, z + f))
                    for d in range(slices):
                        added = fma(splat(vectors[context, d]), load(through, d * size + f), added)
                    store(q, f, fma(load(items, there + f), load(mask, f), load(constant, f)))
                    store(to_q, f, fma(load(users, here + f), load(mask, f), added))
                    dots = fma(load(to_q, f), load(q, f), dots)
                end = np.uint64(there + tail)
                error = ratings[place] - (total(dots) + (bias + flat[end]))
                squares += error * error

                for d in range(slices):
                    dots, pull = splat(0), splat(error * vectors[context, d])
                    for f in range(0, size, LANES):
                        dots = fma(load(through, d * size + f), load(q, f), dots)
                        store(pulls, d * size + f, fma(pull, load(q, f), load(pulls, d * size + f)))
                    for_vectors[context, d] += error * total(dots)
                for f in range(0, 0 if slices else size, LANES):
                    pull = mul(splat(error), load(q, f))
                    store(for_vectors, z + f, fma(pull, load(p, f), load(for_vectors, z + f)))
                    store(to_p, f, fma(pull, load(vectors, z + f), load(to_p, f)))

                item_keep = splat(max(one - rate * flat[end + np.uint64(1)], zero))
                for f in range(0, tail, LANES):
                    step = mul(splat(rate * error), load(mask, f))
                    store(users, here + f, fma(step, load(q, f), mul(splat(keep), load(users, here + f))))
                    store(items, there + f, fma(step, load(to_q, f), mul(item_keep, load(items, there + f))))
                bias = keep_bias * bias + rate * error
                flat[end] = max(one - rate * flat[end + np.uint64(2)], zero) * flat[end] + rate * error

            for d in range(slices):
                _add_outer(for_core, d * size * size, p, rank + 1, pulls, d * size)
            for f in range(0, tail, LANES):
                slope = load(to_p, f)
                for d in range(slices):
                    slope = add(
                        slope, _combined(turned, d * size * size + f, size, pulls, d * size, rank + 1)
                    )
                store(users, here + f, fma(mul(splat(rate), load(mask, f)), slope, load(users, here + f)))
        users[user, tail] = bias
    return squares


@inlined
def _combined(
    lines: np.ndarray, start: int, size: int, weights: np.ndarray, first: int, count: int
) -> object:
    """Sum the lanes at `start` of `count` lines of this `size`, with the `weights` from `first` on."""
    sums = splat(0)
    for line in range(count):
        sums = fma(splat(weights[np.uint64(first + line)]), load(lines, start + line * size), sums)
    return sums


@inlined
def _add_outer(out: np.ndarray, corner: int, p: np.ndarray, used: int, pulls: np.ndarray, first: int) -> None:
    for f in range(0, len(p), LANES):
        across = load(pulls, first + f)
        for a in range(used):
            at = corner + a * len(p) + f
            store(out, at, fma(splat(p[a]), across, load(out, at)))
