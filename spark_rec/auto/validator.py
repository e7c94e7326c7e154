"""The trials of `auto` on a sample of the users. The sample is small, so they run inside one task."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from spark_rec.auto.blending import DEPTH, TrialErrors, TrialLists
from spark_rec.auto.floor import PopularBaseline
from spark_rec.auto.members import train_member
from spark_rec.auto.portfolio import CandidateModel, Target
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_data import SideData, SideSchema
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table, ids_of
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.metrics.measure import liked_pairs, predictions
from spark_rec.metrics.ranking_metrics import hit_mask
from spark_rec.model_selection.coordinate import CoordinateSearch, Steps
from spark_rec.model_selection.folds import Fold
from spark_rec.model_selection.search import Budget, Trial, TrialResult, run_trials
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.baselines.popular import Popular
from spark_rec.models.cost import Workload
from spark_rec.ranking.top_n import FilledLists

HELD_OUT = 0.2


@dataclass(frozen=True)
class Sample:
    """The interactions, links and features of some users, and the features of their items."""

    records: Block
    links: Block | None
    users: Block | None
    items: Block | None

    def dataset(self, engine: Engine, feedback: Feedback, context: tuple[str, ...]) -> Dataset:
        def blocked(block: Block) -> Blocked[Block]:
            return map_blocks(lambda _: block, engine.index())

        links, users, items = (
            blocked(block) if block else None for block in (self.links, self.users, self.items)
        )
        return Dataset.of(
            blocked(self.records), feedback, SideData(links, users, items, schema=SideSchema(context))
        )

    @staticmethod
    def joined(parts: Sequence["Sample"]) -> "Sample":
        def join(name: str) -> Any:
            blocks = [getattr(part, name) for part in parts]
            if blocks[0] is None:
                return None
            entries = [
                replace(block.entries(), contexts=block.contexts, weights=block.weights) for block in blocks
            ]
            return Block.assemble(entries, "max")

        return Sample(*(join(field.name) for field in fields(Sample)))


@dataclass(frozen=True)
class Validator:
    """Splits the sample into folds, and scores models on them for one target."""

    target: Target
    workload: Workload
    """The workload of the sample."""
    folds: int
    scored_share: float
    """The share of the sample's users whose held-out rows are scored."""
    budget: float
    """The estimated seconds of which each candidate model may spend its share."""
    feedback: Feedback
    context: tuple[str, ...]
    task_memory: int
    seed: int

    def dataset(self, sample: Sample) -> Dataset:
        return sample.dataset(ThreadEngine(1, self.task_memory), self.feedback, self.context)

    def split(self, data: Dataset) -> list[Fold]:
        splits = (data.split(HELD_OUT, self.seed + number) for number in range(self.folds))
        return [Fold(train, train.history, map_blocks(self._scored_rows, held)) for train, held in splits]

    def tune(self, candidate: CandidateModel, folds: list[Fold]) -> dict[Steps, Trial]:
        """Return the candidate's trials, the best first. There are none if the sample does not suit it."""
        data = folds[0].data
        search = CoordinateSearch(len(candidate.tuned), partial(candidate.settings_at, data))
        budget = Budget(
            seconds=candidate.budget_share * self.budget,
            estimate=lambda settings: self.folds * candidate.cost(data, self.workload, **settings),
        )

        def objective(settings: dict[str, Any]) -> TrialResult:
            return self._validate(candidate.model(**settings), folds)

        list(run_trials(search, objective, budget, tolerated=(ConfigError, DataError)))
        return search.best_first()

    def baseline(self, data: Dataset, folds: list[Fold]) -> PopularBaseline:
        """Return what `popular` lists for the users whom the trials are scored on."""
        users = Table.concat(
            [map_blocks(Table.lookup, data.users, ids_of(fold.test)).collect()[0] for fold in folds]
        )
        return PopularBaseline(
            self._validate(Popular(), folds).predictions, keys_of(users.ids), users["likes"]
        )

    def _validate(self, model: Model, folds: list[Fold]) -> TrialResult:
        parts = [self._predict(train_member(model, fold.data, self.seed), fold) for fold in folds]
        arrays = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(parts[0]))
        stacked = type(parts[0])(*arrays)
        values = stacked.values()
        return TrialResult(stacked.score_of(values) if len(values) else None, predictions=stacked)

    def _scored_rows(self, held: Block) -> Block:
        held = held.where(user_sample_mask(held, self.scored_share, self.seed + 1))
        if self.target == "ratings":
            return held.trimmed()
        likes = liked_pairs(held, self.feedback)
        if likes.contexts is None:
            return likes
        # A list is made for one context, so each user is scored in the context of their first like.
        codes, matrix = likes.contexts.indices.to_numpy(), likes.matrix
        return likes.where(codes == np.repeat(codes[matrix.indptr[:-1]], matrix.sizes))

    def _predict(self, trained: TrainedModel, fold: Fold) -> TrialLists | TrialErrors:
        test = fold.test
        if self.target == "ratings":
            [errors] = map_blocks(_errors, test, predictions(trained, test)).collect()
            return TrialErrors(errors)
        ranker = replace(trained, users=map_blocks(_in_context, trained.users, test)).ranker()
        seen = map_blocks(Block.rows, fold.seen, map_blocks(attrgetter("ids"), test))
        lists = ranker.lists(seen, ranker.catalog, DEPTH, fallback=False)
        return map_blocks(_trial_lists, test, lists).collect()[0]


def _errors(held: Block, scores: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return (held.matrix.data - scores[0]).astype(np.float32)


def _in_context(users: Table, held: Block) -> Table:
    if held.contexts is None:
        return users
    contexts = Table(held.ids, {"context": held.contexts.take(held.matrix.indptr[:-1]).dictionary_decode()})
    return users.with_columns({"context": contexts.lookup(users.ids)["context"].fill_null("")})


def _trial_lists(held: Block, lists: FilledLists) -> TrialLists:
    ranked = lists.ranked
    return TrialLists.of(ranked, keys_of(ranked.candidates), hit_mask(held, lists), held.matrix.sizes)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the stages and warnings of trials, which would read as if they were the job's own."""
    log = logging.getLogger("spark_rec")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
