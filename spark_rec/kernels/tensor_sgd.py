"""Stochastic gradient steps on ratings that depend on a context. Rows are laid out as in `rating_sgd`.

With p and q each followed by a 1, a context's vector z adds sum G[d, a, b] z[d] p[a] q[b] to the biased
dot product. A core G with no slices stands for the diagonal one.
"""

import numpy as np

from spark_rec.kernels.compile import inlined, kernel
from spark_rec.kernels.lanes import LANES, fma, load, mul, splat, store, total
from spark_rec.kernels.rating_sgd import TAIL


@kernel
def train_situated(
    indptr: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
    ratings: np.ndarray,
    contexts: np.ndarray,
    order: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    vectors: np.ndarray,
    core: np.ndarray,
    rank: int,
    rate: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Move `users` and `items` in place. An entry's rating and its row of `vectors` stand at its `places`.

    Returns the squared errors met on the way, and half their negative gradient in `vectors` and in `core`,
    whose slices are square and padded to whole lanes.
    """
    size, tail, step = core.shape[1], items.shape[1] - TAIL, np.float32(rate)
    p, q = np.zeros(size, np.float32), np.zeros(size, np.float32)
    to_p, to_q = np.zeros(size, np.float32), np.zeros(size, np.float32)
    to_z, turned = np.zeros(vectors.shape[1], np.float32), core.transpose(0, 2, 1).copy()
    for_vectors, for_core = np.zeros_like(vectors), np.zeros_like(core)
    p[rank], q[rank], squares = 1, 1, 0.0
    for user in order:
        own = users[user]
        for entry in range(indptr[user], indptr[user + 1]):
            item, context = items[indices[entry]], contexts[places[entry]]
            z, score = vectors[context], own[tail] + item[tail]
            for f in range(rank):
                p[f], q[f] = own[f], item[f]
                score += own[f] * item[f]
            if len(core):
                _contract(core, turned, rank + 1, p, q, z, to_p, to_q, to_z)
            else:
                for f in range(rank + 1):
                    to_p[f], to_q[f], to_z[f] = q[f] * z[f], p[f] * z[f], p[f] * q[f]
            for d in range(len(z)):
                score += z[d] * to_z[d]
            error = ratings[places[entry]] - score
            squares += error * error

            for d in range(len(z)):
                for_vectors[context, d] += error * to_z[d]
            for d in range(len(core)):
                _add_outer(for_core, d * size * size, rank + 1, error * z[d], p, q)
            _step(own, rank, step, error, q, to_p)
            _step(item, rank, step, error, p, to_q)
    return squares, for_vectors, for_core


@inlined
def _contract(
    core: np.ndarray,
    turned: np.ndarray,
    used: int,
    p: np.ndarray,
    q: np.ndarray,
    z: np.ndarray,
    to_p: np.ndarray,
    to_q: np.ndarray,
    to_z: np.ndarray,
) -> None:
    """The slopes of the context's term in each of the three vectors."""
    size = len(p)
    for f in range(0, size, LANES):
        store(to_p, f, splat(0))
        store(to_q, f, splat(0))
    for d in range(len(core)):
        dots = splat(0)
        for f in range(0, size, LANES):
            for_p = for_q = splat(0)
            for a in range(used):
                at = (d * size + a) * size + f
                for_q = fma(splat(p[a]), load(core, at), for_q)
                for_p = fma(splat(q[a]), load(turned, at), for_p)
            dots = fma(for_q, load(q, f), dots)
            store(to_p, f, fma(splat(z[d]), for_p, load(to_p, f)))
            store(to_q, f, fma(splat(z[d]), for_q, load(to_q, f)))
        to_z[d] = total(dots)


@inlined
def _add_outer(out: np.ndarray, corner: int, used: int, weight: float, p: np.ndarray, q: np.ndarray) -> None:
    for f in range(0, len(q), LANES):
        across = mul(splat(weight), load(q, f))
        for a in range(used):
            at = corner + a * len(q) + f
            store(out, at, fma(splat(p[a]), across, load(out, at)))


@inlined
def _step(
    row: np.ndarray, rank: int, rate: float, error: float, plain: np.ndarray, added: np.ndarray
) -> None:
    tail, one, zero = len(row) - TAIL, np.float32(1), np.float32(0)
    keep = max(one - rate * row[tail + 1], zero)
    for f in range(rank):
        row[f] = keep * row[f] + rate * error * (plain[f] + added[f])
    row[tail] = max(one - rate * row[tail + 2], zero) * row[tail] + rate * error
