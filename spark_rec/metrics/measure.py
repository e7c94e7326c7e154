"""Measuring a trained model on held-out blocks. Only a few sums and histograms leave each block."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from spark_rec.dataset.contexts import CONTEXT_MARK
from spark_rec.dataset.dataset import only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.blocks import Block, first_of_pair
from spark_rec.engine.dataflow import Blocked, map_blocks, sum_of
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.kernels.sparse import tally
from spark_rec.metrics import ranking_metrics
from spark_rec.metrics.definitions import EXPOSURE, RANKING, Metric
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.predictions import Predictor
from spark_rec.ranking.ranked import entry_ids
from spark_rec.ranking.scorers.protocols import Scores
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.ranking.top_n import FilledLists, TopNRanker

HISTORY_SIZES = {"0": 0, "1-4": 1, "5-19": 5, "20-49": 20, "50-199": 50, "200+": 200}
"""Every metric is also measured in these groups of users. Each value is its group's shortest history."""
_ROWS = 1 + len(HISTORY_SIZES)


class Measurable(Protocol):
    """The parts of a trained model that the metrics use."""

    @property
    def feedback(self) -> Feedback: ...

    @property
    def items(self) -> Blocked[Table]: ...

    @property
    def context(self) -> tuple[str, ...]: ...

    def ranker(self, contexts: Contexts | None = None) -> TopNRanker: ...

    def predictor(self) -> Predictor: ...


@dataclass(frozen=True)
class Rules:
    """The `recommend` settings and their tables, so that lists are measured as they would be published."""

    settings: RecommendSettings = field(default_factory=RecommendSettings)
    filters: Filters = field(default_factory=Filters)

    def length(self, cutoff: int) -> int:
        """Return the length of the lists to measure at `cutoff`. Only a `top_n` that was given cuts them."""
        return min(cutoff, self.settings.top_n) if "top_n" in self.settings.model_fields_set else cutoff


@dataclass(frozen=True)
class Measured:
    sums: dict[Metric, np.ndarray]
    """A row of (total, weight) for all users, and then one for each history size. The sums of folds add up.
    """
    terms: Blocked[Table]
    """The (total, weight) of each test user, in a column for each metric that is a mean over users."""
    lists: Blocked[FilledLists] | None


def measure(
    trained: Measurable, seen: Blocked[Block], test: Blocked[Block], metrics: list[Metric]
) -> dict[str, float]:
    """Return the value of each metric on `test`, for users whose histories are `seen`.

    Rating errors are pooled over all test rows, each scored in its context if `test` has contexts. Ranking
    metrics rank the whole unseen catalog for each user who has a test like in any context.
    """
    sums = measure_in_detail(trained, seen, test, metrics).sums
    return {str(metric): metric.of_sums(*sums[metric][0]) for metric in metrics}


def measure_in_detail(
    trained: Measurable,
    seen: Blocked[Block],
    test: Blocked[Block],
    metrics: Sequence[Metric],
    rules: Rules | None = None,
    rated: Blocked[Block] | None = None,
) -> Measured:
    """Measure the lists that `rules` give to the users of `test`, whether or not `rules` name those users.

    Errors are measured on `rated` if it is given, which must have the same users as `test`.
    """

    def named(*names: str) -> list[Metric]:
        return [metric for metric in metrics if metric.name in names]

    parts, lists, exposures = [], None, {}
    rules, rated = rules or Rules(), rated or test
    if of_ratings := [metric for metric in metrics if metric.of_ratings]:
        parts.append(map_blocks(_errors, rated, predictions(trained, rated), of_ratings))
    if len(of_ratings) < len(metrics):
        settings, filters = rules.settings, replace(rules.filters, users=None)
        relevant, ranker = map_blocks(liked_pairs, test, trained.feedback), trained.ranker(filters.contexts)
        histories = map_blocks(lambda history, block: history.rows(block.ids), seen, relevant)
        excluded = map_blocks(Block.only_seen, histories)
        if size := max(metric.k for metric in metrics):
            lists = ranker.filtered(excluded, settings, filters, rules.length(size))
            parts.append(map_blocks(ranking_metrics.accuracy, relevant, lists, named(*RANKING)))
            if varied := named("novelty", "diversity"):
                parts.append(ranking_metrics.variety(seen, lists, varied))
            for k in {metric.k for metric in named(*EXPOSURE)}:
                listed = sum_by_id(map_blocks(_times_listed, lists, histories, k))
                exposures[k] = map_blocks(_histogram, listed, trained.items)
        if named("auc"):
            rank = partial(ranker.filtered, settings=settings, filters=replace(filters, caps=None))
            parts.append(ranking_metrics.auc(rank, ranker.catalog, excluded, relevant, test))

    terms = map_blocks(_joined_columns, test, *parts)
    grouped, *counted = test.engine.collect(map_blocks(_by_history, terms, seen), *exposures.values())
    histograms, sums = dict(zip(exposures, map(sum_of, counted), strict=True)), {}
    for metric in metrics:
        if metric.name in EXPOSURE:
            sums[metric] = _exposure(metric, histograms[metric.k])
        else:
            sums[metric] = sum_of(part[str(metric)] for part in grouped)
    return Measured(sums, terms, lists)


