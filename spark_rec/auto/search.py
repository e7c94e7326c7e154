"""How `auto` chooses its members. A few blocks each get the same sample of the users, and tune some models.

That takes the same few queries however many trials there are, and the result does not depend on the blocks.
Budgets are in estimated seconds of one core (`Model.cost`), so the clock never decides anything.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from spark_rec.auto.blending import TrialErrors, TrialLists
from spark_rec.auto.floor import ONLY_POPULAR, Floor, PopularBaseline, choose_floor, describe_floor
from spark_rec.auto.members import Member
from spark_rec.auto.portfolio import CandidateModel, Target, portfolio
from spark_rec.auto.validator import HELD_OUT, Sample, Validator, quietly
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table, ids_of
from spark_rec.model_selection.coordinate import Steps, improves
from spark_rec.model_selection.search import Trial
from spark_rec.models.cost import Workload
from spark_rec.progress import stage

log = logging.getLogger(__name__)

_SALT = 15_485_863  # so that the validation rows are not those that `evaluate` holds out with the same seed
_MIN_ROWS, _MIN_USERS = 3000, 50  # below which validation cannot tell settings or models apart
_MAX_ROWS, _BYTES_PER_ROW = 3_000_000, 300  # of the sample
_SAMPLED_FROM = 300_000  # rows: a smaller sample is so much sparser that it favors other models
_BUDGET, _ROWS_PER_SECOND = (8, 40), 25_000  # the seconds that the default model's trials may take
_MIN_TRIALS = 3  # of the default model, which the sample should be small enough to allow
_CHEAP = 60  # a model is tried if its final training takes fewer seconds, or under twice the default model's
_MIN_SCORED = {"likes": 3000, "ratings": 30_000}  # users or ratings: fewer take several folds
_MAX_SCORED = {"likes": 8000, "ratings": 200_000}
_MAX_FOLDS = 4
_METRICS = {"likes": TrialLists.metric, "ratings": TrialErrors.metric}


@dataclass(frozen=True)
class Choice:
    members: list[Member]
    floor: Floor
    notes: dict[str, Any]
    """The account of the search that the manifest and the report give."""


class _Pick(NamedTuple):
    candidate: int
    """The model's position in the portfolio."""
    steps: Steps
    weight: float


@dataclass(frozen=True)
class _Ensemble:
    """The ensemble that the search has found on the sample."""

    picks: list[_Pick]
    trials: list[dict[str, Any]]
    score: float
    floor: Floor
    popular_score: float | None


class _BlockTrials(NamedTuple):
    by_candidate: dict[int, dict[Steps, Trial]]
    baseline: PopularBaseline | None


def choose(data: Dataset, target: Target, effort: float, seed: int, floor: Floor | None = None) -> Choice:
    """Choose the members for one target, and for lists also the popularity floor unless `floor` gives it."""
    candidates, shape, metric = portfolio(data, target), data.shape, _METRICS[target]
    rows = shape.likes if target == "likes" else shape.interactions
    small, needs_floor = rows < _MIN_ROWS or shape.users < _MIN_USERS, target == "likes" and floor is None
    found, reason = None, "No search was asked for."
    if effort and (needs_floor or not small):
        # In a small table, the default model is validated only to see whether it beats popularity.
        candidates[0] = replace(candidates[0], tuned=()) if small else candidates[0]
        tried = candidates[:1] if small else candidates
        with stage(f"Choosing a model of {target}"), quietly():
            found, reason = _search(data, target, tried, effort, seed + _SALT, needs_floor)
        if needs_floor:
            floor = found.floor if found else ONLY_POPULAR
    if effort and small:
        reason = f"{rows:,} {target} of {shape.users:,} users are too few to search on."
        reason += f" The default model's validation {metric} is {found.score:.4f}." if found else ""
    popular_score, floor = found.popular_score if found else None, floor or {}
    if popular_score is not None:
        reason += f" Popular items score {popular_score:.4f}."
    reason = f"{reason} {describe_floor(floor)}".strip()

    members, chosen = _members(data, candidates, found.picks if found else [])
    trials, score = (found.trials, found.score) if found and not small else ([], None)
    for trial in trials:
        log.debug("  %s: %s %.4f", _describe(trial), metric, trial["score"])
    blend = " + ".join(f"{member['weight']:g} {_describe(member)}" for member in chosen).removeprefix("1 ")
    log.info("For %s, auto chose %s. %s", "lists" if target == "likes" else "predictions", blend, reason)
    notes: dict[str, Any] = {
        "purpose": target,
        "metric": metric,
        "reason": reason,
        "trials": trials,
        "chosen": chosen,
    }
    if target == "likes":
        notes |= {"popularity": [list(pair) for pair in floor.items()], "popular_score": popular_score}
    return Choice(members, floor, notes | {"score": score})


