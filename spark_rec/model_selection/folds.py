"""Folds: the blocks that models are trained and tested on, built once for all models and trials."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.history import History, signals
from spark_rec.dataset.side_data import SideData, SideTables
from spark_rec.dataset.splits import also_in, is_target
from spark_rec.dataset.trimming import Window
from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.routing import lookup
from spark_rec.engine.tables import Table, ids_of
from spark_rec.errors import DataError
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import HISTORY_SIZES, Measured, Rules, history_groups, measure_in_detail
from spark_rec.model_selection.splitting import EventSplit, Splitter
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.fold_in import fold_in_users
from spark_rec.models.train import train
from spark_rec.progress import stage
from spark_rec.ranking.filters import check_eligible


@dataclass(frozen=True)
class EvaluationInputs:
    history: History
    held: History | None
    side_tables: SideTables
    rules: Rules = field(default_factory=Rules)

    @property
    def repeats(self) -> bool:
        """Whether a list may hold items that its user has seen."""
        return not self.rules.settings.exclude_seen


@dataclass(frozen=True)
class Fold:
    data: Dataset
    """The training data."""
    seen: Blocked[Block]
    """Every pair that is not held out, whether or not it is trained on."""
    test: Blocked[Block]
    """The held-out targets that lists are measured on: those of served users, and new unless repeats are."""
    rated: Blocked[Block] | None = None
    """The held-out targets that errors are measured on: those that were not trained on. Default: `test`."""
    newcomers: Blocked[Block] | None = None
    """The histories of the test users, if they are held out of training and folded in."""
    counts: Counter[str] = field(default_factory=Counter)
    """The numbers of rows and of test users, and of test users by history size. `check` needs them."""
    rules: Rules = field(default_factory=Rules)
    given: bool = False
    """Whether the test rows came as a table."""

    @classmethod
    def of(
        cls, split: EventSplit, inputs: EvaluationInputs, lists: bool, side_data: SideData | None = None
    ) -> "Fold":
        """Build a fold. `lists` says whether lists will be measured, and `side_data` is another fold's."""
        history, rules, newcomers = split.history, inputs.rules, None
        learned = records = history.training(split.train)
        seen = history.pairs(split.train) if history.trims else None
        if split.newcomers:
            newcomers = map_blocks(signals, split.newcomers, history.repeats, history.window)
            learned = newcomers  # No other user has test rows.
            seen = history.pairs(map_blocks(lambda *both: Entries.merged(both), split.train, split.newcomers))
        data = Dataset.of(records, history.feedback, side_data or inputs.side_tables.blocks(seen or records))
        seen = seen or data.history

        held = map_blocks(targets, split.test, history.repeats, Window())
        listable = test = rated = map_blocks(
            lambda block, old: block.where(~also_in(block, old)), held, learned
        )
        if lists:
            listable = test = held if inputs.repeats else map_blocks(_unseen, held, seen)
            if rules.filters.users:
                test = map_blocks(_of_users, listable, ids_of(rules.filters.excluded(seen, False)))
        known = lookup(map_blocks(lambda block: block.column_ids, held), map_blocks(Table.select, data.items))
        parts = map_blocks(_count, records, seen, known, test, history.feedback)
        counts = map_blocks(_with_dropped, parts, held, rated, listable, history.feedback).total()
        if not counts["train_rows"] or not counts["held_rows"]:
            raise DataError(
                "The input is too small to split. Give more rows, a test table, or another evaluate.split "
                "or evaluate.test_share."
            )
        return cls(data, seen, test, rated, newcomers, counts, rules, inputs.held is not None)

    def check(self, metrics: Sequence[Metric]) -> None:
        """Refuse metrics that the test rows cannot measure."""
        counts = self.counts
        held, trained = counts["held_rows"], counts["trained_rows"]
        errors = [metric for metric in metrics if metric.of_ratings]
        if errors and trained and (self.given or trained == held):
            raise DataError(
                f"{trained:,} of the {held:,} test rows have the user and item of a training row, so "
                f"{errors[0]} would report a training error as a test error. Test on rows that the input "
                "lacks, or ask only for metrics of lists, such as ndcg@10."
            )
        if len(errors) == len(metrics) or counts["test_users"]:
            return
        if not counts["held_likes"]:
            raise DataError(
                "No test row is a like, so lists cannot be measured. Check input.like_at, or ask for rmse."
            )
        if not counts["listable_likes"]:
            raise DataError(
                f"Nothing new is left to test: all {counts['held_likes']:,} test likes are of items that "
                "their users had already seen, and lists leave those out. To list and measure repeats, set "
                "recommend.exclude_seen=false."
            )
        raise DataError(
            "No user of recommend.users has a test like, so their lists cannot be measured. Check that its "
            "ids are spelled as in the input, or hold out more rows."
        )

    def check_filters(self, models: Sequence[Model]) -> None:
        """Refuse the tables of `recommend.allow` and `recommend.deny` where `recommend` would."""
        filters = self.rules.filters
        if filters.allow or filters.deny:
            catalog = ids_of(
                self.data.with_side_data(frozenset().union(*(model.uses for model in models))).items
            )
            check_eligible(map_blocks(len, filters.eligible(catalog)).total())
            filters.check_matches(filters.count_matches(self.seen, catalog).total())

    def train(self, model: Model, seed: int) -> TrainedModel:
        """Train the model, and fold in the test users if they were held out of training."""
        trained = train(model, self.data, seed)
        if self.newcomers is None:
            return trained
        return fold_in_users(trained, self.newcomers, True, self.data.side_data.without_blocks())

    def measure(self, trained: TrainedModel, metrics: Sequence[Metric]) -> Measured:
        self.check(metrics)
        return measure_in_detail(trained, self.seen, self.test, metrics, self.rules, self.rated)


