"""Comparing models on the same held-out rows."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.dataset.dataset import pairs_only
from spark_rec.dataset.recency import ageless
from spark_rec.dataset.side_data import SideData
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks, sum_of
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError
from spark_rec.evaluation.inference import moments, pooled
from spark_rec.evaluation.inputs import read_inputs
from spark_rec.evaluation.results import Estimate, Evaluation, Result
from spark_rec.evaluation.settings import EvaluateSettings
from spark_rec.metrics.definitions import USUAL, Metric
from spark_rec.metrics.measure import HISTORY_SIZES
from spark_rec.model_selection.folds import EvaluationInputs, Fold, folds_of
from spark_rec.model_selection.settings import holdout_conflict
from spark_rec.model_selection.splitting import EventSplit, Splitter
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.baselines.baseline import Baseline
from spark_rec.models.baselines.popular import Popular
from spark_rec.models.target import for_task
from spark_rec.progress import stage
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.ranking.top_n import FilledLists
from spark_rec.spark.execution.runner import Runner

log = logging.getLogger(__name__)

_COUNTS = ("train_rows", "test_rows", "cold_rows", "test_users")

Plan = list[tuple[Model, list[Metric]]]
Sampler = Callable[[TrainedModel, Blocked[Block], SideData, Blocked[Block], Blocked[FilledLists] | None], Any]
"""Takes a model, the seen and the test pairs, and the measured lists, and returns a sample for the report."""


def plan_comparison(models: Sequence[Model], names: Sequence[str]) -> Plan:
    """Return each model with the metrics that apply to it. `popular` is added wherever lists are measured."""
    if not models:
        raise ConfigError("There is no model to evaluate. Name at least one.")
    models, metrics = for_task(models, names), [Metric.parse(name) for name in names or USUAL]
    measures_lists = not all(metric.of_ratings for metric in metrics)
    if measures_lists and all(model.name != Popular.name for model in models):
        models = [*models, Popular()]
    if not names:
        # Whether a model predicts ratings may depend on the data.
        return [(model, metrics) for model in models]
    plan = [(model, _applicable(model, metrics)) for model in models]
    if unused := set(metrics).difference(*(applied for _, applied in plan)):
        raise ConfigError(
            f"{min(map(str, unused))} needs a model that predicts ratings, such as baseline, and "
            f"{models[0].name} only ranks. Choose such a model, or a metric such as ndcg@10."
        )
    if idle := [model.name for model, applied in plan if not applied]:
        raise ConfigError(
            f"{idle[0]} only ranks, so none of these metrics applies to it. Add one such as ndcg@10."
        )
    return plan


def _applicable(model: Model, metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if not metric.of_ratings or model.learns == "ratings"]


def evaluate(
    runner: Runner,
    models: Sequence[Model],
    tables: Mapping[str, InputTable],
    input_settings: InputSettings,
    settings: EvaluateSettings,
    lists: RecommendSettings,
    seed: int,
    sampler: Sampler | None = None,
) -> Evaluation:
    """Read `tables` and compare the models. Its keys are `input.path`, and perhaps those of other tables."""
    plan = plan_comparison(models, settings.metrics)
    if settings.holdout and "evaluate.test" in tables:
        raise holdout_conflict("a test table")
    timed = (settings.reads_times or not lists.exclude_seen) and "evaluate.test" not in tables
    inputs = read_inputs(runner, [model for model, _ in plan], tables, input_settings, lists, timed)
    return runner.run(compare, plan, inputs, settings, seed, sampler)


def compare(
    engine: Engine,
    plan: Plan,
    inputs: EvaluationInputs,
    settings: EvaluateSettings,
    seed: int,
    sampler: Sampler | None = None,
) -> Evaluation:
    history, lists = inputs.history, any(not metric.of_ratings for _, metrics in plan for metric in metrics)
    with stage("Building blocks"):
        split, folds = _folds(engine, inputs, settings, seed, lists)

    runs: dict[str, list[_ModelRun]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for fold in folds:
        fold.check([metric for model, metrics in plan for metric in _applicable(model, metrics)])
        if lists and not counts:
            fold.check_filters([model for model, _ in plan])
        if repeated := fold.counts["repeated_rows"]:
            log.info("%s held-out rows repeat a pair that is already seen, and are left out", f"{repeated:,}")
        log.info(
            "Training on {train_rows:,} rows and testing on {test_rows:,}, of which {cold_rows:,} are cold "
            "(a new user or item); {test_users:,} users have a test like".format_map(fold.counts)
        )
        for label, run in _run_models(fold, plan, seed, None if counts else sampler):
            runs[label].append(run)
        counts += fold.counts

    shape = {name: getattr(fold.data.shape, name) for name in ("users", "items", "interactions", "likes")}
    evaluation = Evaluation(
        split,
        {name: counts[name] for name in _COUNTS},
        {size: counts[size] for size in HISTORY_SIZES if counts[size]},
        shape | {"feedback": history.feedback.kind},
        history.summary,
        inputs.held.summary if inputs.held else None,
    )
    _summarize(evaluation, runs)
    return evaluation


def _folds(
    engine: Engine, inputs: EvaluationInputs, settings: EvaluateSettings, seed: int, lists: bool
) -> tuple[str, Iterable[Fold]]:
    """Return the split as a sentence, and its folds. Only several folds keep the events alive."""
    history = inputs.history
    if inputs.held:
        history.log_pairs(history.pairs(events := history.events(engine)))
        log.info("Split: %s", split := "the given test table")
        return split, [Fold.of(EventSplit(history, events, inputs.held.events(engine)), inputs, lists)]
    splitter = Splitter.of(engine, history, settings, seed, inputs.repeats)
    log.info("Split: %s", splitter)
    if splitter.until:
        log.info("A job trains on the same rows with input.until=%s", splitter.until)
    folds = folds_of(splitter, inputs, lists)
    return str(splitter), folds if splitter.kind == "k-fold" else list(folds)


@dataclass(frozen=True)
class _ModelRun:
    """The results of one model on one fold. It does not hold on to the trained model."""

    asked: list[Metric]
    sums: dict[Metric, Any]
    terms: Blocked[Table]
    model: Model
    training: dict[str, Any]
    notes: dict[str, Any]
    seconds: float
    sample: Any


def _run_models(
    fold: Fold, plan: Plan, seed: int, sampler: Sampler | None
) -> Iterator[tuple[str, _ModelRun]]:
    """Yield each model's label and run, and then those of `baseline` if some model predicts ratings."""
    repeats: Counter[str] = Counter()
    errors: list[Metric] = []
    for model, metrics in plan:
        run = _run_model(fold, model, metrics, seed, sampler)
        errors = errors or [metric for metric in run.asked if metric.of_ratings]
        repeats[model.name] += 1
        yield model.name + (f" ({repeats[model.name]})" if repeats[model.name] > 1 else ""), run
    if errors and Baseline.name not in repeats:
        yield (
            Baseline.name,
            _run_model(replace(fold, data=ageless(fold.data)), Baseline(), errors, seed, None),
        )


