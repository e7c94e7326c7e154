"""The tables `similar_items` and `similar_users`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.tables import ids_of
from spark_rec.recommend.filters import Filters, check_eligible
from spark_rec.recommend.output import Output
from spark_rec.recommend.ranked import Lists, Ranked, identity
from spark_rec.recommend.scorer import Role, Scorer


def similar_lists(
    scorer: Scorer, role: Role, ids: Blocked[pa.Array], size: int, filters: Filters
) -> Blocked[Ranked]:
    """Return the most similar others for each of `ids`. Lists of items keep to the filters and the caps."""
    eligible = ids
    if role == "item":
        filters.check_no_pairs(ids.engine)
        eligible = filters.eligible(ids)
    count, left = each(lambda *both: np.array(list(map(len, both))), ids, eligible).total().tolist()
    check_eligible(left)
    if role == "user" or not filters.caps:
        return scorer.similar(role, ids, eligible, size, count)

    def rank(rows: Blocked[Block], depth: int) -> Blocked[Lists]:
        ranked = scorer.similar(role, ids_of(rows), eligible, depth, count)
        return each(lambda part: Lists(part, part.lengths), ranked)

    return each(lambda lists: lists.ranked, filters.caps.lists(rank, each(identity, ids), eligible, size))


def similar_table(ranked: Blocked[Ranked], role: Role, id_type: T.DataType) -> Output:
    rows, served = each(
        lambda part: np.array([part.lengths.sum(), part.lengths.astype(bool).sum()]), ranked
    ).total()
    schema = T.StructType().add(role, id_type).add("similar", id_type)
    schema.add("rank", "integer").add("score", "float")
    return Output(
        ranked, partial(_as_rows, schema.names), schema, {"rows": int(rows), f"{role}s": int(served)}
    )


def _as_rows(names: list[str], ranked: Ranked) -> Iterator[pa.Table]:
    for rows, places in ranked.batches():
        yield pa.table(ranked.columns(rows, places), names=names)
