"""The step that moves all the features of the users, or of the items, at once.

The ratings see only an owner's total row, which is its id's plus what its features describe. With the total
rows held fixed, the id's penalty therefore falls on what the features leave unexplained, and the features
face a regression over the owners that never reads a rating.

Each feature has a move that would be best if it moved alone, but features that share an owner would overshoot
together. So a field with several values for one owner cuts its moves to a share that is safe, and a line
search then cuts those of all fields. With one field of single values, the step is exact but for the products
between features.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spark_rec.engine.dataflow import Blocked, all_reduce, map_blocks
from spark_rec.engine.routing import add_back, fetch
from spark_rec.engine.tables import Table, column_of
from spark_rec.kernels.gaussian import normal_rows
from spark_rec.kernels.least_squares.products import times
from spark_rec.kernels.sparse import Csr
from spark_rec.models.factorization.solvers.least_squares import Penalty
from spark_rec.models.factorization.solvers.row_problems import by_column, by_part
from spark_rec.models.fm.features import Features, by_field, described, dots, squared_times
from spark_rec.models.fm.inputs import FMInputs, FMParameters

_TINY = 1e-20
_MIN_WEIGHT = 1e-6  # so that the features still learn where the ids pay nothing
_MIN_PENALTY = 1.0  # penalty, at which one feature's effect may vary as much as an id's


def id_weights(penalty: Penalty, sizes: np.ndarray) -> np.ndarray:
    return (penalty.ridges(sizes) + np.float32(_MIN_WEIGHT)) * (sizes > 0)[:, None]


@dataclass(frozen=True)
class Regression:
    """Weights and penalties have a column for the factors and one for the bias."""

    features: Features
    by_feature: Blocked[Csr]
    weights: Blocked[np.ndarray]
    """The penalties on each owner's id: 0 for one with no history."""
    curvatures: Blocked[np.ndarray]
    """The curvature along each feature's own move, and then a bound on that along its whole field's."""
    shrinkage: float
    penalties: Blocked[np.ndarray]
    """The penalty on the features of each field."""
    rows: Blocked[np.ndarray]
    copies: Blocked[np.ndarray]
    """The rows that each block's owners use."""
    described: Blocked[np.ndarray]

    @classmethod
    def of(
        cls, features: Features, weights: Blocked[np.ndarray], shrinkage: float, rows: Blocked[np.ndarray]
    ) -> "Regression":
        """A feature pays `shrinkage` times the mean penalty of an id."""
        route, count = features.route, len(features.fields)
        by_feature, copies = map_blocks(Csr.transposed, features.matrix), fetch(route, rows)
        fields = fetch(route, column_of(features.vocabulary, "field"))
        parts = map_blocks(_curvatures, features.matrix, fields, count, weights)
        curvatures = add_back(route, map_blocks(lambda own: np.zeros((len(own), 4)), rows), parts)
        sums = all_reduce(
            map_blocks(lambda w: np.array([w.sum(axis=0, dtype=float), (w > 0).sum(axis=0)]), weights)
        )
        penalties = map_blocks(lambda total: np.tile(shrinkage * total[0] / total[1], (count, 1)), sums)
        profiles = map_blocks(described, features.matrix, copies)
        return cls(features, by_feature, weights, curvatures, shrinkage, penalties, rows, copies, profiles)

    def step(
        self,
        residuals: Blocked[np.ndarray],
        root: Blocked[np.ndarray] | np.ndarray,
        salts: tuple[int, ...] = (),
    ) -> "Regression":
        """Lower the weighted squares of `root` times each residual, in three rounds.

        With `salts` the step is a draw, and each field's penalties are learned.
        """
        features = self.features
        if not features.fields:
            return self
        parts = map_blocks(
            gradients, self.by_feature, self.copies, self.described, residuals, self.weights, root
        )
        summed = add_back(features.route, map_blocks(np.zeros_like, self.rows), parts)
        own = features.vocabulary, self.rows, self.curvatures, self.penalties
        proposal = map_blocks(_propose, *own, summed, root, salts)
        moves = map_blocks(lambda part: part.moves, proposal)
        fetched = fetch(features.route, moves)
        curvature = map_blocks(
            _line_curvature, features.matrix, self.copies, self.described, fetched, self.weights, root
        )
        share = map_blocks(
            _step_length,
            all_reduce(map_blocks(lambda part, more: np.add(part.line, [0, more]), proposal, curvature)),
        )
        copies = map_blocks(_apply_moves, self.copies, fetched, share, root)
        moved = replace(
            self,
            rows=map_blocks(_apply_moves, self.rows, moves, share, root),
            copies=copies,
            described=map_blocks(described, features.matrix, copies),
        )
        if not salts:
            return moved
        evidence = all_reduce(map_blocks(lambda part: part.evidence, proposal))
        return replace(moved, penalties=map_blocks(_estimated_penalties, evidence, self.shrinkage))