def _run_model(
    fold: Fold, model: Model, metrics: list[Metric], seed: int, sampler: Sampler | None
) -> _ModelRun:
    started = time.perf_counter()
    trained = fold.train(model, seed)
    seconds, asked = time.perf_counter() - started, _applicable(trained.model, metrics)
    # Accuracy says little without coverage, which costs next to nothing.
    coverage = [Metric("coverage", metric.k) for metric in asked if metric.k][:1]
    with stage(f"Measuring {model.name}"):
        extra = [] if any(metric.name == "coverage" for metric in asked) else coverage
        measured = fold.measure(trained, asked + extra)
        sample = sampler and sampler(
            trained, fold.seen, fold.data.side_data, pairs_only(fold.test, trained.feedback), measured.lists
        )
    notes = trained.shared.get("notes", {})
    return _ModelRun(
        asked, measured.sums, measured.terms, trained.model, trained.training, notes, seconds, sample
    )


def _summarize(evaluation: Evaluation, runs: Mapping[str, list[_ModelRun]]) -> None:
    """Pool the folds, and fill in the figures. A metric that no user counts for is left out."""
    intervals = {}
    for found in moments(
        {label: map_blocks(pooled, *(run.terms for run in model_runs)) for label, model_runs in runs.items()}
    ):
        intervals[found.metric] = found.estimates()
        evaluation.differences += found.differences()
    for label, model_runs in runs.items():
        last, estimates, by_history = model_runs[-1], {}, {}
        for metric in last.sums:
            sums = sum_of(run.sums[metric] for run in model_runs if metric in run.sums)
            value, *grouped = (metric.of_sums(*row) for row in sums)
            if not math.isnan(value):
                estimates[str(metric)] = intervals[metric][label] if metric in intervals else Estimate(value)
                sizes = zip(HISTORY_SIZES, grouped, strict=True)
                by_history[str(metric)] = {size: figure for size, figure in sizes if not math.isnan(figure)}
        evaluation[label] = {
            name: estimates[name].value for name in map(str, last.asked) if name in estimates
        }
        settings, seconds = last.model.model_dump(mode="json"), sum(run.seconds for run in model_runs)
        evaluation.results[label] = Result(
            last.model.name, settings, estimates, by_history, last.training, last.notes, seconds
        )
        if model_runs[0].sample:
            evaluation.samples[label] = model_runs[0].sample
