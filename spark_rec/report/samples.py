"""What a report needs from the blocks: a few users in full, and two histograms.

It runs inside the job's own program. Everything is cut down to the sample before any model is asked,
and what comes back does not grow with the data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, all_gather, map_blocks, sum_of
from spark_rec.engine.ids import find, keys_of
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, column_of, ids_of
from spark_rec.kernels.hashing import mix
from spark_rec.metrics.measure import liked_pairs
from spark_rec.models.fitted import Fitted
from spark_rec.models.trained import TrainedModel
from spark_rec.progress import stage
from spark_rec.ranking.output import Output
from spark_rec.ranking.ranked import Ranked
from spark_rec.ranking.scorers.protocols import Reasons, Role
from spark_rec.ranking.top_n import Lists, pairs_of
from spark_rec.report.sample_data import ListedItem, ReportSample, SampleUser, SeenItem

_SHOWN = 10  # items of a history or a list
_REASONS = 2
_LONGEST_TEXT = 2000  # the page shows less, once it has hidden any secret
_SALT = 4409  # so that the sample has nothing to do with the splits that the same seed draws


@dataclass(frozen=True)
class UserSampler:
    count: int
    seed: int

    def __call__(
        self, trained: TrainedModel, seen: Blocked[Block], test: Blocked[Block], lists: Blocked[Lists] | None
    ) -> ReportSample:
        """For an evaluation: the same users for every model, among those with a held-out like."""
        users = None
        if self.count:
            liked = map_blocks(liked_pairs, test, trained.feedback)
            users = self._users(trained, seen, ids_of(liked), lists, liked)
            del liked  # or the query would store them
        return _glimpse(trained, seen, users)

    def of_run(self, fitted: Fitted, answers: Mapping[str, Output]) -> ReportSample:
        """A run shows the lists that it publishes, or those of the model that is all it publishes."""
        trained, seen, users = fitted.trained, fitted.history, None
        with stage("Sampling for the report"):
            if self.count and seen is not None:
                if "recommendations" in answers:
                    lists = answers["recommendations"].parts
                    users = self._users(
                        trained, seen, map_blocks(attrgetter("ranked.ids"), lists), lists, None
                    )
                elif not answers:
                    users = self._users(trained, seen, ids_of(seen), None, None)
            return _glimpse(trained, seen, users)

    def _users(
        self,
        trained: TrainedModel,
        seen: Blocked[Block],
        among: Blocked[pa.Array],
        lists: Blocked[Lists] | None,
        held: Blocked[Block] | None,
    ) -> Blocked[list[SampleUser]]:
        ids = map_blocks(self._chosen, among, all_gather(map_blocks(self._nominees, among, seen)))
        seen = map_blocks(_rows, seen, ids)
        trained = replace(trained, users=map_blocks(_among, trained.users, ids))
        if lists is None:
            lists = trained.ranker().lists(map_blocks(Block.only_seen, seen), ids_of(trained.items), _SHOWN)
        lists = map_blocks(_heads, lists, ids)

        items = map_blocks(
            lambda block, part: _joined([block.column_ids, part.ranked.candidates]), seen, lists
        )
        role: Role = "item"
        reasons = None
        if trained.model.personal:
            catalog = map_blocks(_among, trained.items, map_blocks(_joined, all_gather(items)))
            scorer = trained.model.scorer(replace(trained, items=catalog))
            pairs = pairs_of(map_blocks(attrgetter("ranked"), lists))
            role, reasons = scorer.explain(map_blocks(only_likes, seen, trained.feedback), *pairs, _REASONS)
        titles = trained.extras.titles and lookup(items, trained.extras.titles)
        return map_blocks(_describe, seen, held, lists, (role, trained.feedback), reasons, titles)

    def _nominees(self, among: pa.Array, seen: Block) -> Table:
        """A block's first users in an order that depends only on the seed: those with a history lead."""
        new = np.append(seen.matrix.sizes, 0)[find(among, seen.ids)] == 0
        return self._first(Table(among, {"new": new, "key": mix(keys_of(among), self.seed, _SALT)}))

    def _first(self, users: Table) -> Table:
        return users.take(np.lexsort((users["key"], users["new"]))[: self.count])

    def _chosen(self, among: pa.Array, nominees: list[Table]) -> pa.Array:
        return among.filter(find(among, self._first(Table.concat(nominees)).ids) >= 0)


def _glimpse(
    trained: TrainedModel, seen: Blocked[Block] | None, users: Blocked[list[SampleUser]] | None
) -> ReportSample:
    sizes = map_blocks(attrgetter("matrix.sizes"), seen) if seen else column_of(trained.users, "interactions")
    counts = map_blocks(_doublings, sizes, column_of(trained.items, "interactions"))
    del sizes  # or the query would store them
    histograms, *samples = counts.engine.collect(counts, *([users] if users else []))
    by_user, by_item = sum_of(histograms).tolist()
    shown = sorted(sum_of(samples[0]), key=attrgetter("name")) if samples else []
    return ReportSample(trained.feedback, trained.extras.counts, by_user, by_item, shown)


def _doublings(*sizes: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(np.frexp(some)[1], minlength=64) for some in sizes])


def _among(table: Table, ids: pa.Array) -> Table:
    return table.where(find(table.ids, ids) >= 0)


def _joined(ids: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(ids).unique()


def _rows(block: Block, ids: pa.Array) -> Block:
    """A row for each of `ids`, with only the columns that those rows use."""
    return block.rows(ids).trimmed().rows(ids)


def _heads(lists: Lists, ids: pa.Array) -> Lists:
    """The start of the list of each of these users, who all have one."""
    ranked, rows = lists.ranked, find(ids, lists.ranked.ids)
    heads = Ranked(ids, ranked.candidates, ranked.scores[rows, :_SHOWN], ranked.indices[rows, :_SHOWN])
    return Lists(heads.trimmed(), lists.own[rows])


def _describe(
    seen: Block,
    held: Block | None,
    lists: Lists,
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
        if reasons is None or place >= lists.own[row]:
            return []
        positions = reasons[1][starts[row] + place]
        return reasons[0].take(positions[positions >= 0]).to_pylist()

    users = []
    for row, user in enumerate(seen.ids.to_pylist()):
        history = _entries(seen, seen.ids[row : row + 1])
        liked = {} if held is None else _entries(held, seen.ids[row : row + 1])
        items = ranked.candidates.take(ranked.indices[row, : ranked.lengths[row]]).to_pylist()
        causes = [because(row, place) for place in range(len(items))]
        cited = {cause for some in causes for cause in some} if role == "item" else set()
        values = {item: value for item, value in history.items() if not np.isnan(value)}
        best = sorted(history, key=lambda item: (-values.get(item, -np.inf), item not in cited))[:_SHOWN]
        listed = [
            ListedItem(
                title(item),
                list(map(title if role == "item" else _text, causes[place])),
                fallback=bool(place >= lists.own[row]),
                hit=item in liked,
            )
            for place, item in enumerate(items)
        ]
        shown = [
            SeenItem(title(item), None if feedback.kind == "events" else values.get(item)) for item in best
        ]
        users.append(SampleUser(_text(user), len(history), len(liked), shown, listed, role))
    return users


def _entries(block: Block, user: pa.Array) -> dict[Any, float]:
    row = block.rows(user).matrix
    return dict(zip(block.column_ids.take(row.indices).to_pylist(), row.data.tolist(), strict=True))


def _text(value: Any) -> str:
    return (value.hex() if isinstance(value, bytes) else str(value))[:_LONGEST_TEXT]