def side_regressions(
    inputs: FMInputs, rows: FMParameters, weights: list[Blocked[np.ndarray]], shrinkage: float
) -> list[Regression]:
    """Return the regression of the users' features, and that of the items'."""
    return [Regression.of(inputs.sides[side], weights[side], shrinkage, rows[2 + side]) for side in range(2)]


class _Proposal(NamedTuple):
    moves: np.ndarray
    """Side by side: each feature's best move alone, the share that is safe, and a full draw's noise."""
    line: np.ndarray
    """The slope of the objective along the safe moves, and the features' own share of its curvature."""
    evidence: np.ndarray
    """For each field, how many numbers the data determines, and their sum of squares."""


def _curvatures(matrix: Csr, fields: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    owners, sizes = matrix.entry_rows(), np.abs(matrix.data)
    cells = owners * np.int64(count) + fields[matrix.indices]
    amounts = np.square(sizes), sizes * np.bincount(cells, sizes)[cells]
    return np.column_stack(
        [np.bincount(matrix.indices, x * own[owners], matrix.width) for x in amounts for own in weights.T]
    )


def gradients(
    by_feature: Csr,
    copies: np.ndarray,
    profiles: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    root: np.ndarray,
) -> np.ndarray:
    """Return each feature's negative gradient of half the weighted squares."""
    weighted = ((residuals @ root.T * by_column(weights, len(root))) @ root).astype(np.float32)
    weighted[:, :-1] += weighted[:, -1:] * profiles[:, :-1]
    descent = times(by_feature, weighted)
    descent[:, :-1] -= squared_times(by_feature, weighted[:, -1])[:, None] * copies[:, :-1]
    return descent


def _propose(
    vocabulary: Table,
    rows: np.ndarray,
    curvatures: np.ndarray,
    penalties: np.ndarray,
    summed: np.ndarray,
    root: np.ndarray,
    salts: tuple[int, ...],
) -> _Proposal:
    """In the coordinates that `root` makes, each number can be solved by itself."""
    size, own = len(root), rows @ root.T
    penalty = by_column(penalties[vocabulary["field"]], size)
    data, bound = (by_column(part, size) for part in np.hsplit(curvatures, 2))
    descent, precision = summed @ np.linalg.inv(root) - penalty * own, data + penalty + _TINY
    moves, safe, noise = descent / precision, precision / (bound + penalty + _TINY), np.zeros_like(own)
    if salts:
        noise = normal_rows(vocabulary["key"], size, *salts) * (data > 0) / np.sqrt(precision)
    terms = data / precision, np.square(own + moves)
    return _Proposal(
        np.hstack([moves, safe, noise], dtype=np.float32),
        np.array([(descent * safe * moves).sum(), (penalty * np.square(safe * moves)).sum()]),
        np.array([by_field(vocabulary, by_part(term), len(penalties)) for term in terms]),
    )


def _line_curvature(
    matrix: Csr,
    copies: np.ndarray,
    profiles: np.ndarray,
    fetched: np.ndarray,
    weights: np.ndarray,
    root: np.ndarray,
) -> float:
    alone, safe, _ = np.hsplit(fetched, 3)
    moves = safe * alone @ np.linalg.inv(root).T
    change = times(matrix, moves)
    change[:, -1] += dots(change, profiles) - squared_times(matrix, dots(copies, moves))
    return float((np.square(change @ root.T) * by_column(weights, len(root))).sum(dtype=float))


def _step_length(line: np.ndarray) -> float:
    return min(float(line[0] / (line[1] + _TINY)), 1.0)


def _apply_moves(rows: np.ndarray, moves: np.ndarray, share: float, root: np.ndarray) -> np.ndarray:
    """This much noise gives a feature that is alone on its owners the spread of a full draw."""
    alone, safe, noise = np.hsplit(moves, 3)
    cut = np.float32(share) * safe
    return rows + (cut * alone + np.sqrt(cut * (2 - cut)) * noise) @ np.linalg.inv(root).T


def _estimated_penalties(evidence: np.ndarray, shrinkage: float) -> np.ndarray:
    """Apply MacKay's fixed-point update, which leaves a poor start far sooner than Gibbs draws would."""
    return np.maximum((evidence[0] + 1) / (evidence[1] + 1 / shrinkage), _MIN_PENALTY)
