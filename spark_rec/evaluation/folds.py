"""From input tables to folds: the blocks that every model is trained and tested on, built once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spark_rec.data.feedback import Feedback
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table as InputTable
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.extras import Extras, ExtraTables, read_extras
from spark_rec.engine.history import History
from spark_rec.engine.ids import find
from spark_rec.engine.reading import read_history
from spark_rec.engine.routing import lookup
from spark_rec.engine.runner import Runner
from spark_rec.engine.splits import without_pairs
from spark_rec.engine.tables import Table
from spark_rec.errors import DataError
from spark_rec.evaluation.splitting import Sides
from spark_rec.models.base import Model
from spark_rec.models.dataset import Dataset, only_likes
from spark_rec.models.measure import HISTORY_SIZES, history_groups
from spark_rec.models.trained import Trained, check_inputs, check_suits, train
from spark_rec.progress import stage


@dataclass(frozen=True)
class Inputs:
    history: History
    held: History | None
    extras: ExtraTables


def read_inputs(
    runner: Runner,
    models: Sequence[Model],
    tables: Mapping[str, InputTable],
    settings: InputSettings,
    timed: bool,
    room: float = 1,
) -> Inputs:
    """Read `tables`, which are by key, and lay the engine out for `room` times the widest model."""
    for model in models:
        check_inputs(model, settings, [key.removeprefix("input.") for key in tables])
    with stage("Reading"):
        history, held = read_history(runner, tables["input.path"], settings, timed=timed), None
        for model in models:
            check_suits(model, history.feedback)
        if test := tables.get("evaluate.test"):
            held = read_history(runner, test, settings.untrimmed(), history.feedback, history.types)
        featured = any("features" in model.uses for model in models)
        extras = read_extras(runner, tables, settings, history.types, None if featured else {})
    runner.lay_out(history.size, int(room * max(model.width for model in models)))
    return Inputs(history, held, extras)


@dataclass(frozen=True)
class Fold:
    data: Dataset
    seen: Blocked[Block]
    """Every pair outside `test`, whether or not it is trained on."""
    test: Blocked[Block]
    newcomers: Blocked[Block] | None
    counts: Counter[str]
    """Of the rows and the test users, and of those by history size."""

    @classmethod
    def of(
        cls, sides: Sides, history: History, extras: Extras, lists: bool, trimmed: Blocked[Block] | None
    ) -> "Fold":
        """`lists` says that they will be measured. `trimmed` is what `trimmed_away` gives."""
        feedback, window = history.feedback, history.window
        if sides.cut is not None and (window.half_life or window.span):
            # Ages count from the cut, or the test rows' times would shape the training.
            then = replace(history, window=window.at(sides.cut)).records(sides.train.engine, True)
            sides = sides._replace(train=each(without_pairs, then, sides.test))
            feedback = replace(feedback, now=sides.cut)
        data = Dataset.of(sides.train, feedback, extras)
        seen = data.history
        if others := [part for part in (sides.newcomers, trimmed) if part]:
            seen = each(lambda *parts: Block.assemble(part.entries() for part in parts), seen, *others)
        known = lookup(each(lambda block: block.column_ids, sides.test), each(Table.select, data.items))
        counts = each(_count, sides.train, seen, sides.test, known, feedback).total()
        if not counts["train_rows"] or not counts["test_rows"]:
            raise DataError(
                "The input is too small to split. Give more rows, a test table, or another evaluate.split "
                "or evaluate.test_share."
            )
        if lists and not counts["test_users"]:
            raise DataError(
                "No test row is a like, so lists cannot be measured. Check input.like_at, or ask for rmse."
            )
        return cls(data, seen, sides.test, sides.newcomers, counts)

    def train(self, model: Model, seed: int) -> Trained:
        """The model that serves the test users."""
        trained = train(model, self.data, seed)
        if self.newcomers is None:
            return trained
        return trained.folded_in(self.newcomers, True, Extras(context=self.data.extras.context))


def trimmed_away(history: History, records: Blocked[Block]) -> Blocked[Block] | None:
    """The pairs that are neither trained nor tested on, and still count as seen."""
    return each(without_pairs, history.blocks(records.engine), records) if history.trims else None


def _count(train: Block, seen: Block, test: Block, known_items: Table, feedback: Feedback) -> Counter[str]:
    warm = test.against(known_items.ids).sizes[find(test.ids, seen.ids) >= 0].sum()
    groups = np.bincount(history_groups(seen.rows(test.ids)), minlength=len(HISTORY_SIZES))
    return Counter(
        **dict(zip(HISTORY_SIZES, groups.tolist(), strict=True)),
        train_rows=len(train.matrix.indices),
        test_rows=len(test.matrix.indices),
        cold_rows=len(test.matrix.indices) - int(warm),
        test_users=int(np.count_nonzero(only_likes(test, feedback).matrix.sizes)),
    )
