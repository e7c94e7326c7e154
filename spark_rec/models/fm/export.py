"""Turning the rows that training works on into the parameters that are saved."""

from dataclasses import replace

import numpy as np

from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, attach
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.scaling import Scaler
from spark_rec.models.factorization.solvers.averaging import SampleAverage
from spark_rec.models.factorization.solvers.row_problems import GradientProblem, matching_precision
from spark_rec.models.fm.features import KNOWN, by_field, dots
from spark_rec.models.fm.half_steps import HalfSteps
from spark_rec.models.fm.inputs import FEATURES, FMInputs, FMParameters, has_history


def parameters(inputs: FMInputs, rows: FMParameters) -> Parameters:
    described = [inputs.sides[at].describe(rows[2 + at]) for at in range(2)]
    return _assembled(inputs, inputs.scaler, rows, described, np.zeros((2, inputs.rank + 1)))


def sampled_parameters(inputs: FMInputs, average: SampleAverage, ratings: HalfSteps) -> Parameters:
    """Return the averaged machine, and the prior under which a least-squares fold-in best mimics it."""
    rows = FMParameters(*average.rows())
    slopes, _ = ratings.users(map_blocks(GradientProblem, rows.users), rows)
    rows, shift, met = _centered(inputs, rows)
    described = [inputs.sides[at].describe(rows[2 + at]) for at in range(2)]
    residuals = [map_blocks(np.subtract, rows[at], described[at]) for at in range(2)]
    slopes = map_blocks(lambda part: part - np.outer(part[:, -1], np.append(met, 0)), slopes)
    squares = [map_blocks(np.square, part) for part in (residuals[0], slopes)]
    users, items = inputs.tables
    *newcomers, own, pulls = _means([users, items, users, users], [*residuals, *squares])
    precision = matching_precision(own - newcomers[0] ** 2, pulls)
    scaler = replace(inputs.scaler, offset=inputs.scaler.offset + inputs.scaler.spread * shift)
    learned = _assembled(inputs, scaler, rows, described, np.array(newcomers))
    return replace(learned, shared=learned.shared | {"precision": precision.tolist()})


def _means(tables: list[Blocked[Table]], parts: list[Blocked[np.ndarray]]) -> np.ndarray:
    """Return the mean row of each part, over the users or items that have a history. This costs a query."""

    def sums(table: Table, rows: np.ndarray) -> np.ndarray:
        counted = rows[has_history(table)]
        return np.append(counted.sum(axis=0, dtype=float), len(counted))

    total = map_blocks(
        lambda *all_of: np.array(all_of),
        *(map_blocks(sums, *pair) for pair in zip(tables, parts, strict=True)),
    ).total()
    return total[:, :-1] / total[:, -1:]


def _centered(inputs: FMInputs, rows: FMParameters) -> tuple[FMParameters, float, np.ndarray]:
    """Center each field on zero, so that an unknown id counts as a typical one.

    Return the rows, the shift that restores their scores, and the sum of the mean factors that multiply a
    user's, which centering moves into the user's bias.
    """
    user, item = _means(list(inputs.tables), [rows.users, rows.items])
    values = inputs.records.values
    sums = map_blocks(_field_sums, values.vocabulary, rows.context_values, len(values.fields)).total()
    means = np.vstack([user, item, sums[:, :-1] / sums[:, -1:]])
    others = means.sum(axis=0) - means
    fields = map_blocks(lambda table: 2 + table["field"], values.vocabulary)
    centered = FMParameters(
        map_blocks(_moved, rows.users, user, others[0]),
        map_blocks(_moved, rows.items, item, others[1]),
        map_blocks(_moved, rows.user_features, 0 * user, others[0]),
        map_blocks(_moved, rows.item_features, 0 * item, others[1]),
        map_blocks(lambda own, at: _moved(own, means[at], others[at]), rows.context_values, fields),
    )
    return centered, float(means[:, -1].sum() + dots(means, others).sum() / 2), others[0, :-1]


def _field_sums(vocabulary: Table, rows: np.ndarray, fields: int) -> np.ndarray:
    """Return each field's sum of rows and then of ones, with each feature weighted by its size."""
    return by_field(
        vocabulary, np.column_stack([rows, np.ones(len(rows))]) * vocabulary["size"][:, None], fields
    )


def _moved(rows: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    rows = rows - own.astype(np.float32)
    rows[:, -1] += dots(rows, np.broadcast_to(others, rows.shape))
    return rows


def _assembled(
    inputs: FMInputs,
    scaler: Scaler,
    rows: FMParameters,
    described: list[Blocked[np.ndarray]],
    newcomers: np.ndarray,
) -> Parameters:
    """`newcomers` are what the id of a user, and of an item, adds to its features if it has no history."""
    users, items = (
        scaler.columns(map_blocks(_whole, inputs.tables[at], rows[at], described[at], newcomers[at]))
        | {KNOWN: map_blocks(lambda matrix: matrix.sizes, inputs.sides[at].matrix)}
        for at in range(2)
    )
    tables = [
        attach(map_blocks(Table.select, features.vocabulary), scaler.columns(part))
        for features, part in zip(inputs.features, rows[2:], strict=True)
    ]
    joined = map_blocks(lambda *parts: Table.concat(parts).sorted(), *tables)
    shared = {"mean": scaler.offset, "spread": scaler.spread, "newcomers": newcomers.tolist()}
    return Parameters(users, items, shared, {FEATURES: joined})


def _whole(table: Table, rows: np.ndarray, described: np.ndarray, newcomer: np.ndarray) -> np.ndarray:
    return np.where(has_history(table)[:, None], rows, described + newcomer.astype(np.float32))
