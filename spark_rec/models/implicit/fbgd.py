"""Fast batch gradient descent on all cells, with no sampling. With s = p_u . q_i, minimize

    sum over likes of (1 - s)^2  +  sum over other cells of a_i s^2  +  reg (|P|^2 + |Q|^2)

where a_i grows with the item's popularity: not liking a popular item says more than for a rare one. Over
all cells, the middle sum is sum_u p_u' (sum_i a_i q_i q_i') p_u, and the likes take their part back out, so
a gradient costs likes x rank + (users + items) x rank^2. Items and users take Adagrad steps in turn.
With a half-life, a like is a weighted mean of the two kinds of cell.

Yuan et al., "fBGD: Learning Embeddings from Positive Unlabeled Data with BGD", UAI 2018.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.recency import recency
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.half_step import Rows, Side, Solved, half_step, measured_half_step
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.least_squares.conjugate_gradient import solve_rows
from spark_rec.kernels.least_squares.normal_equations import gram, row_equations, solve_equations
from spark_rec.kernels.least_squares.squared_errors import entry_gradients
from spark_rec.kernels.sparse import Csr
from spark_rec.models.base import MAX_RANK, BlockedColumns, Parameters, TrainedModel
from spark_rec.models.implicit.ials import IALS
from spark_rec.models.training import Epoch, Initializer, Iterative, random_factors, zeros
from spark_rec.ranges import Around, Between

_EPSILON = 1e-7  # under Adagrad's root, for a row with no gradient


class FBGD(Iterative):
    """Matrix factorization of likes, by gradient descent over all cells, weighted by popularity."""

    name = "fbgd"
    learns = "likes"

    rank: Annotated[int | None, Around(2)] = Field(None, ge=1, le=MAX_RANK)
    """The number of factors. Default: as for `ials`."""
    iterations: int = Field(25, ge=1)
    """Gradient steps on the items and on the users."""
    learning_rate: float | None = Field(None, gt=0)
    """Adagrad's rate, which is how far the first step moves each factor. Default: 0.33 / sqrt(rank)."""
    reg: Annotated[float | None, Around(5)] = Field(None, ge=0)
    """The penalty on the squared length of each user's and item's factors. Default: from the data."""
    missing_weight: Annotated[float | None, Around(5)] = Field(None, gt=0)
    """The mean weight of a cell with no like, where a like has 1. Default: lower for sparser data."""
    popularity_exponent: Annotated[float, Between(0, 0.75)] = Field(0.1, ge=0, le=2)
    """An item's cells weigh in proportion to this power of its number of likes: 0 is all alike."""

    @property
    def width(self) -> int:
        return self.rank or 128

    def with_defaults(self, data: Dataset) -> Self:
        """The objective is that of iALS divided by the confidence of a like, so its defaults carry over."""
        alpha = None if self.missing_weight is None else max(1 / self.missing_weight - 1, 0)
        ials = IALS(rank=self.rank, alpha=alpha).with_defaults(data)
        assert ials.alpha is not None and ials.reg is not None
        weight = 1 / (1 + ials.alpha)
        return self.fill_defaults(
            rank=ials.rank, learning_rate=0.33 / ials.width**0.5, reg=ials.reg * weight, missing_weight=weight
        )

    def epochs(self, data: Dataset, seed: int, initializer: Initializer) -> Iterator[Epoch]:
        assert self.learning_rate and self.missing_weight and self.reg is not None
        rank, scale = self.width, 0.1 / self.width**0.5
        user_side, item_side = data.sides(map_blocks(recency, data.likes()), rank)
        unit = (
            self.missing_weight * data.shape.items / map_blocks(np.sum, self._weights(data.items, 1)).total()
        )
        users = map_blocks(
            _state, initializer.users("factors", random_factors(user_side, rank, scale, seed, 0)), 1
        )
        items = initializer.items("factors", random_factors(item_side, rank, scale, seed, 1))
        items = map_blocks(_state, items, self._weights(data.items, unit))
        descent, exact = _Descent(self.learning_rate, self.reg), _Exact(self.reg)

        def parameters(users: Blocked[np.ndarray], items: Blocked[np.ndarray], solved: bool) -> Parameters:
            if not solved:  # Early stopping can make any epoch the last.
                users = half_step(user_side, exact, users, *_fixed_side(items))
            return _parameters(users, items, unit)

        for iteration in range(self.iterations):
            last = iteration + 1 == self.iterations
            items = half_step(item_side, descent, items, *_fixed_side(users))
            # Users end at their exact solution, which is also what folding them in gives.
            solver = exact if last else descent
            users, loss = measured_half_step(user_side, solver, users, *_fixed_side(items))
            yield Epoch(
                map_blocks(_loss, loss, items, self.reg, data.shape.likes),
                partial(parameters, users, items, last),
            )

    def fold_in(self, history: Blocked[Block], trained: TrainedModel, side_data: SideData) -> BlockedColumns:
        assert self.reg is not None
        likes = map_blocks(recency, map_blocks(only_likes, history, trained.feedback))
        side = Side.of(likes, ids_of(trained.items), self.width)
        weights = self._weights(trained.items, trained.shared["weight_unit"])
        items = map_blocks(_state, column_of(trained.items, "factors"), weights)
        users = half_step(
            side, _Exact(self.reg), map_blocks(_state, zeros(side, self.width), 1), *_fixed_side(items)
        )
        return {"factors": map_blocks(_factors, users)}

    def _weights(self, items: Blocked[Table], unit: float) -> Blocked[np.ndarray]:
        return map_blocks(
            lambda table: unit * table["likes"].astype(float) ** self.popularity_exponent, items
        )


