"""Collects what a report needs from the blocks: a few users in full, and two histograms.

It runs inside the job's own program. Everything is cut down to the sample before any model is asked,
and what comes back does not grow with the data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_gather, map_blocks, sum_of
from spark_rec.engine.ids import find, keys_of
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import mix
from spark_rec.metrics.measure import liked_pairs
from spark_rec.models.base import TrainedModel
from spark_rec.progress import stage
from spark_rec.ranking.output import Output
from spark_rec.ranking.ranked import RankedLists
from spark_rec.ranking.scorers.protocols import Reasons, Role
from spark_rec.ranking.top_n import FilledLists, pairs_of
from spark_rec.report.sample_data import ListedItem, ReportSample, SampleUser, SeenItem

_SHOWN = 10  # items of a history or a list
_REASONS = 2
_LONGEST_TEXT = 2000  # the page shows less, once it has hidden any secret
_SALT = 4409  # so that the sample has nothing to do with the splits that the same seed draws


@dataclass(frozen=True)
class UserSampler:
    """Draws `count` users by `seed`, whatever the number of blocks."""

    count: int
    seed: int

    def __call__(
        self,
        trained: TrainedModel,
        seen: Blocked[Block],
        side_data: SideData,
        test: Blocked[Block],
        lists: Blocked[FilledLists] | None,
    ) -> ReportSample:
        """Sample an evaluation. Every model gets the same users, from those with a held-out like."""
        users = None
        if self.count:
            liked = map_blocks(liked_pairs, test, trained.feedback)
            users = self._sample(trained, seen, side_data, ids_of(liked), lists, liked)
            del liked  # or the query would store them
        return _collect_sample(trained, seen, side_data, users)

    def of_run(
        self,
        trained: TrainedModel,
        seen: Blocked[Block] | None,
        side_data: SideData,
        answers: Mapping[str, Output],
    ) -> ReportSample:
        """Sample the lists that a run publishes, or the model's lists if the run only trains."""
        users = None
        with stage("Sampling for the report"):
            if self.count and seen is not None:
                if "recommendations" in answers:
                    lists = answers["recommendations"].parts
                    users = self._sample(
                        trained, seen, side_data, map_blocks(attrgetter("ranked.ids"), lists), lists, None
                    )
                elif not answers:
                    users = self._sample(trained, seen, side_data, ids_of(seen), None, None)
            return _collect_sample(trained, seen, side_data, users)

    def _sample(
        self,
        trained: TrainedModel,
        seen: Blocked[Block],
        side_data: SideData,
        eligible: Blocked[pa.Array],
        lists: Blocked[FilledLists] | None,
        held_out: Blocked[Block] | None,
    ) -> Blocked[list[SampleUser]]:
        ids = map_blocks(
            self._select, eligible, all_gather(map_blocks(self._block_candidates, eligible, seen))
        )
        seen = map_blocks(_history_rows, seen, ids)
        trained = replace(trained, users=map_blocks(_filter_ids, trained.users, ids))
        if lists is None:
            lists = trained.ranker().lists(map_blocks(Block.only_seen, seen), ids_of(trained.items), _SHOWN)
        lists = map_blocks(_top_items, lists, ids)

        items = map_blocks(
            lambda block, part: _distinct_ids([block.column_ids, part.ranked.candidates]), seen, lists
        )
        role: Role = "item"
        reasons = None
        if trained.model.personal:
            catalog = map_blocks(_filter_ids, trained.items, map_blocks(_distinct_ids, all_gather(items)))
            scorer = trained.model.scorer(replace(trained, items=catalog))
            pairs = pairs_of(map_blocks(attrgetter("ranked"), lists))
            role, reasons = scorer.explain(map_blocks(only_likes, seen, trained.feedback), *pairs, _REASONS)
        titles = side_data.titles and lookup(items, side_data.titles)
        return map_blocks(_sample_users, seen, held_out, lists, (role, trained.feedback), reasons, titles)

    def _block_candidates(self, eligible: pa.Array, seen: Block) -> Table:
        """Return a block's first users in an order that depends only on the seed, new users last."""
        new = np.append(seen.matrix.sizes, 0)[find(eligible, seen.ids)] == 0
        return self._first(Table(eligible, {"new": new, "key": mix(keys_of(eligible), self.seed, _SALT)}))

    def _first(self, users: Table) -> Table:
        return users.take(np.lexsort((users["key"], users["new"]))[: self.count])

    def _select(self, eligible: pa.Array, candidates: list[Table]) -> pa.Array:
        return eligible.filter(find(eligible, self._first(Table.concat(candidates)).ids) >= 0)


