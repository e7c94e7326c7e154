"""The tables `similar_items` and `similar_users`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import ids_of
from spark_rec.ranking.filters import Filters, check_eligible
from spark_rec.ranking.output import Output
from spark_rec.ranking.ranked import FilledLists, RankedLists, identity
from spark_rec.ranking.scorers.protocols import Role, Scorer
from spark_rec.ranking.top_n import list_schema


def similar_lists(
    scorer: Scorer, role: Role, ids: Blocked[pa.Array], size: int, filters: Filters
) -> Blocked[RankedLists]:
    """Return the most similar others for each of `ids`. Lists of items obey the filters and the caps."""
    eligible = ids
    if role == "item":
        filters.check_no_pairs(ids.engine)
        eligible = filters.eligible(ids)
    count, left = map_blocks(lambda *both: np.array(list(map(len, both))), ids, eligible).total().tolist()
    check_eligible(left)
    if role == "user" or not filters.caps:
        return scorer.similar(role, ids, eligible, size, count)

    def rank(rows: Blocked[Block], depth: int) -> Blocked[FilledLists]:
        ranked = scorer.similar(role, ids_of(rows), eligible, depth, count)
        return map_blocks(lambda part: FilledLists(part, part.lengths), ranked)

    return map_blocks(
        lambda lists: lists.ranked, filters.caps.lists(rank, map_blocks(identity, ids), eligible, size)
    )


def similar_table(ranked: Blocked[RankedLists], role: Role, id_type: pa.DataType) -> Output:
    rows, served = map_blocks(
        lambda part: np.array([part.lengths.sum(), part.lengths.astype(bool).sum()]), ranked
    ).total()
    schema = list_schema(role, "similar", id_type, id_type)
    return Output(
        ranked, partial(_as_rows, schema.names), schema, {"rows": int(rows), f"{role}s": int(served)}
    )


def _as_rows(names: list[str], ranked: RankedLists) -> Iterator[pa.Table]:
    for rows, places in ranked.batches():
        yield pa.table(ranked.columns(rows, places), names=names)
