"""Tuning one model on validation rows. The study runs on the driver, and each trial runs on the engine."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.history import History
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks, sum_of
from spark_rec.engine.ids import keys_of
from spark_rec.evaluation.compare import plan_comparison
from spark_rec.evaluation.inputs import read_inputs
from spark_rec.evaluation.settings import EvaluateSettings, TuneSettings
from spark_rec.kernels.hashing import mix
from spark_rec.metrics.definitions import Metric
from spark_rec.model_selection.folds import EvaluationInputs, Fold, folds_of, targets
from spark_rec.model_selection.search import Budget, Trial, TrialResult, best_trial
from spark_rec.model_selection.space import fixed_settings, free_ranges, search_space
from spark_rec.model_selection.splitting import Splitter
from spark_rec.model_selection.tpe import Study
from spark_rec.models.base import Model
from spark_rec.models.training import Iterative
from spark_rec.progress import stage
from spark_rec.ranges import Around
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.spark.execution.runner import Runner

log = logging.getLogger(__name__)

_SALT = 15_485_863  # so that the validation rows differ from those of `evaluate` and `patience`
_SHORT = 4  # a short run has this many times fewer iterations
_DEFAULT_TRIALS = 30


@dataclass(frozen=True)
class Tuned:
    model: Model
    """The model with the settings that were given and the best that were found. The others are unset."""
    metric: Metric
    split: str
    best: Trial
    trials: list[Trial]
    """All finished trials. The first has the default settings."""

    def __str__(self) -> str:
        pruned = sum(trial.result.score is None for trial in self.trials)
        return (
            f"validation {self.metric} is {self.best.result.score:.4f}, against "
            f"{self.trials[0].result.score:.4f} with the defaults; "
            f"ran {len(self.trials)} trials and pruned {pruned}"
        )


def plan_tuning(model: Model, settings: TuneSettings) -> tuple[Model, Metric]:
    """Return the metric to optimize, and the model set up for it. This needs no data."""
    name = settings.metric or ("rmse" if model.learns == "ratings" else "ndcg@10")
    model, [metric] = plan_comparison([model], [name])[0]
    free_ranges(model)
    return model, metric


@dataclass(frozen=True)
class Tuner:
    settings: TuneSettings
    splits: EvaluateSettings
    seed: int
    study: Path | None = None
    lists: RecommendSettings = field(default_factory=RecommendSettings)

    def tune(
        self, runner: Runner, model: Model, tables: Mapping[str, InputTable], settings: InputSettings
    ) -> Iterator[Tuned]:
        """Yield the best model so far after each trial. `tables` are by key, and hold no test table."""
        model, metric = plan_tuning(model, self.settings)
        rank = free_ranges(model).get("rank")
        room = rank.factor if isinstance(rank, Around) else 1
        timed = self.splits.reads_times or not self.lists.exclude_seen
        inputs = read_inputs(runner, [model], tables, settings, self.lists, timed, room)
        return self.search(runner.run, model, metric, inputs)

    def search(
        self, run: Callable[..., Any], model: Model, metric: Metric, inputs: EvaluationInputs
    ) -> Iterator[Tuned]:
        """Yield the best model so far on inputs that have been read. `run` is `Runner.run`."""
        folds, split, filled, identity = run(self._prepare, model, metric, inputs)
        fixed = fixed_settings(model)

        def variant(settings: Mapping[str, Any]) -> Model:
            return type(model)(**fixed, **settings)

        def objective(settings: dict[str, Any], should_prune: Callable[[float], bool]) -> TrialResult:
            tried = variant(settings)
            short = _shortened(tried, filled) if self.settings.prune else None
            return run(_run_trial, tried, short, should_prune, folds, metric, self.seed)

        identity |= {"the model": [model.name, fixed], "the split": split}
        study = Study(search_space(model, filled), metric, self.seed, identity, self.study)
        minutes = self.settings.minutes
        limit = self.settings.trials or (math.inf if minutes else _DEFAULT_TRIALS)
        for trials in study.run(objective, Budget(limit, 60 * (minutes or math.inf))):
            best = best_trial(trials, metric.lower_is_better)
            yield Tuned(variant(best.settings), metric, split, best, trials)

    def _prepare(
        self, engine: Engine, model: Model, metric: Metric, inputs: EvaluationInputs
    ) -> tuple[list[Fold], str, Model, dict[str, Any]]:
        """Return the folds, their description, the model with its defaults on them, and their identity."""
        settings, lists = self.splits, not metric.of_ratings
        with stage("Building blocks"):
            if settings.test is None and settings.split != "k-fold":
                splitter = Splitter.of(engine, inputs.history, settings, self.seed, inputs.repeats)
                log.info("Tuning does not see the test rows of `evaluate`: %s", splitter)
                splitter = splitter.inner(self.seed + _SALT)
            else:
                splitter = Splitter.of(engine, inputs.history, settings, self.seed + _SALT, inputs.repeats)
            log.info("Validation: %s", splitter)
            folds = list(folds_of(splitter, inputs, lists))
            folds[0].check([metric])
            data = folds[0].data.with_side_data(model.uses)
            identity = {
                "the data": [_data_digests(splitter, inputs.history, data), str(inputs.history.feedback)]
            }
            if lists:
                folds[0].check_filters([model])
                identity |= _list_identity(folds[0], inputs, data, metric)
        return folds, str(splitter), model.with_defaults(data), identity


def _data_digests(splitter: Splitter, whole: History, data: Dataset) -> list[int]:
    """Digest the rows that trials split, those that the first fold holds out, and the links and features."""
    history = replace(splitter.history, window=replace(splitter.history.window, now=whole.window.now))
    held = map_blocks(targets, next(splitter.splits()).test, history.repeats, history.window)
    side_data = data.side_data
    return _digests(
        history.training(splitter.events), held, side_data.links, side_data.users, side_data.items
    )


def _list_identity(fold: Fold, inputs: EvaluationInputs, data: Dataset, metric: Metric) -> dict[str, Any]:
    """Return what shapes the lists besides the training rows. It is empty where all is at its default."""
    settings, filters, engine = fold.rules.settings, fold.rules.filters, data.engine
    keys = settings.model_dump(exclude_defaults=True, exclude={"top_n", "explain", "users", "allow", "deny"})
    if fold.rules.length(metric.k) < metric.k:
        keys["top_n"] = settings.top_n
    sources = {"users": filters.users, "allow": filters.allow, "deny": filters.deny}
    for key, source in (sources | {"contexts": filters.contexts and filters.contexts.source}).items():
        if source:
            parts = engine.scatter(source, lambda rows: {0: _digest_rows(rows)})
            keys[key] = map_blocks(sum, parts).total() % 2**64
    if filters.caps:
        keys["max_per"] = [settings.max_per, _digests(filters.caps.table.blocks(engine))]
    identity = {f"recommend.{key}": value for key, value in keys.items()}
    if not inputs.history.signals_only:
        identity["the seen items"] = _digests(
            map_blocks(lambda block: block.only_seen().with_values(None), fold.seen)
        )
    return identity


def _shortened(model: Model, filled: Model) -> Model | None:
    """Return the model with a fraction of its iterations, or None if a short run would tell nothing."""
    if not isinstance(filled, Iterative) or filled.patience or filled.iterations < 2 * _SHORT:
        return None
    return model.model_copy(update={"iterations": filled.iterations // _SHORT})


def _run_trial(
    engine: Engine,
    model: Model,
    short: Model | None,
    should_prune: Callable[[float], bool],
    folds: list[Fold],
    metric: Metric,
    seed: int,
) -> TrialResult:
    """Make the short and the full run in one program, so that the folds travel to a single task only once."""
    early = _score(short, folds[:1], metric, seed) if short else None
    pruned = early is not None and should_prune(early)
    return TrialResult(None if pruned else _score(model, folds, metric, seed), early)


def _score(model: Model, folds: list[Fold], metric: Metric, seed: int) -> float:
    sums = sum_of(fold.measure(fold.train(model, seed), [metric]).sums[metric] for fold in folds)
    return metric.of_sums(*sums[0])


def _digests(first: Blocked[Block], *others: Blocked[Block] | None) -> list[int]:
    digests = first.engine.collect(*(map_blocks(_digest, block) for block in (first, *others) if block))
    return [sum(parts) % 2**64 for parts in digests]


def _digest_rows(rows: pa.Table) -> int:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.columns:
        keys = mix(keys ^ keys_of(column.combine_chunks()))
    return int(keys.sum())


def _digest(block: Block) -> int:
    """Return the sum of the entries' hashes, which depends neither on their order nor on the blocks."""
    matrix = block.matrix
    keys = mix(np.repeat(mix(keys_of(block.ids)), matrix.sizes) ^ keys_of(block.column_ids)[matrix.indices])
    for numbers in (matrix.data, block.weights):
        if numbers is not None:
            keys = mix(keys ^ numbers.astype(np.float32).view(np.uint32))
    if block.contexts is not None:
        keys = mix(keys ^ keys_of(block.contexts.dictionary)[block.contexts.indices.to_numpy()])
    return int(keys.sum())