def _collect_sample(
    trained: TrainedModel,
    seen: Blocked[Block] | None,
    side_data: SideData,
    users: Blocked[list[SampleUser]] | None,
) -> ReportSample:
    sizes = map_blocks(attrgetter("matrix.sizes"), seen) if seen else column_of(trained.users, "interactions")
    counts = map_blocks(_log2_histograms, sizes, column_of(trained.items, "interactions"))
    del sizes  # or the query would store them
    histograms, *samples = counts.engine.collect(counts, *([users] if users else []))
    by_user, by_item = sum_of(histograms).tolist()
    shown = sorted(sum_of(samples[0]), key=attrgetter("name")) if samples else []
    return ReportSample(trained.feedback, side_data.counts, by_user, by_item, shown)


def _log2_histograms(*sizes: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(np.frexp(counts)[1], minlength=64) for counts in sizes])


def _filter_ids(table: Table, ids: pa.Array) -> Table:
    return table.where(find(table.ids, ids) >= 0)


def _distinct_ids(ids: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(ids).unique()


def _history_rows(block: Block, ids: pa.Array) -> Block:
    """Return a row for each of `ids`, with only the columns that those rows use."""
    return block.rows(ids).trimmed().rows(ids)


def _top_items(lists: FilledLists, ids: pa.Array) -> FilledLists:
    """Return the first items of these users' lists. Each of the users must have a list."""
    ranked, rows = lists.ranked, find(ids, lists.ranked.ids)
    top = RankedLists(ids, ranked.candidates, ranked.scores[rows, :_SHOWN], ranked.indices[rows, :_SHOWN])
    return FilledLists(top.trimmed(), lists.model_lengths[rows])


def _sample_users(
    seen: Block,
    held_out: Block | None,
    lists: FilledLists,
    meaning: tuple[Role, Feedback],
    reasons: Reasons | None,
    titles: Table | None,
) -> list[SampleUser]:
    (role, feedback), ranked = meaning, lists.ranked
    named = dict(zip(titles.ids.to_pylist(), titles["title"].to_pylist(), strict=True)) if titles else {}
    starts = np.concatenate([[0], np.cumsum(ranked.lengths)])

    def title(item: Any) -> str:
        return _text(named.get(item) or item)

    def because(row: int, place: int) -> list[Any]:
        if reasons is None or place >= lists.model_lengths[row]:
            return []
        positions = reasons[1][starts[row] + place]
        return reasons[0].take(positions[positions >= 0]).to_pylist()

    users = []
    for row, user in enumerate(seen.ids.to_pylist()):
        history = _values_by_item(seen, seen.ids[row : row + 1])
        liked = {} if held_out is None else _values_by_item(held_out, seen.ids[row : row + 1])
        items = ranked.candidates.take(ranked.indices[row, : ranked.lengths[row]]).to_pylist()
        causes = [because(row, place) for place in range(len(items))]
        cited = set(chain(*causes)) if role == "item" else set()
        values = {item: value for item, value in history.items() if not np.isnan(value)}
        best = sorted(history, key=lambda item: (-values.get(item, -np.inf), item not in cited))[:_SHOWN]
        listed = [
            ListedItem(
                title(item),
                list(map(title if role == "item" else _text, causes[place])),
                fallback=bool(place >= lists.model_lengths[row]),
                hit=item in liked,
            )
            for place, item in enumerate(items)
        ]
        shown = [
            SeenItem(title(item), None if feedback.kind == "events" else values.get(item)) for item in best
        ]
        users.append(SampleUser(_text(user), len(history), len(liked), shown, listed, role))
    return users


def _values_by_item(block: Block, user: pa.Array) -> dict[Any, float]:
    row = block.rows(user).matrix
    return dict(zip(block.column_ids.take(row.indices).to_pylist(), row.data.tolist(), strict=True))


def _text(value: Any) -> str:
    return (value.hex() if isinstance(value, bytes) else str(value))[:_LONGEST_TEXT]