def folds_of(splitter: Splitter, inputs: EvaluationInputs, lists: bool) -> Iterator[Fold]:
    """Build each fold when it is asked for. `lists` says whether lists will be measured."""
    side_data = None
    for split in splitter.splits():
        with stage("Splitting"):
            fold = Fold.of(split, inputs, lists, side_data)
        side_data = fold.data.side_data
        yield fold


def targets(held: Entries, repeats: str, window: Window) -> Block:
    """Return the held-out events that are to be predicted, with their repeats settled."""
    return signals(held.where(is_target(held)), repeats, window)


def _unseen(held: Block, history: Block) -> Block:
    return held.where(~also_in(held, history.rows(held.ids).only_seen()))


def _of_users(test: Block, users: pa.Array) -> Block:
    return test.where(np.repeat(find(test.ids, users) >= 0, test.matrix.sizes))


def _count(train: Block, seen: Block, known_items: Table, test: Block, feedback: Feedback) -> Counter[str]:
    test = test.trimmed()
    warm = test.reindex_columns(known_items.ids).sizes[find(test.ids, seen.ids) >= 0].sum()
    groups = np.bincount(history_groups(seen.rows(test.ids)), minlength=len(HISTORY_SIZES))
    return Counter(
        **dict(zip(HISTORY_SIZES, groups.tolist(), strict=True)),
        train_rows=len(train.matrix.indices),
        test_rows=len(test.matrix.indices),
        cold_rows=len(test.matrix.indices) - int(warm),
        test_users=int(np.count_nonzero(only_likes(test, feedback).matrix.sizes)),
    )


def _with_dropped(
    counts: Counter[str], held: Block, rated: Block, listable: Block, feedback: Feedback
) -> Counter[str]:
    rows = len(held.matrix.indices)
    return counts + Counter(
        held_rows=rows,
        trained_rows=rows - len(rated.matrix.indices),
        repeated_rows=rows - len(listable.matrix.indices),
        held_likes=len(only_likes(held, feedback).matrix.indices),
        listable_likes=len(only_likes(listable, feedback).matrix.indices),
    )