def _members(
    data: Dataset, candidates: list[CandidateModel], picks: list[_Pick]
) -> tuple[list[Member], list[dict[str, Any]]]:
    """Return the members with their settings for the whole data, and the manifest's entry for each."""
    defaults = [
        _Pick(index, (0,) * len(candidate.tuned), candidate.min_weight)
        for index, candidate in enumerate(candidates)
    ]
    picks = picks or [defaults[0]._replace(weight=1.0)]
    picked = {pick.candidate for pick in picks}
    members, entries = [], []
    for index, steps, weight in picks + [
        pick for pick in defaults if pick.weight and pick.candidate not in picked
    ]:
        candidate = candidates[index]
        settings = candidate.settings_at(data, steps)
        members.append(Member.of(candidate.model(**settings), weight))
        entries.append({"model": candidate.name, "settings": settings, "weight": weight})
    return members, entries


def _describe(entry: dict[str, Any]) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in entry["settings"].items())
    return entry["model"] + (f" ({settings})" if settings else "")


def _search(
    data: Dataset,
    target: Target,
    candidates: list[CandidateModel],
    effort: float,
    seed: int,
    needs_floor: bool,
) -> tuple[_Ensemble | None, str]:
    """Return the best ensemble, if validation can tell, and the sentences that say how it was found."""
    workload, for_trials = Workload.of(data, target), [candidate.for_trials() for candidate in candidates]
    share, validator = _plan_validation(data, target, workload, for_trials[0], effort, seed)
    final_costs = [candidate.cost(data, workload) for candidate in candidates]
    max_final_cost, search_costs = effort * max(_CHEAP, 2 * final_costs[0]), {}
    for index, candidate in enumerate(for_trials):
        trial_cost = validator.folds * candidate.cost(data, validator.workload)
        if index == 0 or (final_costs[index] <= max_final_cost and trial_cost <= validator.budget):
            expected = (1 + 4 * len(candidate.tuned)) * trial_cost
            search_costs[index] = max(trial_cost, min(candidate.budget_share * validator.budget, expected))
    assigned = _assign_to_blocks(search_costs, data.engine.blocks)
    samples = exchange(map_blocks(lambda part: dict.fromkeys(assigned, part), _sample(data, share, seed)))
    trials = map_blocks(_tune, data.engine.index(), samples, assigned, for_trials, validator, needs_floor)
    names = [candidate.name for candidate in candidates]
    found = map_blocks(_select_ensemble, exchange(trials), names).collect()[0]
    if found is None:
        return None, "No validation row could be scored."
    users = "" if share == 1 else f" of about {share * workload.users:,.0f} users"
    default = found.trials[0]
    return found, (
        f"Ran {len(found.trials)} trials, validating on a held-out {HELD_OUT:.0%} of the rows{users}. "
        f"The choice has {_METRICS[target]} {found.score:.4f}, and {_describe(default)} alone has "
        f"{default['score']:.4f}."
    )


