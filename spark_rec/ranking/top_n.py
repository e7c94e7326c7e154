"""Top-N lists, made in the same stages for every model.

1. The filters decide which items are eligible, and which of them are excluded for each user.
2. The scorer proposes each user's best candidates among the items that remain.
3. The fallback fills the lists that are still short with popular items.
4. The caps skip items of a brand or category that a list has too many of, the fallback's included.

`TopNRanker.filtered` runs these stages, inside the blocks of the users.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.blocks import Block, transpose
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.list_columns import as_lists
from spark_rec.engine.tables import Table, ids_of
from spark_rec.errors import ConfigError, DataError, GateError
from spark_rec.ranking.candidates import Candidates, restricted
from spark_rec.ranking.filters import Filters, check_eligible
from spark_rec.ranking.output import Output
from spark_rec.ranking.ranked import FilledLists, RankedLists
from spark_rec.ranking.scorers.dense import popularity
from spark_rec.ranking.scorers.protocols import Reasons, Retriever, Scorer
from spark_rec.ranking.settings import RecommendSettings

log = logging.getLogger(__name__)

FALLBACK = "popular"
_REASONS = 3


@dataclass(frozen=True)
class TopNRanker:
    """The top-N ranker makes recommendations and audiences from a trained model's scorer."""

    name: str
    scorer: Scorer
    fallback: Scorer
    catalog: Blocked[pa.Array]

    def lists(
        self, excluded: Blocked[Block], eligible: Blocked[pa.Array], size: int, fallback: bool = True
    ) -> Blocked[FilledLists]:
        """Return a list for each row of `excluded`, with no filters or caps."""
        candidates = self.scorer.rank(excluded, eligible, size)
        return with_fallback(candidates, self.fallback if fallback else None, excluded, eligible, size)

    def filtered(
        self, history: Blocked[Block], settings: RecommendSettings, filters: Filters, size: int
    ) -> Blocked[FilledLists]:
        """Return lists of `size` items as they would be published, without counting or checking them."""
        eligible = filters.eligible(self.catalog)
        excluded = filters.excluded(history, settings.exclude_seen)
        allowed = filters.candidates(history.engine)
        scorer, fallback = _retrievers(self.scorer, self.fallback, settings, allowed)

        def rank(rows: Blocked[Block], depth: int) -> Blocked[FilledLists]:
            candidates = scorer.rank(rows, eligible, depth)
            return with_fallback(candidates, fallback, rows, eligible, depth)

        return filters.caps.lists(rank, excluded, eligible, size) if filters.caps else rank(excluded, size)

    def recommend(
        self,
        history: Blocked[Block],
        settings: RecommendSettings,
        filters: Filters,
        types: dict[str, pa.DataType],
        likes: Blocked[Block] | None = None,
    ) -> Output:
        """Return the checked recommendations. Given the `likes` of `history`, explain each row too."""
        eligible = filters.eligible(self.catalog)
        lists = self.filtered(history, settings, filters, settings.top_n)
        matches = filters.count_matches(history, self.catalog)
        counts = map_blocks(
            add, matches, map_blocks(_count, lists, history, eligible, settings.top_n)
        ).total()
        _check(counts, filters)
        schema = _schema("user", "item", types)
        summary: dict[str, Any] = {name: counts[name] for name in _REPORTED} | filters.rows
        summary |= filters.check_matches(counts)
        if counts["allowed_pairs"] and counts["empty_lists"]:
            log.warning("%s users have no candidate left, and get no list.", f"{counts['empty_lists']:,}")
        if likes is not None:
            users, items = pairs_of(map_blocks(lambda part: part.ranked, lists))
            role, reasons = self.scorer.explain(likes, users, items, _REASONS)
            lists, summary["because"] = map_blocks(_explained, lists, reasons), f"{role}s"
            schema = schema.append(pa.field("because", pa.list_(types[role])))
        return Output(lists, partial(_as_rows, self.name, schema.names), schema, summary)

    def audiences(
        self,
        history: Blocked[Block],
        users: Blocked[Table],
        settings: RecommendSettings,
        filters: Filters,
        types: dict[str, pa.DataType],
    ) -> Output:
        """Return the best `users` for each item, with the users who have the most likes as the fallback.

        The filters mean the same as they do for recommendations.
        """
        if keys := settings.not_for("audiences"):
            raise ConfigError(f"Audiences take no {' and no '.join(keys)}. Pass that only to recommend.")
        by_user, items = filters.excluded(history, settings.exclude_seen), filters.eligible(self.catalog)
        excluded, eligible = map_blocks(Block.rows, transpose(by_user), items), ids_of(by_user)
        matches = filters.count_matches(history, self.catalog)
        served = map_blocks(add, matches, map_blocks(_count_served, by_user, history, users, items)).total()
        _check(served, filters)
        filters.check_matches(served)
        scorer, active = self.scorer.transposed(users, served["known"]), popularity(users, served["known"])
        allowed = filters.candidates(history.engine)
        scorer, fallback = _retrievers(scorer, active, settings, allowed and allowed.transposed())
        size = settings.top_n
        lists = with_fallback(scorer.rank(excluded, eligible, size), fallback, excluded, eligible, size)
        counts = map_blocks(_count, lists, excluded, eligible, size).total()
        _check_scores(counts)
        summary = {name: counts[name] for name in ("rows", "short_lists", "fallback_rows")}
        summary |= {"items": served["eligible_items"], "eligible_users": served["users"], **filters.rows}
        schema = _schema("item", "user", types)
        return Output(lists, partial(_as_rows, self.name, schema.names), schema, summary)


