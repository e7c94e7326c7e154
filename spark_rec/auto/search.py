"""The search: a sample of the users goes to a few blocks, each of which tunes some families on all of it.

It costs the same few queries however many trials there are, and its result does not depend on the blocks.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from spark_rec.auto.blending import TrialErrors, TrialLists, improves
from spark_rec.auto.families import Family, Load, Target, families
from spark_rec.auto.floor import ONLY_POPULAR, Floor, PopularBaseline, choose_floor, described
from spark_rec.auto.members import Member
from spark_rec.auto.trials import HELD_OUT, Sample, Trial, Validator, quietly
from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.splits import user_sample_mask
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table, ids_of
from spark_rec.progress import stage

log = logging.getLogger(__name__)

_SALT = 15_485_863  # so that the slice is not the one that `evaluate` has taken out with the same seed
_FEWEST_ROWS, _FEWEST_USERS = (
    3000,
    50,
)  # below which a validation slice cannot tell settings or families apart
_MOST_ROWS, _BYTES_PER_ROW = 3_000_000, 300  # of the sample
_SAMPLED_FROM = 300_000  # rows: a smaller sample is so much sparser that it favors other models
_BUDGET, _ROWS_PER_SECOND = (8, 40), 25_000  # the work that the first family may spend
_LEAST_TRIALS = 3  # of the first family, which the sample should be small enough to allow
_CHEAP = 60  # a family whose final training costs less than this, or than twice the first's, may be tried
_ENOUGH = {"likes": 3000, "ratings": 30_000}  # users or ratings to judge by: fewer take several folds
_PLENTY = {"likes": 8000, "ratings": 200_000}  # more are not judged
_MOST_FOLDS = 4


@dataclass(frozen=True)
class Choice:
    members: list[Member]
    floor: Floor
    notes: dict[str, Any]
    """For the manifest and the report."""


@dataclass(frozen=True)
class _Outcome:
    picks: list[tuple[int, tuple[int, ...], float]]
    """The place of a family, its moves and its weight."""
    trials: list[dict[str, Any]]
    score: float
    floor: Floor
    popular: float | None
    """The score of `popular`, where a floor was chosen."""


@dataclass(frozen=True)
class _Lane:
    """What one block has found."""

    trials: dict[int, list[Trial]]
    """By the family's place."""
    baseline: PopularBaseline | None


def choose(data: Dataset, target: Target, effort: float, seed: int, floor: Floor | None = None) -> Choice:
    """Choose the members for one target, and for lists also the popularity floor unless `floor` gives it."""
    suited, shape = families(data, target), data.shape
    rows, noun = (shape.likes, "likes") if target == "likes" else (shape.interactions, "ratings")
    metric = (TrialLists if target == "likes" else TrialErrors).metric
    small, floored = rows < _FEWEST_ROWS or shape.users < _FEWEST_USERS, target == "likes" and floor is None
    outcome, reason = None, "No search was asked for."
    if effort and (floored or not small):
        # In a small table, the first family is validated only to see whether it beats popularity.
        suited[0] = replace(suited[0], steps=()) if small else suited[0]
        tried = suited[:1] if small else suited
        with stage(f"Choosing a model of {noun}"), quietly():
            outcome, reason = _search(data, target, tried, effort, seed + _SALT, floored)
        if floored:
            floor = outcome.floor if outcome else ONLY_POPULAR
    if effort and small:
        reason = f"{rows:,} {noun} of {shape.users:,} users are too few to search on."
        reason += f" On validation rows, its {metric} is {outcome.score:.4f}." if outcome else ""
    if outcome and outcome.popular is not None:
        reason += f" Popular items score {outcome.popular:.4f}."
    floor = floor or {}
    reason = f"{reason} {described(floor)}".strip()

    picks = outcome.picks if outcome else [(0, suited[0].unmoved, 1.0)]
    picks = picks + [
        (place, family.unmoved, family.least_weight)
        for place, family in enumerate(suited)
        if family.least_weight and place not in [pick[0] for pick in picks]
    ]
    members, chosen = [], []
    for place, moves, weight in picks:
        model, moved = suited[place].model(data, moves)
        members.append(Member.of(model, weight))
        chosen.append({"model": model.name, "settings": moved, "weight": weight})
    trials, score = (outcome.trials, outcome.score) if outcome and not small else ([], None)
    for trial in trials:
        log.debug("  %s: %s %.4f", _described(trial), metric, trial["score"])
    blend = " + ".join(f"{each['weight']:g} {_described(each)}" for each in chosen).removeprefix("1 ")
    log.info("For %s, auto takes %s. %s", "lists" if target == "likes" else "predictions", blend, reason)
    notes: dict[str, Any] = {
        "purpose": target,
        "metric": metric,
        "reason": reason,
        "trials": trials,
        "chosen": chosen,
    }
    if target == "likes":
        weights = [list(step) for step in floor.items()]
        notes |= {"popularity": weights, "popular_score": outcome.popular if outcome else None}
    return Choice(members, floor, notes | {"score": score})


def _described(entry: dict[str, Any]) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in entry["settings"].items())
    return entry["model"] + (f" ({settings})" if settings else "")