def liked_pairs(test: Block, feedback: Feedback) -> Block:
    """Return an entry for each pair that is a like in some context, and drop the users who have none."""
    likes = only_likes(test, feedback)
    return likes.where(first_of_pair(likes)).trimmed()


def history_groups(seen: Block) -> np.ndarray:
    """Return the position in `HISTORY_SIZES` of each user's group."""
    return np.searchsorted(list(HISTORY_SIZES.values()), seen.matrix.sizes, side="right") - 1


def predictions(trained: Measurable, test: Blocked[Block]) -> Blocked[Scores]:
    users, items = entry_ids(test)
    contexts = map_blocks(_contexts, test, len(trained.context)) if trained.context else None
    return trained.predictor().scores(users, items, contexts)


def _contexts(test: Block, columns: int) -> pa.Array:
    """Return each entry's context. In a block without contexts, every column counts as missing."""
    if test.contexts is None:
        return pa.repeat(CONTEXT_MARK.join([""] * columns), len(test.matrix.indices))
    return test.contexts.dictionary_decode()


def _errors(test: Block, scores: Scores, metrics: list[Metric]) -> Table:
    matrix, errors = test.matrix, np.abs(test.matrix.data - scores[0])
    return Table(
        test.ids,
        {
            str(metric): ranking_metrics.terms(matrix.row_sums(errors**metric.power), matrix.sizes)
            for metric in metrics
        },
    )


def _joined_columns(test: Block, *parts: Table) -> Table:
    return Table(
        test.ids, {name: terms for part in parts for name, terms in part.lookup(test.ids).columns.items()}
    )


def _by_history(terms: Table, seen: Block) -> dict[str, np.ndarray]:
    rows, sums = 1 + history_groups(seen.rows(terms.ids)), {}
    for name, column in terms.columns.items():
        sums[name] = np.column_stack([np.bincount(rows, part, _ROWS) for part in column.T]).astype(float)
        sums[name][0] = column.sum(axis=0)
    return sums


def _times_listed(lists: FilledLists, seen: Block, k: int) -> Table:
    """Count the lists that hold each item, among all users and then in each group of history sizes."""
    top, items = lists.ranked.indices[:, :k], lists.ranked.candidates
    cells = top * np.int64(_ROWS) + 1 + history_groups(seen)[:, None]
    times = tally(cells[top >= 0], len(items) * _ROWS).reshape(len(items), _ROWS)
    times[:, 0] = times.sum(axis=1)
    return Table(items, {"times": times})


def _histogram(listed: Table, catalog: Table) -> Counter[tuple[int, int]]:
    """Return the number of catalog items for each (group, number of lists that hold the item)."""
    histogram: Counter[tuple[int, int]] = Counter()
    for row, column in enumerate(listed.lookup(catalog.ids)["times"].T):
        for times, items in zip(*np.unique(column, return_counts=True), strict=True):
            histogram[row, int(times)] = int(items)
    return histogram


def _exposure(metric: Metric, histogram: Counter[tuple[int, int]]) -> np.ndarray:
    sums = np.zeros((_ROWS, 2))
    for row in {row for row, times in histogram if times}:
        of_group = {times: items for (group, times), items in histogram.items() if group == row}
        sums[row] = EXPOSURE[metric.name](of_group), 1
    return sums
