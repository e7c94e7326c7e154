"""Scores for given (user, item) pairs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from spark_rec.data import values
from spark_rec.data.failures import reading
from spark_rec.data.ids import IdColumn, id_columns, refuse_broken_lines
from spark_rec.data.roles import declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Origin
from spark_rec.data.table import Table as InputTable
from spark_rec.engine.dataflow import Blocked, Engine, Source, each
from spark_rec.engine.runner import Runner
from spark_rec.engine.tables import Table, build_table, column_of, ids_of
from spark_rec.errors import DataError, GateError
from spark_rec.recommend.output import Output
from spark_rec.recommend.scorer import Scores

log = logging.getLogger(__name__)

FALLBACK = "fallback"
_KEY = "predict.pairs"
_ADDED = {"prediction": T.DoubleType(), "source": T.StringType()}


@dataclass(frozen=True)
class Pairs:
    source: Source[pa.Table]
    """The table's own columns, named by position, then `user` and `item` in the model's types."""
    fields: list[T.StructField]
    recast: bool
    situated: bool = False
    """Whether `source` also has a `context`."""


def read_pairs(
    runner: Runner,
    table: InputTable,
    settings: InputSettings,
    types: dict[str, T.DataType],
    context: Sequence[str] = (),
) -> Pairs:
    """`context` names the columns that the model knows as its context."""
    for name in context:
        if not declared_column(table, name):
            log.warning("%s has no column %r, so that part of the context counts as missing.", _KEY, name)
    ids = id_columns(table, settings, types)
    columns = [declared_column(table, name) for name in context]
    scan = table.scan(list(table.types))
    with reading(_KEY):
        source, _, _ = runner.read_rows(scan, partial(_parse, table.origin, list(table.types), ids, columns))
    roles = {} if table.header else {each.name: role for role, each in ids.items()}
    # A column that has the name of an added one is kept beside it.
    fields = [
        T.StructField(f"input_{name}" if name.lower() in _ADDED else roles.get(name, name), scan.types[name])
        for name in table.types
    ]
    return Pairs(source, fields, any(each.own != each.target for each in ids.values()), bool(context))


def _parse(
    origin: Origin, names: list[str], ids: dict[str, IdColumn], context: list[str | None], rows: pa.Table
) -> pa.Table:
    refuse_broken_lines(origin, rows, list(ids.values()))
    parsed = {str(at): origin.without_blanks(rows[name]) for at, name in enumerate(names)}
    parsed |= {role: each.read(rows)[0] for role, each in ids.items()}
    if context:
        parsed["context"] = values.contexts(rows, context).dictionary_decode()
    return pa.table(parsed)


@dataclass(frozen=True)
class Predictor:
    """Everything about a trained model that predictions need."""

    name: str
    score: Callable[[Blocked[pa.Array], Blocked[pa.Array], Blocked[pa.Array] | None], Blocked[Scores]]
    scale: tuple[float, float] | None
    """What predictions are clipped to, for a model that predicts ratings."""

    def scores(
        self, users: Blocked[pa.Array], items: Blocked[pa.Array], contexts: Blocked[pa.Array] | None = None
    ) -> Blocked[Scores]:
        return each(_clip, self.score(users, items, contexts), self.scale)

    def predict(self, engine: Engine, pairs: Pairs) -> Output:
        rows = build_table(engine, pairs.source, _by_user)
        contexts = column_of(rows, "context") if pairs.situated else None
        scores = self.scores(ids_of(rows), column_of(rows, "item"), contexts)
        counts = each(_count, scores).total()
        if pairs.recast and counts["rows"] == counts["fallback_rows"] > 0:
            raise DataError(
                f"The model knows no pair of {_KEY}, whose ids have other types than the input's. "
                "Check that they are the right columns, spelled as in the input."
            )
        if counts["bad_scores"]:
            raise GateError(f"{counts['bad_scores']:,} predictions are not finite. Check the input's values.")
        schema = T.StructType(pairs.fields + [T.StructField(*each) for each in _ADDED.items()])
        summary = {name: counts[name] for name in ("rows", "fallback_rows")}
        return Output(
            each(lambda *both: both, rows, scores),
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
    found, known = scores
    return Counter(
        rows=len(found), fallback_rows=int((~known).sum()), bad_scores=int((~np.isfinite(found)).sum())
    )


def _as_rows(name: str, names: list[str], scored: tuple[Table, Scores]) -> list[pa.Table]:
    rows, (found, known) = scored
    own = [column for label, column in rows.columns.items() if label not in ("item", "context")]
    sources = pa.array([FALLBACK, name]).take(known.astype(np.int8))
    return [pa.table([*own, found.astype(np.float64), sources], names=names)]
