"""Sums of several blocks' changes to the same rows, scaled to what serial steps would cover."""

import math

import numpy as np

from spark_rec.kernels.compile import inlined, kernel


@kernel
def add_changes(
    start: np.ndarray,
    at: np.ndarray,
    places: np.ndarray,
    moved: np.ndarray,
    take: np.ndarray,
    steps: np.ndarray,
    curvature: np.ndarray,
    sums: np.ndarray,
) -> None:
    """One block has moved `start[at]` to `moved[take]`. Rows whose place is -1 are passed over.

    With a = steps x curvature, a row's place in `sums` adds up its changes, a, and 1 - exp(-a).
    """
    for row in range(len(at)):
        if places[at[row]] < 0:
            continue
        before, after, (change, pull, covered) = (
            start[at[row]],
            moved[take[row]],
            _parts(sums, places[at[row]]),
        )
        share, known = 0.0, 0.0
        for column in range(len(before)):
            own = steps[row] * curvature[column]
            # Most columns have the curvature of their neighbor, and so its exponential.
            if own != known:
                share, known = -math.expm1(-own), own
            change[column] += after[column] - before[column]
            pull[column] += own
            covered[column] += share


@kernel
def apply_changes(start: np.ndarray, shared: np.ndarray, sums: np.ndarray, result: np.ndarray) -> None:
    """`result[shared]` becomes `start[shared]` plus the scaled sum of its changes."""
    for place in range(len(shared)):
        before, after, (change, pull, covered) = (
            start[shared[place]],
            result[shared[place]],
            _parts(sums, place),
        )
        share, known = 0.0, 0.0
        for column in range(len(before)):
            if pull[column] != known:
                share, known = -math.expm1(-pull[column]), pull[column]
            after[column] = before[column] + change[column] * (share / covered[column] if share > 0 else 1)


@inlined
def _parts(sums: np.ndarray, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return sums[place, 0], sums[place, 1], sums[place, 2]