def _parameters(users: Blocked[np.ndarray], items: Blocked[np.ndarray], unit: float) -> Parameters:
    return Parameters(
        {"factors": map_blocks(_factors, users)},
        {"factors": map_blocks(_factors, items)},
        {"weight_unit": float(unit)},
    )


def _loss(of_users: float, items: np.ndarray, reg: float, likes: int) -> float:
    """Return a block's share of the objective over its value at zero."""
    return (of_users + reg * np.square(_factors(items), dtype=float).sum()) / likes


def _state(factors: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """Return each row's factors, its weight (1 for a user), and its sums of squared gradients."""
    state = np.pad(factors, ((0, 0), (0, 1 + factors.shape[1])))
    state[:, factors.shape[1]] = weights
    return state


def _factors(state: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(state[:, : state.shape[1] // 2])


def _fixed_side(state: Blocked[np.ndarray]) -> tuple[Blocked[np.ndarray], Blocked[np.ndarray]]:
    """Return the factors with their weights, and their weighted Gram matrix, for the other side."""
    rows = map_blocks(lambda part: np.ascontiguousarray(part[:, : part.shape[1] // 2 + 1]), state)
    return rows, map_blocks(lambda part: gram(part[:, :-1] * np.sqrt(part[:, -1:])), rows)


@dataclass(frozen=True)
class _Descent:
    rate: float
    reg: float

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: np.ndarray) -> Solved:
        rank, likes = len(totals), rows.matrix
        weights = 1 - np.repeat(own[:, rank], likes.sizes) * fixed[:, rank].copy()[likes.indices]
        return self._step(rows, own, *entry_gradients(likes, weights, own[:, :rank], fixed[:, :rank]), totals)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        """Return the entries' equations, plain and weighted, which a row's own weight then combines."""
        plain = row_equations(part, part.data, part.data, fixed[:, :-1])
        weighted = row_equations(part, part.data * fixed[part.indices, -1], 0.0, fixed[:, :-1])
        return np.stack([plain, weighted], axis=1)

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> Solved:
        factors, equations = _factors(own), sums[:, 0] - own[:, len(totals), None, None] * sums[:, 1]
        targets = equations[:, :, -1]
        gradients = np.einsum("rij,rj->ri", equations[:, :, :-1], factors) - targets
        return self._step(rows, own, gradients, np.einsum("ri,ri->r", gradients - targets, factors), totals)

    def _step(
        self, rows: Rows, own: np.ndarray, gradients: np.ndarray, losses: np.ndarray, totals: np.ndarray
    ) -> Solved:
        """Add the terms of all cells and the penalty to the likes', and step. The loss is from before."""
        rank, state = len(totals), own.copy()
        factors, squares = state[:, :rank], state[:, rank + 1 :]
        with np.errstate(all="ignore"):  # The loop reports divergence.
            rest = factors @ totals.astype(np.float32) * own[:, rank, None] + self.reg * factors
            losses = losses + rows.sizes + np.einsum("ri,ri->r", rest, factors)
            gradients = gradients + rest
            squares += np.square(gradients)
            factors -= self.rate * gradients / (np.sqrt(squares) + _EPSILON)
        return Solved(state, losses)


@dataclass(frozen=True)
class _Exact:
    """Solves for the user factors at which the gradient is zero."""

    reg: float

    def update(self, rows: Rows, own: np.ndarray, fixed: np.ndarray, totals: np.ndarray) -> Solved:
        terms, ridge = self._terms(rows.matrix, fixed), np.full(len(own), self.reg)
        start, steps = _factors(own), 2 * len(totals)
        factors, reached = solve_rows(rows.matrix, *terms, fixed[:, :-1], totals, ridge, start, steps)
        return Solved(_state(factors, 1), reached + rows.sizes)

    def sums(self, part: Csr, fixed: np.ndarray) -> np.ndarray:
        return row_equations(part, *self._terms(part, fixed), fixed[:, :-1])

    def _terms(self, likes: Csr, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return likes.data * (1 - fixed[likes.indices, -1]), likes.data

    def finish(self, rows: Rows, own: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> Solved:
        factors, reached = solve_equations(sums, totals, np.full(len(own), self.reg))
        return Solved(_state(factors, 1), reached + rows.sizes)