def _plan_validation(
    data: Dataset, target: Target, workload: Workload, default: CandidateModel, effort: float, seed: int
) -> tuple[float, Validator]:
    """Return the share of the users to sample, and the validator for that sample."""
    memory, entries = data.engine.task_memory, data.shape.interactions + workload.links + workload.features
    budget = effort * float(np.clip(workload.rows / _ROWS_PER_SECOND, *_BUDGET))
    share = max(budget / _MIN_TRIALS / default.cost(data, workload), effort * _SAMPLED_FROM / workload.rows)
    share = min(share, min(_MAX_ROWS, memory / _BYTES_PER_ROW) / entries)
    share = min(1.0, max(share, _MIN_ROWS / workload.rows, _MIN_USERS / workload.users))
    sample = workload.sampled(share)
    scorable = min(sample.users, HELD_OUT * sample.rows) if target == "likes" else HELD_OUT * sample.rows
    affordable = int(budget / _MIN_TRIALS / default.cost(data, sample))
    folds = max(1, min(math.ceil(_MIN_SCORED[target] / scorable), _MAX_FOLDS, affordable))
    scored_share = min(1.0, _MAX_SCORED[target] / scorable)
    return share, Validator(
        target, sample, folds, scored_share, budget, data.feedback, data.side_data.context, memory, seed
    )


def _assign_to_blocks(costs: dict[int, float], blocks: int) -> dict[int, list[int]]:
    """Return the candidates of each block that has any, with the cost spread evenly."""
    assigned: dict[int, list[int]] = {block: [] for block in range(min(blocks, len(costs)))}
    for index in sorted(costs, key=lambda index: -costs[index]):
        min(assigned.values(), key=lambda indices: sum(costs[other] for other in indices)).append(index)
    return assigned


def _sample(data: Dataset, share: float, seed: int) -> Blocked[Sample]:
    def sampled(block: Block) -> Block:
        return block.where(user_sample_mask(block, share, seed)).trimmed()

    side_data = data.side_data
    records = map_blocks(sampled, side_data.context_interactions or data.history)
    links, users = (rows and map_blocks(sampled, rows) for rows in (side_data.links, side_data.users))
    items = None
    if side_data.items:
        seen = ids_of(sum_by_id(map_blocks(lambda block: Table(block.column_ids), records)))
        items = map_blocks(lambda block, ids: block.rows(ids).trimmed(), side_data.items, seen)
    return map_blocks(Sample, records, links, users, items)


def _tune(
    block: int,
    parts: dict[int, Sample],
    assigned: dict[int, list[int]],
    candidates: list[CandidateModel],
    validator: Validator,
    needs_floor: bool,
) -> dict[int, _BlockTrials]:
    """Run this block's trials, and address them to block 0."""
    if block not in assigned:
        return {}
    with quietly():
        data = validator.dataset(Sample.joined(list(parts.values())))
        folds = validator.split(data)
        trials = {index: validator.tune(candidates[index], folds) for index in assigned[block]}
        baseline = validator.baseline(data, folds) if needs_floor and trials.get(0) else None
        return {0: _BlockTrials(trials, baseline)}


def _select_ensemble(inbox: dict[int, _BlockTrials], names: list[str]) -> _Ensemble | None:
    """Blend the trials, starting from the default model's best unless another model's is clearly better."""
    by_candidate = {index: found for part in inbox.values() for index, found in part.by_candidate.items()}
    tried = [(index, *item) for index in sorted(by_candidate) for item in by_candidate[index].items()]
    if not tried or tried[0][2].result.score is None:
        return None
    owners, steps, trials = zip(*tried, strict=True)
    predictions = [trial.result.predictions for trial in trials]
    values, kind = [prediction.values() for prediction in predictions], type(predictions[0])
    best = max(map(owners.index, sorted(set(owners))), key=lambda row: values[row].mean())
    pool = kind.pooled(predictions)
    weights = pool.best_blend(owners, best if improves(values[best], values[0]) else 0)
    picks = [_Pick(owners[row], steps[row], round(weight, 3)) for row, weight in weights.items()]
    picks.sort(key=lambda pick: -pick.weight)
    entries = [
        {"model": names[owners[row]], "settings": trials[row].settings, "score": trials[row].result.score}
        for row in sorted(range(len(trials)), key=lambda row: (owners[row], any(steps[row])))
    ]
    baseline = next((part.baseline for part in inbox.values() if part.baseline), None)
    if baseline is None:
        return _Ensemble(picks, entries, kind.score_of(pool.values(weights)), {}, None)
    floor, floored = choose_floor([(weight, predictions[row]) for row, weight in weights.items()], baseline)
    return _Ensemble(picks, entries, kind.score_of(floored), floor, kind.score_of(baseline.lists.values()))
