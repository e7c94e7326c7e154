"""One family's trials on the validation sample. The sample is small, so they run inside one task."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np

from spark_rec.auto.blending import DEPTH, TrialErrors, TrialLists, improves
from spark_rec.auto.families import Family, Load, Target
from spark_rec.auto.floor import PopularBaseline
from spark_rec.auto.members import train_member
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_data import SideData
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.ids import keys_of
from spark_rec.engine.tables import Table, ids_of
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import ConfigError, DataError
from spark_rec.metrics.measure import liked_pairs, predictions
from spark_rec.metrics.ranking_metrics import hit_mask
from spark_rec.models.base import Model
from spark_rec.models.baselines.popular import Popular
from spark_rec.models.trained import TrainedModel
from spark_rec.ranking.top_n import FilledLists

HELD_OUT = 0.2
_FARTHEST = 3  # moves from a default

TrialResult = TrialLists | TrialErrors


@dataclass(frozen=True)
class Sample:
    """Some users' records, links and features, and their items' features."""

    records: Block
    links: Block | None
    users: Block | None
    items: Block | None

    def dataset(self, engine: Engine, feedback: Feedback, context: tuple[str, ...]) -> Dataset:
        def held(block: Block) -> Blocked[Block]:
            return map_blocks(lambda _: block, engine.index())

        links, users, items = (
            held(block) if block else None for block in (self.links, self.users, self.items)
        )
        return Dataset.of(held(self.records), feedback, SideData(links, users, items, context=context))

    @staticmethod
    def joined(parts: Sequence["Sample"]) -> "Sample":
        def whole(name: str) -> Any:
            blocks = [getattr(part, name) for part in parts]
            if blocks[0] is None:
                return None
            cells = [replace(each.entries(), contexts=each.contexts, weights=each.weights) for each in blocks]
            return Block.assemble(cells, "max")

        return Sample(*(whole(field.name) for field in fields(Sample)))


class ValidationFold(NamedTuple):
    rest: Dataset
    held: Blocked[Block]
    users: Blocked[Table]
    """With their counts from before the cut."""


@dataclass(frozen=True)
class Trial:
    moves: tuple[int, ...]
    settings: dict[str, Any]
    """Those that were moved, as they were on the sample."""
    said: TrialResult


@dataclass(frozen=True)
class Validator:
    """What the trials for one target share."""

    target: Target
    load: Load
    """Of the sample."""
    folds: int
    judged: float
    """The share of the sample's users whose held-out rows count."""
    budget: float
    feedback: Feedback
    context: tuple[str, ...]
    task_memory: int
    seed: int

    def cut(self, sample: Sample) -> list[ValidationFold]:
        data = sample.dataset(ThreadEngine(1, self.task_memory), self.feedback, self.context)
        folds = [data.split(HELD_OUT, self.seed + fold) for fold in range(self.folds)]
        return [ValidationFold(rest, map_blocks(self._judged, held), data.users) for rest, held in folds]

    def baseline(self, folds: list[ValidationFold]) -> PopularBaseline:
        """Return what `popular` lists for the users whom the trials are judged on."""
        users = Table.concat(
            [map_blocks(Table.lookup, fold.users, ids_of(fold.held)).collect()[0] for fold in folds]
        )
        return PopularBaseline(
            cast(TrialLists, self._validate(Popular(), folds)), keys_of(users.ids), users["likes"]
        )

    def tune(self, family: Family, folds: list[ValidationFold]) -> list[Trial]:
        """Move one setting at a time for as long as that pays. The trial that was kept comes first."""
        tried: dict[tuple[int, ...], Trial | None] = {}
        spent = 0.0

        def attempt(moves: tuple[int, ...]) -> Trial | None:
            nonlocal spent
            try:
                model, moved = family.model(folds[0].rest, moves)
                work = self.folds * family.work(model.with_defaults(folds[0].rest), self.load)
                if tried and spent + work > family.share * self.budget:
                    return None
                spent += work
                tried[moves] = Trial(moves, moved, self._validate(model, folds))
            except (ConfigError, DataError):
                # A move out of a setting's bounds, or a sample that the family cannot learn from.
                tried[moves] = None
            return tried[moves]

        if (best := attempt(family.unmoved)) is None:
            return []
        for place in [*range(len(family.steps))] * 2:
            for direction in (1, -1):
                while abs((moves := _moved(best.moves, place, direction))[place]) <= _FARTHEST:
                    trial = None if moves in tried else attempt(moves)
                    if trial is None or not improves(trial.said.values(), best.said.values()):
                        break
                    best = trial
        return [best, *(trial for trial in tried.values() if trial and trial is not best)]

    def _validate(self, model: Model, folds: list[ValidationFold]) -> TrialResult:
        return _stacked(
            [self._ask(train_member(model, rest, self.seed), rest, held) for rest, held, _ in folds]
        )

    def _judged(self, held: Block) -> Block:
        held = held.where(user_sample_mask(held, self.judged, self.seed + 1))
        if self.target == "ratings":
            return held.trimmed()
        likes = liked_pairs(held, self.feedback)
        if likes.contexts is None:
            return likes
        # A list is made for one context, so each user is judged in that of their first like.
        codes, matrix = likes.contexts.indices.to_numpy(), likes.matrix
        return likes.where(codes == np.repeat(codes[matrix.indptr[:-1]], matrix.sizes))

    def _ask(self, trained: TrainedModel, rest: Dataset, held: Blocked[Block]) -> TrialResult:
        if self.target == "ratings":
            [errors] = map_blocks(_errors, held, predictions(trained, held)).collect()
            return TrialErrors(errors)
        ranker = replace(trained, users=map_blocks(_in_context, trained.users, held)).ranker()
        seen = map_blocks(Block.rows, rest.history, map_blocks(attrgetter("ids"), held))
        [listed] = map_blocks(
            _listed, held, ranker.lists(seen, ranker.catalog, DEPTH, fallback=False)
        ).collect()
        return listed


def _moved(moves: tuple[int, ...], place: int, direction: int) -> tuple[int, ...]:
    return tuple(count + direction * (at == place) for at, count in enumerate(moves))


def _errors(held: Block, scores: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return (held.matrix.data - scores[0]).astype(np.float32)


def _in_context(users: Table, held: Block) -> Table:
    if held.contexts is None:
        return users
    contexts = Table(held.ids, {"context": held.contexts.take(held.matrix.indptr[:-1]).dictionary_decode()})
    return users.with_columns({"context": contexts.lookup(users.ids)["context"].fill_null("")})


def _listed(held: Block, lists: FilledLists) -> TrialLists:
    ranked = lists.ranked
    return TrialLists.of(ranked, keys_of(ranked.candidates), hit_mask(held, lists), held.matrix.sizes)


def _stacked(folds: list[Any]) -> TrialResult:
    arrays = (np.concatenate([getattr(fold, field.name) for fold in folds]) for field in fields(folds[0]))
    return type(folds[0])(*arrays)


@contextmanager
def quietly() -> Iterator[None]:
    """Trials would report their stages and warnings as if they were the job's own."""
    log = logging.getLogger("spark_rec")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
