"""Scores for given (user, item) pairs."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.tables import Table, build_table, column_of, ids_of
from spark_rec.errors import DataError, GateError
from spark_rec.ranking.output import Output
from spark_rec.ranking.scorers.protocols import Scores

log = logging.getLogger(__name__)

FALLBACK = "fallback"
PAIRS_KEY = "predict.pairs"
ADDED_COLUMNS = {"prediction": pa.float64(), "source": pa.string()}


@dataclass(frozen=True)
class Pairs:
    source: Source[pa.Table]
    """The table's own columns, named by position, and then `user` and `item` cast to the model's types."""
    fields: list[pa.Field]
    recast: bool
    """Whether the ids had to be cast to the model's types."""
    has_context: bool = False
    """Whether `source` also has a `context`."""


@dataclass(frozen=True)
class Predictor:
    """The predictor scores given pairs with a trained model."""

    name: str
    score: Callable[[Blocked[pa.Array], Blocked[pa.Array], Blocked[pa.Array] | None], Blocked[Scores]]
    scale: tuple[float, float] | None
    """The range that predictions are clipped to, for a model that predicts ratings."""

    def scores(
        self, users: Blocked[pa.Array], items: Blocked[pa.Array], contexts: Blocked[pa.Array] | None = None
    ) -> Blocked[Scores]:
        return map_blocks(_clip, self.score(users, items, contexts), self.scale)

    def predict(self, engine: Engine, pairs: Pairs) -> Output:
        rows = build_table(engine, pairs.source, _by_user)
        contexts = column_of(rows, "context") if pairs.has_context else None
        scores = self.scores(ids_of(rows), column_of(rows, "item"), contexts)
        counts = map_blocks(_count, scores).total()
        if pairs.recast and counts["rows"] == counts["fallback_rows"] > 0:
            raise DataError(
                f"The model knows no pair of {PAIRS_KEY}, whose ids have other types than the input's. "
                "Check that they are the right columns, spelled as in the input."
            )
        if counts["bad_scores"]:
            raise GateError(f"{counts['bad_scores']:,} predictions are not finite. Check the input's values.")
        schema = pa.schema([*pairs.fields, *ADDED_COLUMNS.items()])
        summary = {name: counts[name] for name in ("rows", "fallback_rows")}
        return Output(
            map_blocks(lambda *both: both, rows, scores),
            partial(_as_rows, self.name, schema.names),
            schema,
            summary,
        )


def _by_user(chunk: pa.Table) -> Table:
    columns = {name: chunk[name].combine_chunks() for name in chunk.column_names}
    return Table(columns.pop("user"), columns)


def _clip(scores: Scores, scale: tuple[float, float] | None) -> Scores:
    return scores if scale is None else (np.clip(scores[0], *scale), scores[1])


def _count(scores: Scores) -> Counter[str]:
    values, known = scores
    return Counter(
        rows=len(values), fallback_rows=int((~known).sum()), bad_scores=int((~np.isfinite(values)).sum())
    )


def _as_rows(name: str, names: list[str], scored: tuple[Table, Scores]) -> list[pa.Table]:
    rows, (values, known) = scored
    passed_through = [column for label, column in rows.columns.items() if label not in ("item", "context")]
    sources = pa.array([FALLBACK, name]).take(known.astype(np.int8))
    return [pa.table([*passed_through, values.astype(np.float64), sources], names=names)]