def _retrievers(
    scorer: Retriever, fallback: Retriever, settings: RecommendSettings, allowed: Candidates | None
) -> tuple[Retriever, Retriever | None]:
    """Return the scorer and the fallback, if it is on, both limited to each user's `allowed` items."""
    if allowed:
        scorer, fallback = restricted(scorer, allowed), restricted(fallback, allowed)
    return scorer, fallback if settings.fallback else None


def with_fallback(
    candidates: Blocked[RankedLists],
    fallback: Retriever | None,
    excluded: Blocked[Block],
    eligible: Blocked[pa.Array],
    size: int,
) -> Blocked[FilledLists]:
    """Return the candidates, with each list that is shorter than `size` filled up from `fallback`."""
    if fallback is None:
        return map_blocks(lambda ranked: FilledLists(ranked, ranked.lengths), candidates)
    short = map_blocks(
        lambda block, ranked: block.rows(block.ids.filter(ranked.lengths < size)), excluded, candidates
    )
    return map_blocks(_fill, candidates, fallback.rank(short, eligible, size), size)


def pairs_of(ranked: Blocked[RankedLists]) -> tuple[Blocked[pa.Array], Blocked[pa.Array]]:
    pairs = map_blocks(RankedLists.pairs, ranked)
    return map_blocks(itemgetter(0), pairs), map_blocks(itemgetter(1), pairs)


def _fill(candidates: RankedLists, popular: RankedLists, size: int) -> FilledLists:
    return FilledLists(candidates.followed_by(popular.for_ids_of(candidates), size), candidates.lengths)


def list_schema(owner: str, listed: str, owner_type: pa.DataType, listed_type: pa.DataType) -> pa.Schema:
    return pa.schema({owner: owner_type, listed: listed_type, "rank": pa.int32(), "score": pa.float32()})


def _schema(owner: str, listed: str, types: dict[str, pa.DataType]) -> pa.Schema:
    return list_schema(owner, listed, types[owner], types[listed]).append(pa.field("source", pa.string()))


def _count_served(served: Block, history: Block, users: Table, items: pa.Array) -> Counter[str]:
    new = int((find(served.ids, history.ids) < 0).sum())
    return Counter(users=len(served.ids), new_users=new, known=len(users), eligible_items=len(items))


_REPORTED = ("rows", "users", "new_users", "short_lists", "fallback_rows", "eligible_items")


def _count(lists: FilledLists, history: Block, eligible: pa.Array, size: int) -> Counter[str]:
    ranked, lengths = lists.ranked, lists.ranked.lengths
    counts = {
        "rows": lengths.sum(),
        "users": len(lengths),
        "new_users": (find(ranked.ids, history.ids) < 0).sum(),
        "empty_lists": (lengths == 0).sum(),
        "short_lists": (lengths < size).sum(),
        "fallback_rows": (lengths - lists.model_lengths).sum(),
        "eligible_items": len(eligible),
        "bad_scores": (~np.isfinite(ranked.scores[ranked.indices >= 0])).sum(),
    }
    return Counter({name: int(count) for name, count in counts.items()})


def _check(counts: Counter[str], filters: Filters) -> None:
    check_eligible(counts["eligible_items"])
    if filters.rows.get("recommend.users") and counts["new_users"] == counts["users"]:
        if filters.recast_users:
            raise DataError(
                "No user of recommend.users is in the input, and the two hold ids of different types. "
                "Check that it is the right column, spelled as in the input."
            )
        log.warning("No user of recommend.users is in the input.")
    _check_scores(counts)


def _check_scores(counts: Counter[str]) -> None:
    if counts["bad_scores"]:
        raise GateError(
            f"{counts['bad_scores']:,} scores are not finite. Check the input's values, or raise model.reg."
        )


def _explained(lists: FilledLists, reasons: Reasons) -> FilledLists:
    ids, positions = reasons
    filled = lists.ranked.indices >= 0
    rows, list_positions = np.nonzero(filled)
    given = (positions >= 0) & (list_positions < lists.model_lengths[rows])[:, None]
    because = as_lists(np.concatenate([[0], np.cumsum(given.sum(axis=1))]), ids.take(positions[given]))
    return replace(lists, because=because)


def _as_rows(name: str, names: list[str], lists: FilledLists) -> Iterator[pa.Table]:
    sources, done = pa.array([name, FALLBACK]), 0
    for rows, positions in lists.ranked.batches():
        columns = lists.ranked.columns(rows, positions)
        columns.append(sources.take((positions >= lists.model_lengths[rows]).astype(np.int8)))
        if lists.because is not None:
            columns.append(lists.because.take(np.arange(done, done + len(rows))))
        done += len(rows)
        yield pa.table(columns, names=names)