def _search(
    data: Dataset, target: Target, suited: list[Family], effort: float, seed: int, floored: bool
) -> tuple[_Outcome | None, str]:
    load, trial_overrides = Load.of(data, target), [family.for_trials() for family in suited]
    share, bench = _bench(data, target, load, trial_overrides[0], effort, seed)
    final = [family.cost(data, load) for family in suited]
    first = [bench.folds * family.cost(data, bench.load) for family in trial_overrides]
    work = {
        place: max(first[place], min(family.share * bench.budget, (1 + 4 * len(family.steps)) * first[place]))
        for place, family in enumerate(suited)
        if place == 0 or (final[place] <= effort * max(_CHEAP, 2 * final[0]) and first[place] <= bench.budget)
    }
    lanes = _lanes(work, data.engine.blocks)
    samples = exchange(map_blocks(lambda part: dict.fromkeys(lanes, part), _sample(data, share, seed)))
    found = exchange(map_blocks(_tune, data.engine.index(), samples, lanes, trial_overrides, bench, floored))
    outcome = map_blocks(_weigh, found, [family.name for family in suited]).collect()[0]
    if outcome is None:
        return None, "The validation slice has nothing to judge by."
    metric, default = (TrialLists if target == "likes" else TrialErrors).metric, outcome.trials[0]
    return outcome, (
        f"After {len(outcome.trials)} trials on {HELD_OUT:.0%} of the rows of "
        f"{'all' if share == 1 else f'about {share * load.users:,.0f}'} users, its {metric} is "
        f"{outcome.score:.4f}, where {_described(default)} alone has {default['score']:.4f}."
    )


def _bench(
    data: Dataset, target: Target, load: Load, first: Family, effort: float, seed: int
) -> tuple[float, Validator]:
    """The share of the users to sample, and how to judge on them."""
    memory, entries = data.engine.task_memory, data.shape.interactions + load.links + load.features
    budget = effort * float(np.clip(load.rows / _ROWS_PER_SECOND, *_BUDGET))
    most = min(_MOST_ROWS, memory / _BYTES_PER_ROW)
    share = max(budget / _LEAST_TRIALS / first.cost(data, load), effort * _SAMPLED_FROM / load.rows)
    share = min(share, most / entries)
    share = min(1.0, max(share, _FEWEST_ROWS / load.rows, _FEWEST_USERS / load.users))
    sample = load.sampled(share)
    judges = min(sample.users, HELD_OUT * sample.rows) if target == "likes" else HELD_OUT * sample.rows
    affordable = int(budget / _LEAST_TRIALS / first.cost(data, sample))
    folds = max(1, min(math.ceil(_ENOUGH[target] / judges), _MOST_FOLDS, affordable))
    judged = min(1.0, _PLENTY[target] / judges)
    return share, Validator(
        target, sample, folds, judged, budget, data.feedback, data.extras.context, memory, seed
    )


def _lanes(work: dict[int, float], blocks: int) -> dict[int, list[int]]:
    """The families of each block that has any, with the work spread evenly."""
    lanes: dict[int, list[int]] = {block: [] for block in range(min(blocks, len(work)))}
    for place in sorted(work, key=lambda place: -work[place]):
        min(lanes.values(), key=lambda lane: sum(work[other] for other in lane)).append(place)
    return lanes


def _sample(data: Dataset, share: float, seed: int) -> Blocked[Sample]:
    def some(block: Block) -> Block:
        return block.where(user_sample_mask(block, share, seed)).trimmed()

    extras = data.extras
    records = map_blocks(some, extras.context_interactions or data.history)
    links, users = (rows and map_blocks(some, rows) for rows in (extras.links, extras.users))
    items = None
    if extras.items:
        seen = ids_of(sum_by_id(map_blocks(lambda block: Table(block.column_ids), records)))
        items = map_blocks(lambda block, ids: block.rows(ids).trimmed(), extras.items, seen)
    return map_blocks(Sample, records, links, users, items)


def _tune(
    block: int,
    parts: dict[int, Sample],
    lanes: dict[int, list[int]],
    trial_overrides: list[Family],
    bench: Validator,
    floored: bool,
) -> dict[int, _Lane]:
    if block not in lanes:
        return {}
    with quietly():
        folds = bench.cut(Sample.joined(list(parts.values())))
        trials = {place: bench.tune(trial_overrides[place], folds) for place in lanes[block]}
        return {0: _Lane(trials, bench.baseline(folds) if floored and trials.get(0) else None)}


def _weigh(inbox: dict[int, _Lane], names: list[str]) -> _Outcome | None:
    found = {place: trials for lane in inbox.values() for place, trials in lane.trials.items() if trials}
    tried = [(place, trial) for place in sorted(found) for trial in found[place]]
    if not tried or not len(tried[0][1].said.values()):
        return None
    places, said = [place for place, _ in tried], [trial.said for _, trial in tried]
    kind: Any = type(said[0])
    values = [each.values() for each in said]
    pool, best = kind.pooled(said), max(map(places.index, sorted(found)), key=lambda at: values[at].mean())
    weights = pool.best_blend(places, best if improves(values[best], values[0]) else 0)
    picks = [(places[at], tried[at][1].moves, round(weight, 3)) for at, weight in weights.items()]
    order = sorted(range(len(tried)), key=lambda at: (places[at], any(tried[at][1].moves)))
    trials = [
        {"model": names[places[at]], "settings": tried[at][1].settings, "score": kind.score_of(values[at])}
        for at in order
    ]
    outcome = _Outcome(
        sorted(picks, key=lambda pick: -pick[2]), trials, kind.score_of(pool.values(weights)), {}, None
    )
    if baseline := next((lane.baseline for lane in inbox.values() if lane.baseline), None):
        floor, floored = choose_floor(
            [(w, cast(TrialLists, said[at])) for at, w in weights.items()], baseline
        )
        popular = kind.score_of(baseline.lists.values())
        return replace(outcome, score=kind.score_of(floored), floor=floor, popular=popular)
    return outcome
